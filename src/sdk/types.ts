/** What the server reports, under the SDK's names. Times are ISO 8601 strings in UTC. */
import type { ErrorCode } from "../contract/errors.ts";

export type Isolation = "gvisor" | "container" | "vm";
/**
 * A rule is a name, a `*.wildcard`, an address or a range, with optional ports, or a preset: `npm`, `pypi`, `apt`,
 * `github`. `allow` is `["public"]` by default, and `deny` always wins.
 */
export type Network = "none" | "public" | { allow?: string[]; deny?: string[] };
/** A session is metered from create to close. A one-off pays a flat price for each call. */
export type Billing = "session" | "one_off";

/** A string is run by bash. A list is run as it is, with no shell. */
export type Command = string | readonly string[];

/** What a call cost, and its entry in the history. */
export interface Charge {
  chargedCents: number;
  transactionId: string;
}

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
  volumes: { name: string; path: string; read_only: boolean }[];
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

export interface Refusal {
  host: string;
  /** Null for a name that was refused at its lookup. */
  port: number | null;
  /** The rule that decided: one of the policy's own, or a reason such as `not-allowed`. */
  rule: string;
  /** Why, and what to do. */
  message: string | null;
}

export interface Connection extends Refusal {
  connectionId: string;
  startedAt: string;
  /** So far, if it is still open. */
  durationMs: number;
  /** What the gate dialled. */
  address: string | null;
  /** `failed` was allowed, but the host could not be reached. */
  verdict: "allowed" | "refused" | "failed";
  /** How many alike connections the entry stands for. */
  count: number;
  sentBytes: number;
  receivedBytes: number;
  /** The names of those that were sent on it. */
  secrets: string[];
}

export interface ConnectionPage {
  /** Newest first. */
  connections: Connection[];
  nextCursor: string | null;
}

export interface SecretInfo {
  name: string;
  hosts: string[];
  /** What a sandbox sees in the variable of that name. */
  placeholder: string;
  createdAt: string;
  updatedAt: string;
}

export interface ExitStatus {
  /** As a shell gives it: 128 + N after signal N, 124 after a timeout, 127 if not found. */
  exitCode: number;
  /** Such as `SIGKILL`, when a signal ended the command. */
  signal: string | null;
  timedOut: boolean;
  /** Set when a limit or the sandbox's own end cut the command, or one of its children, short. */
  reason: "timeout" | "out_of_memory" | "sandbox_crashed" | "sandbox_paused" | "sandbox_ended" | null;
  /** The reason in words, with what to do about it. */
  message: string | null;
}

export interface ProcessInfo {
  processId: string;
  /** Inside the sandbox. */
  pid: number;
  /** For display; cut after 200 bytes. */
  command: string;
  terminal: boolean;
  startedAt: string;
  /** Null while it runs. */
  exit: ExitStatus | null;
}

export interface TerminalSize {
  cols: number;
  rows: number;
}

export interface FileEntry {
  name: string;
  /** Absolute. */
  path: string;
  type: "file" | "directory" | "symlink" | "other";
  sizeBytes: number;
  /** Permission bits, such as `0o644`. */
  mode: number;
  uid: number;
  gid: number;
  modifiedAt: string;
  linkTarget?: string;
}

export interface ArchiveSummary {
  entries: number;
  sizeBytes: number;
}

export interface Quote {
  /** For a session, the worst case over its whole lifetime. */
  priceCents: number;
  /** The least `maxCostCents` that is accepted. */
  minimumCents: number;
  terms: string;
}

export interface HistoryEntry extends Charge {
  createdAt: string;
  keyName: string;
  /** The owner made the call, on this key's sandbox. */
  byOwner: boolean;
  service: string;
  action: string;
  sandboxId: string | null;
  intent: string | null;
  /** The command or path. */
  detail: string | null;
  outcome: "running" | "ok" | "refused" | "failed";
  error: ErrorCode | null;
  message: string | null;
  /** The quote. */
  priceCents: number | null;
  durationMs: number | null;
  /** The settlement of a payment for it, in or out. */
  paymentReference: string | null;
}

export interface History {
  /** Newest first. */
  entries: HistoryEntry[];
  /** Pass as `cursor` for the next page. Null on the last. */
  nextCursor: string | null;
}

/** What a key may do. Null is no limit, and `"*"` in a list is everything. */
export interface KeyPolicy {
  categories: string[];
  services: string[];
  /** The most that one call may cost, and the cap of each of its sessions. */
  maxCallCents: number | null;
  dailyLimitCents: number | null;
  monthlyLimitCents: number | null;
  maxSandboxes: number | null;
  /** Of its sandboxes together, as are memory and storage. */
  maxVcpus: number | null;
  maxMemoryMib: number | null;
  maxStorageMib: number | null;
  maxLifetimeMs: number | null;
  maxRequestsPerMinute: number | null;
  /** The weakest that it may ask for. */
  isolation: Isolation;
  /** The widest that it may ask for. */
  network: Network;
  /** Whether its sandboxes may have public ports. With `auto`, only if it may open the whole internet. */
  publicPreviews: "auto" | "allow" | "deny";
  secrets: string[];
  expiresAt: string | null;
}

export interface Account {
  keyName: string;
  owner: boolean;
  state: "active" | "revoked" | "expired";
  createdAt: string;
  /** The UTC month that the totals are for, such as `2026-12`. */
  month: string;
  spentCents: number;
  heldCents: number;
  spentTodayCents: number;
  monthlyLimitCents: number | null;
  dailyLimitCents: number | null;
  /** What a prepaid key has left. */
  balanceCents: number | null;
  /** What can still be held under the tightest limit. Null with no limit. */
  remainingCents: number | null;
  policy: KeyPolicy;
}

export interface IssuedKey extends Account {
  /** The secret, which is shown only this once. */
  key: string;
}

export interface Usage {
  /** Each has the fields that it was grouped by. */
  rows: { day?: string; keyName?: string; service?: string; spentCents: number }[];
  totalCents: number;
}

export interface Cost {
  sandboxId: string;
  items: { item: string; quantity: number; unit: string; cents: number }[];
  totalCents: number;
  /** What a hosted provider bills the operator for it, by its list price. */
  providerCostCents: number | null;
  /** Storage that no budget covered. It is never charged. */
  unbilledCents: number;
}

export interface Verification {
  balanced: boolean;
  transfers: number;
  openHolds: number;
  spentCents: number;
  heldCents: number;
  faults: string[];
}

export interface HostedInfo {
  abilities: {
    gpus: string[];
    images: boolean;
    network: ("none" | "names" | "ranges" | "deny" | "changes")[];
    pause: boolean;
    stop: boolean;
    snapshots: "memory" | "files" | "none";
    deadline: "pauses" | "movable" | "fixed" | "each_run" | "none";
  };
  /** Its usual shape, and what an hour of that costs: alone, and with each GPU. */
  vcpus: number;
  memoryMib: number;
  hourCents: number;
  gpus: { gpu: string; hourCents: number | null }[];
  /** For the owner: all that it has billed, by its list prices. */
  providerCostCents: number | null;
}

/** Why `auto` chose a service. */
export interface Routing {
  why: string;
  passedOver: { service: string; because: string }[];
}

export interface ServiceInfo {
  service: string;
  category: string;
  /** Whether this key may buy from it. */
  allowed: boolean;
  /** False for a hosted one that has no token. */
  connected: boolean;
  hosted: HostedInfo | null;
  actions: string[];
  templates: string[];
  isolations: { isolation: string; priceMultiplier: number; note: string | null }[];
  maxShape: { vcpus: number; memoryMib: number; diskMib: number; lifetimeMs: number };
  prices: Record<`${"create" | "exec" | "terminate" | "vcpuHour" | "gibHour" | "storageGibMonth"}Cents`, number> & {
    floorVcpus: number;
    cpuBilling: "used" | "reserved";
  };
}

export interface Health {
  version: string;
  /** New at each start of the server. */
  instance: string;
  /** Sandboxes booted and waiting for a create. */
  poolReady: number;
  /** Each preview is at this URL, with `PORT-ID.` before the host. */
  previewsUrl: string;
}

export interface SpaceItem {
  kind:
    | "snapshots"
    | "saved_memory"
    | "sandboxes"
    | "volumes"
    | "templates"
    | "images"
    | "build_contexts"
    | "pool"
    | "assets"
    | "trust"
    | "database"
    | "logs"
    | "other";
  /** A sandbox's or a snapshot's id, or the name of a file or folder. */
  name: string;
  keyName: string | null;
  /** A file that several items share is counted for the first of them. */
  sizeBytes: number;
  /** Nothing in this installation needs it. Another that shares the assets still may. */
  unused: boolean;
}

export interface NodeInfo {
  name: string;
  state: "ready" | "full" | "emptying" | "cordoned" | "wrong_clock" | "out_of_reach";
  sandboxes: number;
  volumes: number;
  /** The share of its places or of its memory that is taken. */
  load: number | null;
  poolReady: number;
}

export interface DiskUsage {
  totalBytes: number;
  /** Only the owner is told. */
  freeBytes: number | null;
  items: SpaceItem[];
}
