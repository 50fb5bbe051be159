import type { Store } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import type { Logger } from "../contract/logger.ts";
import type { PriceBook } from "../pricing/prices.ts";
import type { Provider, Turns } from "../sandboxes/index.ts";
import type { Vault } from "../secrets/vault.ts";
import type { Loan } from "./egress.ts";

export interface Service {
  provider: Provider;
  prices: PriceBook;
}

/** What every part of the gateway works with. */
export interface Context {
  store: Store;
  services: ReadonlyMap<string, Service>;
  vault: Vault;
  log: Logger;
  nowMs(): number;
  turns: Turns;
  /** The calls that this server is carrying out. Any other that the history shows as running has died. */
  runningCalls: Set<string>;
  /** By sandbox. */
  loans: Map<string, Loan>;
}

export function serviceOf({ services }: Context, name: string): Service {
  const service = services.get(name);
  if (service) return service;
  const known = [...services.keys()].join(", ");
  throw new CorralError("unknown_service", `There is no service ${JSON.stringify(name)}. This server has: ${known}.`);
}
