import type { Computer, Condition, Meter, Order, Shape } from "../contract/computer.ts";
import type { ConnectionReport, Egress } from "../contract/network.ts";
import type { Isolation } from "../contract/sandboxes.ts";

/** What a provider can enforce. A request for anything else is refused before it is priced. */
export interface Capabilities {
  templates: string[];
  isolations: Isolation[];
  maxShape: Shape;
  maxLifetimeMs: number;
}

/** Where sandboxes come from. Every call but `create` and `computer` does nothing for an id that it does not have. */
export interface Provider {
  readonly capabilities: Capabilities;
  /** A failure leaves nothing. */
  create(order: Order): Promise<void>;
  /** Lets it run until then, and no longer, even if this server dies. */
  lease(id: string, untilMs: number): Promise<void>;
  pause(id: string, because: string): Promise<void>;
  destroy(id: string, because: string): Promise<void>;
  /** This installation's sandboxes, and no others. */
  ids(): Promise<string[]>;
  condition(id: string): Promise<Condition | undefined>;
  meter(id: string): Promise<Meter>;
  computer(id: string): Computer;
  /** A sandbox has no network until it is given one, and none again after a restart of the server. */
  setEgress(id: string, egress: Egress): Promise<void>;
  /** The entries of the audit that are new or have changed since the last call. */
  collectConnections(): Promise<ConnectionReport[]>;
}
