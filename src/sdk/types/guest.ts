/** Commands and files inside a sandbox. */

/** A string is run by bash. A list is run as it is, with no shell. */
export type Command = string | readonly string[];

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
