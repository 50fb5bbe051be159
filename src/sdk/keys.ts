import { CorralError } from "../contract/errors.ts";
import type * as wire from "../contract/keys.ts";
import type { Receipt } from "../contract/purchase.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, checkOptions, type RepeatOptions } from "./options.ts";
import type { Account, IssuedKey, KeyPolicy } from "./types/keys.ts";

export interface CreateKeyOptions extends Partial<KeyPolicy>, CallOptions {
  /** Makes the key prepaid: it can spend no more than it has been given. */
  balanceCents?: number;
}

export interface UpdateKeyOptions extends Partial<KeyPolicy>, RepeatOptions {
  /** Tops the balance up. A key that had none is prepaid from then on. */
  addBalanceCents?: number;
}

const POLICY_OPTIONS = [
  ...(["categories", "services", "maxCallCents", "dailyLimitCents", "monthlyLimitCents", "maxSandboxes"] as const),
  ...(["maxVcpus", "maxMemoryMib", "maxStorageMib", "maxLifetimeMs", "maxRequestsPerMinute", "isolation"] as const),
  ...(["network", "publicPreviews", "secrets", "expiresAt", "signal"] as const),
];

export function accountOf<Wire extends wire.Account>(account: Wire) {
  return { ...camelKeys(account), policy: camelKeys(account.policy) };
}

function routeOf(name: string): string {
  if (typeof name === "string" && /^\s*[a-z0-9][\w.-]*\s*$/i.test(name)) return `/keys/${name.trim()}`;
  throw new CorralError("invalid_request", `"${String(name)}" is not a key's name. \`corral keys list\` shows them.`);
}

/**
 * API keys, for the owner alone.
 *
 * @example
 * const { key } = await new Corral().keys.create("agent", { monthlyLimitCents: 500 });
 */
export class Keys {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Its `key` is shown only this once. */
  async create(name: string, options: CreateKeyOptions = {}): Promise<IssuedKey> {
    checkOptions("keys.create", options, [...POLICY_OPTIONS, "balanceCents"]);
    const { signal, ...fields } = options;
    const call = { json: { name, ...snakeKeys(fields) }, signal };
    return accountOf((await this.#api.json<Receipt<wire.IssuedKey>>("POST", "/keys", call)).data);
  }

  async list(options: CallOptions = {}): Promise<Account[]> {
    checkOptions("keys.list", options, ["signal"]);
    return (await this.#api.json<wire.KeyList>("GET", "/keys", options)).keys.map(accountOf);
  }

  async get(name: string, options: CallOptions = {}): Promise<Account> {
    checkOptions("keys.get", options, ["signal"]);
    return accountOf(await this.#api.json<wire.Account>("GET", routeOf(name), options));
  }

  /** Changes the fields given. Null lifts a limit. */
  async update(name: string, options: UpdateKeyOptions): Promise<Account> {
    checkOptions("keys.update", options, [...POLICY_OPTIONS, "addBalanceCents", "idempotencyKey"]);
    const { signal, ...fields } = options;
    const call = { json: snakeKeys(fields), signal };
    return accountOf((await this.#api.json<Receipt<wire.Account>>("PATCH", routeOf(name), call)).data);
  }

  /** Replaces its secret, and brings it back if it was revoked. */
  async rotate(name: string, options: CallOptions = {}): Promise<IssuedKey> {
    checkOptions("keys.rotate", options, ["signal"]);
    return accountOf((await this.#api.json<Receipt<wire.IssuedKey>>("POST", `${routeOf(name)}/rotate`, options)).data);
  }

  /** Refuses it from now on, and pauses its sandboxes. */
  async revoke(name: string, options: CallOptions = {}): Promise<Account> {
    checkOptions("keys.revoke", options, ["signal"]);
    return accountOf((await this.#api.json<Receipt<wire.Account>>("DELETE", routeOf(name), options)).data);
  }
}
