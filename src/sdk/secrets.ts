import { CorralError } from "../contract/errors.ts";
import type { Receipt } from "../contract/purchase.ts";
import type * as wire from "../contract/secrets.ts";
import { camelKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, checkOptions } from "./options.ts";
import type { SecretInfo } from "./types/network.ts";

export interface SecretOptions extends CallOptions {
  /** Where it may be sent: names or `*.wildcards`, with optional ports. Leave out to rotate the value alone. */
  hosts?: string[];
}

/** The name is not quoted back, since a caller may have put the value in its place. */
function routeOf(name: string): string {
  if (typeof name === "string" && /^[A-Za-z_]\w{0,127}$/.test(name)) return `/secrets/${name}`;
  throw new CorralError("invalid_request", "A secret's name must be a variable's name, such as API_TOKEN.");
}

/**
 * Values that a sandbox can use but never read. Only the owner's key may change them.
 *
 * @example
 * await new Corral().secrets.set("API_TOKEN", token, { hosts: ["api.example.com"] });
 */
export class Secrets {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Stores or rotates one. Running sandboxes use the new value from their next request. */
  async set(name: string, value: string, options: SecretOptions = {}): Promise<SecretInfo> {
    checkOptions("secrets.set", options, ["hosts", "signal"]);
    const call = { json: { value, hosts: options.hosts }, signal: options.signal };
    return camelKeys((await this.#api.json<Receipt<wire.SecretInfo>>("PUT", routeOf(name), call)).data);
  }

  async list(options: CallOptions = {}): Promise<SecretInfo[]> {
    checkOptions("secrets.list", options, ["signal"]);
    return (await this.#api.json<wire.SecretList>("GET", "/secrets", options)).secrets.map(camelKeys);
  }

  async remove(name: string, options: CallOptions = {}): Promise<SecretInfo> {
    checkOptions("secrets.remove", options, ["signal"]);
    return camelKeys((await this.#api.json<Receipt<wire.SecretInfo>>("DELETE", routeOf(name), options)).data);
  }
}
