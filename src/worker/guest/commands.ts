import { randomInt } from "node:crypto";
import type { ProcessInfo, TerminalSize } from "../../contract/commands.ts";
import type {
  Bytes,
  Commands,
  Completed,
  Launch,
  Manners,
  Offsets,
  Output,
  Progress,
} from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import { LIMITS } from "../../contract/limits.ts";
import { MIB } from "../../contract/units.ts";
import type { ImageDefaults } from "../images/documents.ts";
import { Fields, Op } from "../link/frames.ts";
import type { Link } from "../link/link.ts";
import { DEFAULT_USER, fromHome, type Wake } from "./access.ts";
import { inChunks } from "./chunks.ts";
import { ABANDONED, readEnding, signalNumber, statusAfter, TIMED_OUT } from "./exit-status.ts";
import { explain } from "./failures.ts";
import { OutputReader } from "./output-reader.ts";

export const IMAGE_VARIABLES = {
  PATH: "/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
  LANG: "C.UTF-8",
};
/** The same bash, linked statically: under gVisor, loading its libraries is a third of a short command's time. */
const SHELL = "/usr/bin/bash-static";
const LABEL_BYTES = 200;
const MIN_RING_BYTES = 8 * MIB;
const MAX_RING_BYTES = 32 * MIB;
/** The init enforces a timeout. This long after it, the server stops waiting for an init that has not. */
const TIMEOUT_GRACE_MS = 15_000;

type Spawn = Launch & Manners & { stdin: boolean; terminal?: TerminalSize | undefined; ringBytes: number };

const newId = () => randomInt(1, 2 ** 48);
const toPublicId = (id: number) => id.toString(16).padStart(12, "0");
export const newProcessId = (): string => toPublicId(newId());
const fromPublicId = (processId: string) => Number.parseInt(processId, 16);
const about = (id: number) => new Fields().u64(id);

function labelOf({ command }: Launch): Buffer {
  return Buffer.from(typeof command === "string" ? command : command.join(" ")).subarray(0, LABEL_BYTES);
}

function spawnFields(id: number, spawn: Spawn, extra: Record<string, string>, image?: ImageDefaults): Fields {
  const argv =
    typeof spawn.command === "string"
      ? [SHELL, spawn.isLogin ? "-lc" : "-c", "--", spawn.command, "bash"]
      : spawn.command;
  const variables = {
    ...IMAGE_VARIABLES,
    ...image?.env,
    ...extra,
    ...(spawn.terminal && { TERM: "xterm-256color" }),
    ...spawn.env,
  };
  const env = Object.entries(variables).map(([name, value]) => `${name}=${value}`);
  if ([...argv, ...env].reduce((bytes, text) => bytes + Buffer.byteLength(text) + 1, 0) > LIMITS.commandBytes) {
    const message = "The command's arguments and variables come to more than 1 MiB. Pass large data as stdin or files.";
    throw new CorralError("invalid_request", message);
  }
  return about(id)
    .u32((spawn.stdin ? 1 : 0) | (spawn.terminal ? 2 : 0) | (spawn.sparesChildren ? 4 : 0))
    .u32(spawn.terminal?.cols ?? 0)
    .u32(spawn.terminal?.rows ?? 0)
    .u32(spawn.timeoutMs ?? 0)
    .u32(spawn.ringBytes)
    .string(spawn.user ?? DEFAULT_USER)
    .string(fromHome(spawn.cwd ?? image?.workingDir ?? ""))
    .string(labelOf(spawn))
    .strings(argv)
    .strings(env)
    .string(Buffer.from(spawn.note ?? "").subarray(0, LIMITS.noteBytes));
}

/** Oldest first. */
export async function listProcesses(link: Link, memoryMib: number): Promise<Progress[]> {
  const { items } = await link.call(Op.processes).catch((error: unknown) => {
    throw explain(error, { doing: "list the processes" });
  });
  return items.reverse().map((item) => {
    const process = {
      process_id: toPublicId(item.u64() % 2 ** 48),
      pid: item.u32(),
      terminal: item.u32() !== 0,
      started_at: item.timestamp(),
      command: item.string(LABEL_BYTES),
    };
    const hasExited = item.u32() !== 0;
    const { status, totals } = readEnding(item, memoryMib);
    return { ...process, exit: hasExited ? status : null, written: totals };
  });
}

/** Commands in one local sandbox. */
export class GuestCommands implements Commands {
  /** Set over the image's variables, and under the caller's. */
  variables: Record<string, string> = {};
  lastRefusalMs: (() => number) | undefined;
  readonly #wake: Wake;
  readonly #memoryMib: number;
  readonly #image: () => ImageDefaults | undefined;
  /** The init takes one write per command at a time. */
  readonly #lastWrites = new Map<number, Promise<unknown>>();

  constructor(wake: Wake, memoryMib: number, image: () => ImageDefaults | undefined) {
    this.#image = image;
    this.#wake = wake;
    this.#memoryMib = memoryMib;
  }

  /** The same commands, with another way of waking the guest. */
  through(wake: Wake): GuestCommands {
    const twin = new GuestCommands(wake, this.#memoryMib, this.#image);
    return Object.defineProperty(twin, "variables", { get: () => this.variables });
  }

  async run(
    launch: Parameters<Commands["run"]>[0],
    signal: AbortSignal,
    processId = newProcessId(),
  ): Promise<Completed> {
    const id = fromPublicId(processId);
    const fields = spawnFields(
      id,
      { ...launch, stdin: launch.stdin !== undefined, ringBytes: MIN_RING_BYTES },
      this.variables,
      this.#image(),
    );
    using awake = await this.#wake();
    const { link } = awake;
    const stopAt = launch.maxOutputBytes;
    // Both requests leave together: the init handles them in order, and a round trip is saved.
    const spawned = link.call(Op.spawn, fields);
    const from = { stdout: 0, stderr: 0 };
    using reader = new OutputReader(link, { processId: id, from, stopAt, memoryMib: this.#memoryMib });
    const pieces = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    const done = new AbortController();
    const overdue = new Error("overdue");
    const timer = launch.timeoutMs && setTimeout(() => reader.fail(overdue), launch.timeoutMs + TIMEOUT_GRACE_MS);

    let status = TIMED_OUT;
    try {
      await spawned;
      // A command need not read what it is given.
      if (launch.stdin) this.#feed(link, id, { bytes: [launch.stdin], close: true }, done.signal).catch(() => {});
      for await (const output of reader.read(signal)) {
        if (output.type === "exit") status = output.status;
        if (output.type === "data" && output.offset < stopAt) {
          pieces[output.stream].push(output.bytes.subarray(0, stopAt - output.offset));
        }
      }
    } catch (error) {
      const cutOff = statusAfter(error);
      if (!cutOff) link.call(Op.signal, about(id).u32(signalNumber("KILL")).u32(true)).catch(() => {});
      if (hasCode(error, "aborted")) status = ABANDONED;
      else if (cutOff) status = cutOff;
      else if (error !== overdue) throw explain(error, { doing: "start the command", ...launch });
    } finally {
      clearTimeout(timer);
      if (launch.stdin) done.abort();
      // A paused command stays listed, so that it can be picked up again.
      if (status.reason !== "sandbox_paused") link.post(Op.release, about(id));
    }
    const totals = reader.ending?.totals;
    const [stdout, stderr] = [Buffer.concat(pieces.stdout), Buffer.concat(pieces.stderr)];
    const truncated = totals
      ? totals.stdout > stdout.length || totals.stderr > stderr.length
      : Math.max(stdout.length, stderr.length) >= stopAt;
    return { status, stdout, stderr, truncated, lastRefusalMs: this.lastRefusalMs?.() };
  }

  async start(launch: Parameters<Commands["start"]>[0], processId = newProcessId()): Promise<ProcessInfo> {
    const id = fromPublicId(processId);
    const ringBytes = Math.min(Math.max((this.#memoryMib * MIB) / 128, MIN_RING_BYTES), MAX_RING_BYTES);
    const fields = spawnFields(
      id,
      { ...launch, stdin: launch.stdin ?? false, ringBytes },
      this.variables,
      this.#image(),
    );
    const started_at = new Date().toISOString();
    const { ok } = await this.#call(Op.spawn, fields, { doing: "start the command", ...launch });
    return {
      process_id: toPublicId(id),
      pid: ok.u32(),
      command: labelOf(launch).toString(),
      terminal: launch.terminal !== undefined,
      started_at,
      exit: null,
    };
  }

  async list(): Promise<ProcessInfo[]> {
    using awake = await this.#wake();
    return (await listProcesses(awake.link, this.#memoryMib)).map(({ written: _, ...process }) => process);
  }

  async find(pid: number): Promise<Progress | undefined> {
    using awake = await this.#wake();
    return (await listProcesses(awake.link, this.#memoryMib)).findLast((process) => process.pid === pid);
  }

  async note(processId: string): Promise<string> {
    const { ok } = await this.#call(Op.note, about(fromPublicId(processId)), { doing: "describe the command" });
    return ok.string(LIMITS.noteBytes);
  }

  async *output(processId: string, from: Offsets, signal: AbortSignal): AsyncGenerator<Output> {
    using awake = await this.#wake();
    const reading = { processId: fromPublicId(processId), from, memoryMib: this.#memoryMib };
    using reader = new OutputReader(awake.link, reading);
    try {
      yield* reader.read(signal);
    } catch (error) {
      // A paused command has not exited: its reader gets the error, and may attach again.
      const status = hasCode(error, "sandbox_paused") ? undefined : statusAfter(error);
      if (!status) throw explain(error, { doing: "read the output" });
      yield { type: "exit", status };
    }
  }

  async feed(processId: string, input: { bytes: Bytes; close: boolean }, signal: AbortSignal): Promise<void> {
    using awake = await this.#wake();
    await this.#feed(awake.link, fromPublicId(processId), input, signal).catch((error: unknown) => {
      throw explain(error, { doing: "write to the command" });
    });
  }

  async signal(processId: string, { name, tree }: { name: string; tree: boolean }): Promise<void> {
    const fields = about(fromPublicId(processId)).u32(signalNumber(name)).u32(tree);
    await this.#call(Op.signal, fields, { doing: "signal the command" });
  }

  async resize(processId: string, { cols, rows }: TerminalSize): Promise<void> {
    await this.#call(Op.resize, about(fromPublicId(processId)).u32(cols).u32(rows), { doing: "resize the command" });
  }

  async #call(op: Op, fields: Fields, attempt: Parameters<typeof explain>[1]) {
    using awake = await this.#wake();
    return await awake.link.call(op, fields).catch((error: unknown) => {
      throw explain(error, attempt);
    });
  }

  async #feed(link: Link, id: number, input: { bytes: Bytes; close: boolean }, signal: AbortSignal): Promise<void> {
    const write = async (bytes: Uint8Array, close: boolean) => {
      const send = () => link.call(Op.stdin, about(id).u64(newId()).u32(close).raw(bytes), { patientUntil: signal });
      const written = (this.#lastWrites.get(id) ?? Promise.resolve()).then(send, send);
      this.#lastWrites.set(id, written);
      await written.finally(() => this.#lastWrites.get(id) === written && this.#lastWrites.delete(id));
    };
    for await (const chunk of inChunks(input.bytes)) await write(chunk, false);
    if (input.close) await write(Buffer.alloc(0), true);
  }
}
