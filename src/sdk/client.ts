import { CorralError } from "../contract/errors.ts";
import type * as wire from "../contract/purchase.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import { Api } from "./http/api.ts";
import { fetchTransport } from "./http/fetch-transport.ts";
import type { Locator } from "./http/transport.ts";
import { type CallOptions, checkOptions, PURCHASE_OPTIONS, type PurchaseOptions } from "./options.ts";
import { environment, platform } from "./platform.ts";
import { Secrets } from "./secrets.ts";
import type { Account, Charge, Health, History, Quote } from "./types.ts";
import { chargeOf } from "./wire.ts";

const DEFAULT_RECONNECT_MS = 60_000;

export interface ClientOptions {
  /** `CORRAL_URL` by default. With neither, under Node, the local server, which is started if need be. */
  url?: string;
  /** `CORRAL_API_KEY` by default. With neither, the local server's `default` key. */
  apiKey?: string;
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

export interface HistoryOptions extends CallOptions {
  /** 100 by default, and at most 1000. */
  limit?: number;
  cursor?: string;
  sandboxId?: string;
}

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
  readonly secrets: Secrets;

  constructor(options: ClientOptions = {}) {
    checkOptions("new Corral", options, ["url", "apiKey", "reconnectMs", "fetch"]);
    const { reconnectMs = DEFAULT_RECONNECT_MS } = options;
    if (!(reconnectMs >= 0)) throw new CorralError("invalid_request", "reconnectMs must be a number, 0 or more.");
    const transport = options.fetch ? fetchTransport(options.fetch) : platform.transport;
    apis.set(this, new Api(transport, locate(options, "default"), reconnectMs));
    // Whoever can read the local server's home is its owner, unless they name a key.
    this.secrets = new Secrets(new Api(transport, locate(options, "owner"), reconnectMs));
  }

  /** Buys one action. Paid actions need `maxCostCents`. */
  async run<Data = Record<string, unknown>>(purchase: Purchase): Promise<Receipt<Data>> {
    const receipt = await this.#post<wire.Receipt<Data>>("run", purchase);
    return { data: receipt.data, ...chargeOf(receipt) };
  }

  /** The price of a purchase. Runs nothing and costs nothing. */
  async quote(purchase: Purchase): Promise<Quote> {
    const { ok: _, ...quote } = await this.#post<wire.Quote>("quote", purchase);
    return camelKeys(quote);
  }

  /** One page of this key's calls, refusals included. */
  async history(options: HistoryOptions = {}): Promise<History> {
    checkOptions("history", options, ["limit", "cursor", "sandboxId", "signal"]);
    const { limit, cursor, sandboxId, signal } = options;
    const query = { limit, cursor, sandbox_id: sandboxId };
    const page = await apiOf(this).json<wire.History>("GET", "/history", { query, signal });
    return { entries: page.entries.map(camelKeys), nextCursor: page.next_cursor };
  }

  /** What this key has spent and holds this month, and its limit. */
  async account(options: CallOptions = {}): Promise<Account> {
    checkOptions("account", options, ["signal"]);
    return camelKeys(await apiOf(this).json<wire.Account>("GET", "/account", options));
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
