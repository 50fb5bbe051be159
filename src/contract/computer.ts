/** What can be done inside a sandbox, whoever provides it. Arguments and results are plain data and streams. */
import type { Duplex } from "node:stream";
import type { Command, ExitStatus, ProcessInfo, StreamName, TerminalSize } from "./commands.ts";
import type { ArchiveSummary, FileEntry, FileTarget, MoveRequest, WatchEvent } from "./files.ts";
import type { Gpu } from "./gpus.ts";
import type { CellOutput, CellStatus, CodeContext, CodeParams, ContextParams } from "./interpreter.ts";
import type { Network } from "./network.ts";
import type { Restart, SandboxService } from "./sandbox-services.ts";
import type { Isolation } from "./sandboxes.ts";
import type { Attachment } from "./volumes.ts";

export type Bytes = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

export interface Launch {
  command: Command;
  cwd?: string | undefined;
  env: Record<string, string>;
  user?: string | undefined;
  timeoutMs?: number | undefined;
}

/** What an edge may ask of a background command, to give it the manners that its own clients expect. */
export interface Manners {
  /** A string is run by a login shell, which reads the profile. */
  isLogin?: boolean;
  /** Its timeout kills its own process alone, and its output ends only when its children have closed the pipes. */
  sparesChildren?: boolean;
  /** Kept in the sandbox while the command runs, so it outlives the server and is copied by a fork. */
  note?: string;
}

export interface Progress extends ProcessInfo {
  /** Reading from here gives only what is still to come. */
  written: Offsets;
}

export interface Completed {
  status: ExitStatus;
  stdout: Buffer;
  stderr: Buffer;
  truncated: boolean;
  /** As in its sandbox's condition, where that spares the caller a question. */
  lastRefusalMs?: number;
}

export type Offsets = Record<StreamName, number>;

export type Output =
  | { type: "data"; stream: StreamName; offset: number; bytes: Buffer }
  | { type: "gap"; stream: StreamName; offset: number; sizeBytes: number }
  | { type: "exit"; status: ExitStatus };

export interface Commands {
  /** Aborting kills the command and all that it started. */
  run(launch: Launch & { stdin?: Buffer | undefined; maxOutputBytes: number }, signal: AbortSignal): Promise<Completed>;
  start(
    launch: Launch & Manners & { stdin?: boolean | undefined; terminal?: TerminalSize | undefined },
  ): Promise<ProcessInfo>;
  list(): Promise<ProcessInfo[]>;
  /** Of the newest command with that pid, running or not. */
  find(pid: number): Promise<Progress | undefined>;
  /** Empty if it has none. The guest may have forged it. */
  note(processId: string): Promise<string>;
  /** Ends with the exit. Aborting only stops the reading. */
  output(processId: string, from: Offsets, signal: AbortSignal): AsyncIterable<Output>;
  feed(processId: string, input: { bytes: Bytes; close: boolean }, signal: AbortSignal): Promise<void>;
  signal(processId: string, signal: { name: string; tree: boolean }): Promise<void>;
  resize(processId: string, size: TerminalSize): Promise<void>;
}

/** `root` is where the watched path really leads, and every later path starts with it. */
export type Change = WatchEvent & { root?: string; isMove?: boolean };

export interface Files {
  stat(target: FileTarget, followLink?: boolean): Promise<FileEntry>;
  list(target: FileTarget, depth: number): Promise<FileEntry[]>;
  read(target: FileTarget, fromByte?: number): AsyncIterable<Buffer>;
  write(target: FileTarget, content: Bytes, mode?: number): Promise<FileEntry>;
  mkdir(target: FileTarget): Promise<FileEntry>;
  move(request: MoveRequest): Promise<FileEntry>;
  remove(target: FileTarget, recursive: boolean): Promise<void>;
  watch(target: FileTarget, recursive: boolean, signal: AbortSignal): AsyncIterable<Change>;
  readArchive(target: FileTarget): AsyncIterable<Buffer>;
  writeArchive(target: FileTarget, tar: Bytes): Promise<ArchiveSummary>;
}

export interface ServiceSpec {
  name: string;
  launch: Launch;
  restart: Restart;
  letsSleep?: boolean;
  health: { command: Command; intervalMs: number; graceMs: number } | null;
}

export interface Services {
  /** In place of any of that name. */
  put(spec: ServiceSpec): Promise<SandboxService>;
  list(): Promise<SandboxService[]>;
  remove(name: string): Promise<void>;
}

export interface Ports {
  /**
   * A TCP connection to a server in the guest, which may be bound to localhost. It fails with `port_closed` if there is
   * none. `end()` is a half-close; aborting or `destroy()` closes it. Bytes that move keep the sandbox awake, and being
   * open does not. A pause, a sleep, a snapshot or a fork breaks it with an error, and the server sees it close.
   */
  connect(port: number, signal: AbortSignal): Promise<Duplex>;
}

/** What a sandbox's commands get unless they say otherwise. */
export type Setting = Pick<Launch, "cwd" | "env" | "user">;

export interface Cell extends Omit<CodeParams, "max_output_bytes"> {
  maxOutputBytes: number;
  setting: Setting;
  /** It leaves no trace, and is not the kernel's first use. */
  isWarmUp?: boolean;
}

/** Jupyter kernels. Each call fails with `no_interpreter` in a sandbox whose template has none. */
export interface Interpreter {
  /** Aborting interrupts the cell. Once it may have started, whatever happens is a status and not an error. */
  run(cell: Cell, onOutput: (output: CellOutput) => unknown, signal: AbortSignal): Promise<CellStatus>;
  list(setting: Setting): Promise<CodeContext[]>;
  create(params: ContextParams, setting: Setting): Promise<CodeContext>;
  restart(contextId: string, setting: Setting): Promise<CodeContext>;
  remove(contextId: string, setting: Setting): Promise<void>;
}

export interface Computer {
  commands: Commands;
  files: Files;
  interpreter: Interpreter;
  ports: Ports;
  services: Services;
}

export interface Shape {
  vcpus: number;
  memoryMib: number;
  diskMib: number;
}

/** Counters that are read from outside the guest. Either may start again from 0. */
export interface Meter {
  cpuUs: number;
  /** How long it has been thawed, which is when its runtime burns CPU even with nothing to do. */
  awakeMs: number;
  /** What its files take on the host. */
  diskBytes: number;
}

export const NO_USE: Meter = { cpuUs: 0, awakeMs: 0, diskBytes: 0 };

/** What a sandbox is using at one moment. */
export interface Gauges extends Pick<Meter, "cpuUs" | "diskBytes"> {
  memoryBytes: number;
  cacheBytes: number;
}

export interface SnapshotUse {
  id: string;
  withMemory: boolean;
  /** Nothing else will ever start from it, so its disk may be taken rather than copied. */
  isOnlyUse?: boolean | undefined;
}

/** What a sandbox's system rests on. */
export interface RootSource {
  /** Whose it is, for its images and for sharing the machine fairly. */
  tenant: string;
  template: string;
  /** Set where `template` names one that was built. */
  layerId?: string | undefined;
}

export interface Order extends RootSource {
  id: string;
  /** `gvisor` if absent. A hosted provider has only its own. */
  isolation?: Isolation | undefined;
  shape: Shape;
  /** How long it may run from the moment that it is up, unless its lease is renewed. */
  leaseMs: number;
  snapshot?: SnapshotUse | undefined;
  /** Its changes are to become layers. */
  isBuild?: boolean | undefined;
  /** No more like it will be asked for, so none is kept ready. */
  isOnlyOne?: boolean | undefined;
  /** For a provider that fixes these at the create. */
  hosted?: { network: Network; gpu: Gpu | undefined; hourMicros: number; isSession: boolean } | undefined;
  volumes: Attachment[];
}

export interface Condition {
  crashes: number;
  lastCrash: string | null;
  /** Frozen because the host's own disk is nearly full. */
  starved: boolean;
  /** When the gate last refused it something, or 0. */
  lastRefusalMs: number;
  /** When it last had a call, a running command, CPU use or traffic. */
  activeAtMs: number;
  memory: "resident" | "on_disk" | "none";
  /** Why it is paused and still resident, if saving it has failed. */
  saveFailure: string | null;
  /** What its tier says of itself. */
  note?: string | undefined;
  /** It is frozen because it has no process, so it would not notice the end of its lease. */
  isDormant?: boolean | undefined;
  /** These three are set in a cluster. Of one that is `cut_off` nothing else is known. */
  node?: string | undefined;
  place?: "bucket" | "cut_off" | undefined;
  savedAtMs?: number | undefined;
}
