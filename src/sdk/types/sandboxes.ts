/** Sandboxes and their snapshots. Here and in the other types, times are ISO 8601 strings in UTC. */
import type { Network } from "./network.ts";

export type Isolation = "gvisor" | "container" | "vm";

/** A session is metered from create to close. A one-off pays a flat price for each call. */
export type Billing = "session" | "one_off";

/** How a sandbox's ports are reached from outside. */
export interface PreviewSettings {
  /** Those whose previews need no token. None by default, and in every copy. */
  publicPorts: "all" | number[];
  /** The `Host` that its servers see, such as `localhost:${PORT}`. With null, the default, the preview's own. */
  previewHost: string | null;
  /** Those whose servers speak TLS. */
  httpsPorts: number[];
}

export interface SandboxInfo extends PreviewSettings {
  sandboxId: string;
  keyName: string;
  service: string;
  billing: Billing;
  state: "creating" | "running" | "paused" | "stopped" | "ended";
  /** Why it is paused or has ended, such as `budget` or `expired`. */
  stateReason: string | null;
  template: string;
  /** Who runs commands and handles files, unless a call says. */
  user: string;
  /** Where commands start, if its template says. */
  cwd: string | null;
  isolation: Isolation;
  /** What to know of that isolation on this server, such as that it shares the host's kernel. */
  isolationNote: string | null;
  vcpus: number;
  memoryMib: number;
  diskMib: number;
  gpu: string | null;
  network: Network;
  secrets: string[];
  volumes: {
    name: string;
    path: string;
    readOnly: boolean;
    /** @deprecated Use `readOnly`. */
    read_only: boolean;
  }[];
  metadata: Record<string, string>;
  createdAt: string;
  /** The end of its lifetime; or, once it has been paused or stopped, of its retention. */
  expiresAt: string;
  onTimeout: "kill" | "pause";
  autoSleepMs: number;
  /** The sandbox that it was forked from, or the snapshot that it was made from. */
  origin: string | null;
  /** Only memory that is on the disk survives a reboot. */
  memory: "resident" | "on_disk" | "none";
  /** Why it is paused and still resident, if saving it has failed. */
  saveFailure: string | null;
  /** In a cluster, the node that has it. Null while it is only in the bucket. */
  node: string | null;
  /** In a cluster, its last save in the bucket, to which a restore goes back. */
  savedAt: string | null;
  endedAt: string | null;
  /** A session's cap. Null where only the key's limit applies. */
  maxCostCents: number | null;
  /** The sandbox's total so far. */
  costCents: number;
  /** Storage, while paused, that no budget covered. It is never charged. */
  unbilledCents: number;
  /** How often it died and lost its processes and `/tmp`. Its files are kept. */
  crashes: number;
  lastCrash: string | null;
}

export interface SnapshotInfo
  extends Pick<
    SandboxInfo,
    "keyName" | "template" | "isolation" | "vcpus" | "memoryMib" | "diskMib" | "unbilledCents"
  > {
  snapshotId: string;
  name: string | null;
  /** What it was taken from. */
  sandboxId: string;
  hasMemory: boolean;
  sizeBytes: number;
  createdAt: string;
  expiresAt: string;
  /** For its storage so far. */
  costCents: number;
}

export interface GitSource {
  type: "git";
  /** https, http or git. Its host is open for the clone, whatever the network. */
  url: string;
  /** A branch, a tag, a ref or a commit. */
  revision?: string;
  depth?: number;
  /** The folder to clone into: the home itself by default. */
  path?: string;
  /** The secret that is the password. It is lent for the clone alone. */
  secret?: string;
  /** `x-access-token` by default. */
  username?: string;
}
