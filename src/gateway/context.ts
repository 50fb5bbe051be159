import type { Moment, Store } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { AUTO } from "../contract/hosted.ts";
import type { Logger } from "../contract/logger.ts";
import type { ConnectionReport } from "../contract/network.ts";
import type { CallReport } from "../contract/telemetry.ts";
import type { ShippedTemplate } from "../contract/templates.ts";
import type { Rails, Seller } from "../payments/index.ts";
import type { Catalogue } from "../pricing/catalogue.ts";
import type { PriceBook } from "../pricing/prices.ts";
import type { Provider, Turns, Usual } from "../sandboxes/index.ts";
import type { Vault } from "../secrets/vault.ts";
import type { Loan } from "./egress.ts";
import type { Marks } from "./marks.ts";
import type { Pace } from "./pace.ts";
import type { Porters } from "./porters.ts";
import type { Retention } from "./retention.ts";
import type { Tally } from "./tally.ts";
import type { Builds } from "./templates/builds.ts";
import type { Webhook } from "./webhook.ts";

export interface Service {
  provider: Provider;
  /** What a key must be allowed, such as `compute`. */
  category: string;
  /** Someone else runs it, so spending on it counts against the installation's one limit. */
  isOutside: boolean;
  prices: PriceBook;
}

export interface Payments {
  /** Callers can pay this server. */
  isSelling: boolean;
  maxTopUpMicros: number;
  sellers: ReadonlyMap<string, Seller>;
  /** Loads the payment packages at its first use. */
  rails(): Promise<Rails>;
}

/** What the server gives the gateway. */
export interface GatewayOptions {
  store: Store;
  services: ReadonlyMap<string, Service>;
  /** What providers charge, with the operator's overrides. */
  catalogue: Catalogue;
  vault: Vault;
  payments?: Payments;
  outsideLimitMicros: number;
  /** The defaults for a session. */
  sleep: Pick<Usual, "autoSleepMs" | "retentionMs">;
  webhook: Webhook | undefined;
  shipped: ReadonlyMap<string, ShippedTemplate>;
  /** Called before a new secret is committed, for the keys that are also kept in a file. */
  onRotation(keyName: string, secret: string): void;
  log: Logger;
  onCall?(report: CallReport): void;
  /** Without it, everything is kept. */
  retention?: Retention;
  nowMs(): number;
}

/** What every part of the gateway works with: those, and all that it keeps in this server's memory. */
export interface Context extends GatewayOptions {
  builds: Builds;
  porters: Porters;
  turns: Turns;
  pace: Pace;
  /** The calls that this server is carrying out. Any other of its own that the history shows as running has died. */
  runningCalls: Set<string>;
  /** Since when each other server that has calls has been missing. */
  absences: Map<string, number>;
  /** The payments that those calls are seeing to. Any other that is open is reconciliation's. */
  runningPayments: Marks;
  /** Snapshots and volumes that have files and no record yet, or never will. */
  unrecorded: Marks;
  /** Entries of the audit that the gates have given up and the database has yet to take, by id. */
  unsavedConnections: Map<string, ConnectionReport>;
  /** By sandbox, as is the next. */
  callsInside: Tally;
  loans: Map<string, Loan>;
}

export function serviceOf({ services, payments }: Context, name: string): Service {
  const service = services.get(name);
  if (service) return service;
  const known = [...services.keys(), ...(payments?.sellers.keys() ?? []), AUTO].join(", ");
  throw new CorralError("unknown_service", `There is no service ${JSON.stringify(name)}. This server has: ${known}.`);
}

/** For a seller as for a service that has sandboxes. */
export function kindOf(context: Context, name: string): Pick<Service, "category" | "isOutside"> {
  const seller = context.payments?.sellers.get(name);
  return seller ? { category: seller.category, isOutside: true } : serviceOf(context, name);
}

export function railsOf({ payments }: Context): Promise<Rails> {
  return (
    payments?.rails() ?? Promise.reject(new CorralError("not_set_up", "Payments are not set up. See docs/payments.md."))
  );
}

export function momentFor(context: Context, service: string): Moment {
  const outsideLimitMicros = kindOf(context, service).isOutside ? context.outsideLimitMicros : undefined;
  return { nowMs: context.nowMs(), outsideLimitMicros };
}
