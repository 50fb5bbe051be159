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

export interface SandboxInfo {
  sandboxId: string;
  service: string;
  billing: Billing;
  state: "creating" | "running" | "paused" | "ended";
  /** Why it is paused or has ended, such as `budget` or `expired`. */
  stateReason: string | null;
  template: string;
  isolation: Isolation;
  vcpus: number;
  memoryMib: number;
  diskMib: number;
  network: Network;
  secrets: string[];
  metadata: Record<string, string>;
  createdAt: string;
  expiresAt: string;
  endedAt: string | null;
  /** A session's cap. Null where only the key's limit applies. */
  maxCostCents: number | null;
  /** The sandbox's total so far. */
  costCents: number;
  /** How often it died and lost its processes and `/tmp`. Its files are kept. */
  crashes: number;
  lastCrash: string | null;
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
}

export interface History {
  /** Newest first. */
  entries: HistoryEntry[];
  /** Pass as `cursor` for the next page. Null on the last. */
  nextCursor: string | null;
}

export interface Account {
  keyName: string;
  owner: boolean;
  /** The UTC month that the totals are for, such as `2026-12`. */
  month: string;
  spentCents: number;
  heldCents: number;
  monthlyLimitCents: number | null;
}

export interface Health {
  version: string;
  /** New at each start of the server. */
  instance: string;
  /** Sandboxes booted and waiting for a create. */
  poolReady: number;
}
