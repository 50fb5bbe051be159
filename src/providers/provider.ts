import type { BackupStore } from "../contract/backups.ts";
import type {
  Computer,
  Condition,
  Gauges,
  Meter,
  Order,
  RootSource,
  Shape,
  SnapshotUse,
} from "../contract/computer.ts";
import type { Abilities, Hosting } from "../contract/hosted.ts";
import type { Images } from "../contract/images.ts";
import type { ContextStore, LayerStore } from "../contract/layers.ts";
import type { ConnectionReport, Egress } from "../contract/network.ts";
import type { NodeInfo } from "../contract/node-list.ts";
import type { Status, Vitals } from "../contract/nodes.ts";
import type { Isolation } from "../contract/sandboxes.ts";
import type { Space } from "../contract/space.ts";
import type { Tiers } from "../contract/tiers.ts";
import type { VolumeStore } from "../contract/volumes.ts";

/** What a provider can enforce. A request for anything else is refused before it is priced. */
export interface Capabilities {
  templates: string[];
  isolations: Isolation[];
  /** Set for this machine, and includes those that it cannot provide. */
  tiers?: Tiers;
  maxShape: Shape;
  maxLifetimeMs: number;
  minLifetimeMs?: number | undefined;
  maxRetentionMs: number;
  /** Set for a hosted one. This machine can do all but GPUs. */
  abilities?: Abilities;
}

/** The ids of the sandboxes that need attention. */
export interface Chores {
  /** On a node that is emptying. */
  toMove: string[];
  toShelve: string[];
  unattended: string[];
  /** On a node that has been out of reach for too long. */
  lost: string[];
}

/** What a provider with several machines adds. Asking them takes time and may fail, so it is never done in a transaction. */
export interface Nodes {
  list(): Promise<NodeInfo[]>;
  look(): Promise<Chores>;
  /** As of the last look. Undefined for one that was on no node in reach. */
  vitalsOf(id: string): Vitals | undefined;
  status(id: string): Promise<Status | undefined>;
  /** Of all that are in memory. */
  gauges(): Promise<[id: string, gauges: Gauges][]>;
  isDueToMove(id: string): Promise<boolean>;
  /** Takes a paused one off its node, into the bucket. */
  shelve(id: string): Promise<void>;
  /** Brings the last save of one that is cut off to another node, once its lease has run out. */
  restore(id: string): Promise<void>;
  /** Tells every server that it has a call. */
  stayAwake(id: string): Promise<Disposable | undefined>;
  awaitQuiet(id: string, patienceMs: number): Promise<void>;
}

/** Where sandboxes come from. A call that ends or limits one does nothing for an id that it does not have. */
export interface Provider {
  readonly capabilities: Capabilities;
  readonly hosting?: Hosting;
  readonly nodes?: Nodes;
  readonly volumes: VolumeStore;
  readonly backups: BackupStore;
  /** Absent if it runs only its templates. */
  readonly images?: Images;
  /** Absent if it cannot build templates. */
  readonly building?: { layers: LayerStore; contexts: ContextStore };
  /** A failure leaves nothing. A node reports the new sandbox's status, which spares the caller a question. */
  create(order: Order, onStatus?: (status: Status) => void): Promise<void>;
  /** Lets it run until then, and no longer, even if this server dies. */
  lease(id: string, untilMs: number): Promise<void>;
  /** With `toStop`, the calls that it cuts off are told that their processes have ended. */
  pause(id: string, because: string, toStop?: boolean): Promise<void>;
  /** Moves a paused one's memory to the disk. If that fails it stays frozen, and its condition says why. */
  saveToDisk(id: string): Promise<void>;
  /** Ends a paused one's processes and drops its memory. */
  stop(id: string): Promise<void>;
  /** Readies it to run, from its saved memory or its files. It runs once it has a lease. */
  load(id: string): Promise<void>;
  /** These two end its processes. */
  updateImage(id: string, source: RootSource): Promise<void>;
  rollBack(id: string, snapshot: SnapshotUse): Promise<void>;
  /** One that is not `toKeep` is used at once, and need not outlive a loss of power. */
  snapshot(id: string, snapshot: SnapshotUse & { toKeep: boolean }): Promise<{ hasMemory: boolean; sizeBytes: number }>;
  removeSnapshot(snapshotId: string): Promise<void>;
  snapshotIds(): Promise<string[]>;
  /** Of these sandboxes and snapshots, or else of all that the installation keeps. */
  measureSpace(onlyIds?: string[]): Promise<Space>;
  /** Deletes the assets that no installation on the machine needs. */
  pruneAssets?(): Promise<void>;
  destroy(id: string, because: string): Promise<void>;
  /** This installation's sandboxes, and no others. */
  ids(): Promise<string[]>;
  condition(id: string): Promise<Condition | undefined>;
  /** Of those that have crashed. Absent if it cannot tell. */
  crashCounts?(): [id: string, crashes: number][];
  meter(id: string): Promise<Meter>;
  /** Wakes nothing. Absent if it cannot tell. */
  gauges?(id: string): Promise<Gauges | undefined>;
  computer(id: string): Computer;
  /** A sandbox has no network until it is given one, and none again after a restart of the server. */
  setEgress(id: string, egress: Egress): Promise<void>;
  /** The entries of the audit that are new or have changed since the last call. */
  collectConnections(): Promise<ConnectionReport[]>;
}
