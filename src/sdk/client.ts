import type * as accounts from "../contract/accounts.ts";
import { CorralError } from "../contract/errors.ts";
import type * as keys from "../contract/keys.ts";
import type { NodeList } from "../contract/node-list.ts";
import type * as wire from "../contract/purchase.ts";
import type * as space from "../contract/space.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import { type Estimate, type EstimateOptions, fetchEstimate } from "./estimates.ts";
import { type EventGap, type EventOptions, followEvents, type SandboxEvent } from "./events.ts";
import { Api, type Call } from "./http/api.ts";
import { fetchTransport } from "./http/fetch-transport.ts";
import type { Locator } from "./http/transport.ts";
import { Images } from "./images.ts";
import { accountOf, Keys } from "./keys.ts";
import { type CallOptions, checkName, checkOptions, PURCHASE_OPTIONS, type PurchaseOptions } from "./options.ts";
import { Payments } from "./payments.ts";
import { environment, platform } from "./platform.ts";
import { Secrets } from "./secrets.ts";
import { Snapshots } from "./snapshots.ts";
import { Templates } from "./templates.ts";
import type { Account } from "./types/keys.ts";
import type { Charge, History, HistoryEntry, Quote, Usage, Verification } from "./types/money.ts";
import type { DiskUsage, Health, NodeInfo, ServiceInfo } from "./types/server.ts";
import { Volumes } from "./volumes.ts";
import { chargeOf } from "./wire.ts";

const DEFAULT_RECONNECT_MS = 60_000;

export interface ClientOptions {
  /** `CORRAL_URL` by default. With neither, under Node, the local server, which is started if need be. */
  url?: string;
  /** `CORRAL_API_KEY` by default. With neither, the local server's `default` key. */
  apiKey?: string;
  /** With no key given, use the local server's owner key in place of its `default` one. */
  owner?: boolean;
  /** How long a process's output keeps trying to reconnect after losing the server. A minute by default. */
  reconnectMs?: number;
  /** Sends every request through this function, for a proxy or for tracing. */
  fetch?: typeof fetch;
}

export interface Purchase extends PurchaseOptions {
  /** `local` by default. */
  service?: string;
  /** Such as `sandbox-create` or `sandbox-exec`. */
  action: string;
  /** Sent as they are, under the API's own snake_case names. */
  params?: Record<string, unknown>;
}

export interface Receipt<Data> extends Charge {
  /** As the API returns it, under its own snake_case names. */
  data: Data;
}

export interface HistoryFilters extends CallOptions {
  /** For the owner: another key's name, or `"*"` for all. */
  key?: string;
  sandboxId?: string;
  service?: string;
  action?: string;
  outcome?: HistoryEntry["outcome"];
  /** Times or dates in ISO 8601. `until` itself is left out. */
  since?: string;
  until?: string;
}

const HISTORY_FILTERS = ["key", "sandboxId", "service", "action", "outcome", "since", "until", "signal"] as const;

export interface HistoryOptions extends HistoryFilters {
  /** 100 by default, and at most 1000. */
  limit?: number;
  cursor?: string;
}

export interface UsageOptions extends CallOptions {
  key?: string;
  /** All three by default. */
  by?: ("day" | "key" | "service")[];
  /** UTC days such as `2027-01-31`, both included. This month by default. */
  from?: string;
  to?: string;
}

const queryOf = (fields: object) => snakeKeys(fields) as Call["query"];

function baseUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    const message = `"${text}" is not a server's URL. Set CORRAL_URL or \`url\` to one like http://127.0.0.1:7070.`;
    throw new CorralError("invalid_config", message);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

export function locate(options: ClientOptions, fallback: "default" | "owner"): Locator {
  const url = options.url ?? environment("CORRAL_URL");
  const apiKey = options.apiKey ?? environment("CORRAL_API_KEY");
  if (apiKey !== undefined && !/^[!-~]+$/.test(apiKey)) {
    throw new CorralError(
      "invalid_config",
      "The API key is empty or has a space or a line break in it. Copy it again.",
    );
  }
  if (url === undefined) return platform.localServer(apiKey, fallback);
  // The local server's key is never a fallback here: it must not travel to another server.
  const headers: Record<string, string> = apiKey === undefined ? {} : { authorization: `Bearer ${apiKey}` };
  const endpoint = { url: baseUrl(url), headers };
  return { find: async () => endpoint };
}

const apis = new WeakMap<Corral, Api>();

/** For the SDK's own classes: the calls behind a client. */
export function apiOf(client: Corral): Api {
  const api = apis.get(client);
  if (!api) throw new CorralError("invalid_request", "`client` must be made with `new Corral()`.");
  return api;
}

/**
 * A server and a key: purchases, history and the account. Pass it as `client` to `Sandbox.create` to share it.
 *
 * @example
 * const { spentCents } = await new Corral().account();
 */
export class Corral {
  readonly keys: Keys;
  readonly payments: Payments;
  readonly secrets: Secrets;
  readonly images: Images;
  readonly templates: Templates;
  readonly snapshots: Snapshots;
  readonly volumes: Volumes;
  readonly #asOwner: Api;

  constructor(options: ClientOptions = {}) {
    checkOptions("new Corral", options, ["url", "apiKey", "owner", "reconnectMs", "fetch"]);
    const { reconnectMs = DEFAULT_RECONNECT_MS } = options;
    if (!(reconnectMs >= 0)) throw new CorralError("invalid_request", "reconnectMs must be a number, 0 or more.");
    const transport = options.fetch ? fetchTransport(options.fetch) : platform.transport;
    apis.set(this, new Api(transport, locate(options, options.owner ? "owner" : "default"), reconnectMs));
    // Whoever can read the local server's home is its owner, unless they name a key.
    this.#asOwner = new Api(transport, locate(options, "owner"), reconnectMs);
    this.snapshots = new Snapshots(apiOf(this), this.#asOwner);
    this.volumes = new Volumes(apiOf(this));
    this.keys = new Keys(this.#asOwner);
    this.payments = new Payments(apiOf(this), this.#asOwner);
    this.secrets = new Secrets(this.#asOwner);
    this.templates = new Templates(apiOf(this));
    this.images = new Images(apiOf(this));
  }

  /** Buys one action. Paid actions need `maxCostCents`. */
  async run<Data = Record<string, unknown>>(purchase: Purchase): Promise<Receipt<Data>> {
    const receipt = await this.#post<wire.Receipt<Data>>("run", purchase);
    return { data: receipt.data, ...chargeOf(receipt) };
  }

  /** The price of a purchase. Runs nothing and costs nothing. */
  async quote(purchase: Purchase): Promise<Quote> {
    const { ok: _, routing, ...quote } = await this.#post<wire.Quote>("quote", purchase);
    return { ...camelKeys(quote), ...(routing && { routing: camelKeys(routing) }) };
  }

  /** One page of this key's calls, refusals included. */
  async history(options: HistoryOptions = {}): Promise<History> {
    checkOptions("history", options, [...HISTORY_FILTERS, "limit", "cursor"]);
    const { signal, ...fields } = options;
    const page = await apiOf(this).json<wire.History>("GET", "/history", { query: queryOf(fields), signal });
    return { entries: page.entries.map(camelKeys), nextCursor: page.next_cursor };
  }

  /** Every call that matches, as the bytes of a file. */
  async *exportHistory(format: "csv" | "json", options: HistoryFilters = {}): AsyncGenerator<Uint8Array> {
    checkOptions("exportHistory", options, HISTORY_FILTERS);
    const { signal, ...fields } = options;
    yield* (
      await apiOf(this).open("GET", "/history/export", { query: queryOf({ ...fields, format }), signal })
    ).chunks();
  }

  /** What happens to this key's sandboxes. It reconnects by itself, and neither misses nor repeats an event. */
  events(options: EventOptions = {}): AsyncGenerator<SandboxEvent | EventGap> {
    return followEvents(apiOf(this), options);
  }

  async usage(options: UsageOptions = {}): Promise<Usage> {
    checkOptions("usage", options, ["key", "by", "from", "to", "signal"]);
    const { signal, by, ...fields } = options;
    const query = { ...fields, by: by && String(by) };
    const usage = await apiOf(this).json<accounts.Usage>("GET", "/usage", { query, signal });
    return { rows: usage.rows.map(camelKeys), totalCents: usage.total_cents };
  }

  /** Ranks providers by a month's cost of a workload, or of what really ran. Free. */
  estimate(options: EstimateOptions): Promise<Estimate> {
    return fetchEstimate(apiOf(this), options);
  }

  /** This key's spending, limits and policy. */
  async account(options: CallOptions = {}): Promise<Account> {
    checkOptions("account", options, ["signal"]);
    return accountOf(await apiOf(this).json<keys.Account>("GET", "/account", options));
  }

  async services(options: CallOptions = {}): Promise<ServiceInfo[]> {
    checkOptions("services", options, ["signal"]);
    const { services } = await apiOf(this).json<accounts.ServiceList>("GET", "/services", options);
    return services.map(({ isolations, max_shape, prices, hosted, ...rest }) => ({
      ...rest,
      hosted: hosted && { ...camelKeys(hosted), gpus: hosted.gpus.map(camelKeys) },
      ...{ isolations: isolations.map(camelKeys), maxShape: camelKeys(max_shape), prices: camelKeys(prices) },
    }));
  }

  /** Stores a hosted provider's token, which no call ever returns. For the owner. */
  async connectService(
    service: string,
    token: string,
    options: CallOptions & { settings?: Record<string, string> } = {},
  ) {
    checkOptions("connectService", options, ["settings", "signal"]);
    return this.#setLogin("PUT", service, { json: { token, settings: options.settings }, signal: options.signal });
  }

  async disconnectService(service: string, options: CallOptions = {}) {
    checkOptions("disconnectService", options, ["signal"]);
    return this.#setLogin("DELETE", service, options);
  }

  async #setLogin(method: string, service: string, call: Call): Promise<{ service: string; connected: boolean }> {
    const route = `/services/${checkName("service", service)}`;
    return (await this.#asOwner.json<wire.Receipt<{ service: string; connected: boolean }>>(method, route, call)).data;
  }

  /** What takes room on the server's disk: this key's own, or everything for the owner. */
  async diskUsage(options: CallOptions = {}): Promise<DiskUsage> {
    checkOptions("diskUsage", options, ["signal"]);
    const usage = await apiOf(this).json<space.DiskUsage>("GET", "/disk-usage", options);
    return { ...camelKeys(usage), items: usage.items.map(camelKeys) };
  }

  /** Deletes the assets that no home on the server's machine needs, and says what is left. For the owner. */
  async prune(options: CallOptions = {}): Promise<DiskUsage> {
    checkOptions("prune", options, ["signal"]);
    const { data } = await this.#asOwner.json<Receipt<space.DiskUsage>>("POST", "/disk-usage/prune", options);
    return { ...camelKeys(data), items: data.items.map(camelKeys) };
  }

  /** A cluster's nodes, and what is on each. For the owner. */
  async nodes(options: CallOptions = {}): Promise<NodeInfo[]> {
    checkOptions("nodes", options, ["signal"]);
    return (await this.#asOwner.json<NodeList>("GET", "/nodes", options)).nodes.map(camelKeys);
  }

  /** Checks that the books balance. For the owner. */
  async verifyLedger(options: CallOptions = {}): Promise<Verification> {
    checkOptions("verifyLedger", options, ["signal"]);
    return camelKeys(await this.#asOwner.json<accounts.Verification>("POST", "/ledger/verify", options));
  }

  /** Whether the server answers. Needs no key. */
  async health(options: CallOptions = {}): Promise<Health> {
    checkOptions("health", options, ["signal"]);
    const { ok: _, ...health } = await apiOf(this).json<wire.Health>("GET", "/health", options);
    return camelKeys(health);
  }

  #post<T>(call: "run" | "quote", purchase: Purchase): Promise<T> {
    checkOptions(call, purchase, ["service", "action", "params", ...PURCHASE_OPTIONS]);
    const { signal, service = "local", ...fields } = purchase;
    return apiOf(this).json<T>("POST", `/${call}`, { json: { service, ...snakeKeys(fields) }, signal });
  }
}
