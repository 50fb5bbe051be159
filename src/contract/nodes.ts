/**
 * What a worker in a cluster does for the API's replicas. A worker has the bucket and no database: the replicas say
 * where things are, and see to it that only one of them changes a sandbox's or a volume's place at a time.
 */
import type { BackupStore } from "./backups.ts";
import type { Bytes, Computer, Condition, Gauges, Meter, Order, RootSource, Shape, SnapshotUse } from "./computer.ts";
import type { ImageInfo, Pull, Recipient } from "./images.ts";
import type { ContextStore, LayerStore } from "./layers.ts";
import type { ConnectionReport, Egress } from "./network.ts";
import type { Isolation } from "./sandboxes.ts";
import type { Space } from "./space.ts";
import type { Tiers } from "./tiers.ts";

/** Only added to. A replica leaves a worker of another version alone. */
export const NODE_PROTOCOL = 1;
/** In a worker's certificate, whatever its address. */
export const WORKER_NAME = "corral-worker";

export interface NodeReport {
  protocol: number;
  node: string;
  nowMs: number;
  /** It has been told to stop, and waits for its sandboxes and volumes to be taken away. */
  isLeaving: boolean;
  /** Stands for the architecture and the processor's features. Memory is restored only where it is the same. */
  processor: string;
  templates: string[];
  tiers: Tiers;
  maxShape: Shape;
  /** Why it can take no more, if it cannot. */
  shortage: string | null;
  /** The share of its places or of its memory that is taken, whichever is greater. */
  load: number;
  /** How many its pool has ready, by `kindOf`. */
  warm: Record<string, number>;
  /** The layers and images on its disk, as `Order.layerId` names them. */
  layerIds: string[];
}

/** `root` is a layer's id, or `base`. */
export const kindOf = (root: string, isolation: Isolation, { vcpus, memoryMib, diskMib }: Shape): string =>
  [root, isolation, vcpus, memoryMib, diskMib].join(" ");

export interface Status {
  condition: Condition;
  meter: Meter;
}

/** The little that the timers need to know of every sandbox. */
export interface Vitals extends Pick<Condition, "activeAtMs" | "crashes"> {
  id: string;
  /** Paused, with nothing in memory. */
  isPutAway: boolean;
  /** It has had no network, or neither a lease nor a pause, since it arrived or its worker started. */
  isUnattended: boolean;
}

export interface Survey {
  sandboxes: Vitals[];
  /** `idleMs` is how long no sandbox on the node, in whatever state, has had it. Null while one has. */
  volumes: { id: string; idleMs: number | null }[];
}

/** One state of a sandbox or a volume, in the bucket. It never changes. */
export interface Save {
  key: string;
  atMs: number;
  sizeBytes: number;
}

export interface SandboxSave extends Save, Status, Pick<NodeReport, "processor"> {
  isolation: Isolation;
  shape: Shape;
  volumeIds: string[];
}

/** Of something in the bucket. `needs` are the keys of all that it rests on, however deep. An asset has no size. */
export interface Label {
  needs: string[];
  sizeBytes: number;
}

export const snapshotKey = (snapshotId: string): string => `snapshots/${snapshotId}`;

/** `layerId` starts a sandbox on it, on any node. */
export type SharedImage = ImageInfo & { layerId: string };

export type SnapshotOrder = SnapshotUse & { toKeep: boolean };

/**
 * A call that names a snapshot or a layer fetches it, and all that it rests on, if the node lacks them. An image is
 * always named by its `layerId`. The calls that `Provider` has too mean the same.
 */
export interface NodeService {
  report(): Promise<NodeReport>;
  survey(): Promise<Survey>;
  /** Of every sandbox that is in memory, or else of this one. */
  gauges(id?: string): Promise<[id: string, gauges: Gauges][]>;
  status(id: string): Promise<Status | undefined>;
  /** Its volumes must be on the node. A worker that is leaving refuses this and both fetches with `at_capacity`. */
  create(order: Order): Promise<Status | undefined>;
  lease(id: string, untilMs: number): Promise<void>;
  pause(id: string, because: string, toStop?: boolean): Promise<void>;
  saveToDisk(id: string): Promise<void>;
  stop(id: string): Promise<void>;
  load(id: string): Promise<void>;
  updateImage(id: string, source: Omit<RootSource, "tenant">): Promise<void>;
  rollBack(id: string, snapshot: SnapshotUse): Promise<void>;
  /** Leaves its saves in the bucket. */
  destroy(id: string, because: string): Promise<void>;
  setEgress(id: string, egress: Egress): Promise<void>;
  collectConnections(): Promise<ConnectionReport[]>;
  computer(id: string): Computer;
  /** Yields once. From then until it is aborted, the sandbox counts as active and as having a call. */
  stayAwake(id: string, signal: AbortSignal): AsyncIterable<void>;
  /** Resolves when nothing keeps it awake in that way, or after `patienceMs`, or a quarter into its node's leaving. */
  awaitQuiet(id: string, patienceMs: number): Promise<void>;
  /**
   * Puts a paused sandbox in the bucket, with all that it rests on but its volumes, and keeps it too. If its isolation
   * cannot save memory its processes are ended, which counts as a crash. If saving fails, so does this.
   */
  shelve(id: string): Promise<SandboxSave>;
  /**
   * Fails with `at_capacity` if the node has a copy. It arrives paused and not in memory, and its volumes must be there.
   * `loss` is counted as a crash, with that cause. A failure leaves nothing.
   */
  fetch(id: string, save: SandboxSave, how: { withMemory: boolean; loss?: string | undefined }): Promise<void>;
  /** One that is `toKeep` is in the bucket when this resolves. */
  snapshot(id: string, snapshot: SnapshotOrder): Promise<{ hasMemory: boolean; sizeBytes: number }>;
  /** These two are about the node's own copies. */
  removeSnapshot(snapshotId: string): Promise<void>;
  snapshotIds(): Promise<string[]>;
  measureSpace(onlyIds?: string[]): Promise<Space>;
  pruneAssets(): Promise<void>;
  volumes: {
    make(id: string, sizeMib: number): Promise<void>;
    /** Fails with `volume_in_use` while a sandbox on the node has it. The node keeps it too. */
    shelve(id: string): Promise<Save>;
    /** Fails with `at_capacity` if the node has a copy. */
    fetch(id: string, save: Save): Promise<void>;
    /** The node's copy. */
    remove(id: string): Promise<void>;
  };
  /** The image is in the bucket when these resolve. Its name is for the replicas to keep. */
  images: {
    pull(pull: Pull, signal: AbortSignal): Promise<SharedImage>;
    load(recipient: Recipient, name: string | undefined, archive: Bytes, signal: AbortSignal): Promise<SharedImage>;
  };
  layers: Pick<LayerStore, "find" | "commit"> & {
    /** What `find` and `commit` return is in the bucket, and `find` looks there too. */
    foundationOf(source: RootSource): ReturnType<LayerStore["foundationOf"]>;
    /** Of the node's own copies of layers and images. */
    keepOnly(layerIds: string[]): Promise<void>;
  };
  /** These two work through the bucket, so any node answers alike. */
  contexts: ContextStore;
  backups: BackupStore;
  bucket: {
    /** The key of each, in order. */
    keysOf(layerIds: string[]): Promise<string[]>;
    /** In order. Undefined for one that is not there. */
    labels(keys: string[]): Promise<(Label | undefined)[]>;
    snapshotIds(): Promise<string[]>;
    remove(keys: string[]): Promise<void>;
    /** Deletes the saves, layers and images that neither these nor a snapshot rest on, once they have lain unused an hour. */
    keepOnly(keys: string[]): Promise<void>;
  };
}
