import type * as wire from "../contract/commands.ts";
import { CorralError, hasCode } from "../contract/errors.ts";
import { abortable, sleep, throwIfAborted } from "./abort.ts";
import { checkEncoding, chunksOf, type Data, type Decoded, type Encoding, streamDecoder } from "./bytes.ts";
import type { Api, Call } from "./http/api.ts";
import { retrying } from "./http/retry.ts";
import { wasNeverSent } from "./http/transport.ts";
import { type CallOptions, checkOptions } from "./options.ts";
import { sendInBatches } from "./process-input.ts";
import { followOutput, type Offsets, type OutputEvent } from "./process-output.ts";
import type { ExitStatus, ProcessInfo, TerminalSize } from "./types/guest.ts";
import type { Charge } from "./types/money.ts";
import { processInfoOf } from "./wire.ts";

const POLL_MS = 250;

export interface OutputOptions<E extends Encoding = "text"> extends CallOptions {
  /** `"bytes"` for exact bytes. Text by default. */
  encoding?: E;
}

export interface SignalOptions extends CallOptions {
  /** Signal all that the command started, even what has left its process group. */
  tree?: boolean;
}

/**
 * A command running in the background. It outlives this handle and its connection, unless held with `await using`.
 *
 * @example
 * const job = await sandbox.start("make");
 * for await (const event of job) if (event.type !== "gap") console.log(event.data);
 * const { exitCode } = await job.wait();
 */
export class Process implements AsyncIterable<OutputEvent>, AsyncDisposable {
  readonly id: string;
  /** Inside the sandbox. */
  readonly pid: number;
  /** By the server's clock. */
  readonly startedAt: string;
  /** What starting it cost. Null on a handle from `sandbox.attach`. */
  readonly receipt: Charge | null;
  readonly #api: Api;
  readonly #route: string;
  readonly #offsets: Offsets;
  readonly #decoders = { stdout: streamDecoder("text"), stderr: streamDecoder("text") };
  #exit: ExitStatus | null;
  #reading = false;
  /** Fires when a loop over the output starts or ends. */
  #readerChange = new AbortController();
  #writes: Promise<unknown> = Promise.resolve();

  /** @internal Use `sandbox.start` or `sandbox.attach`. */
  constructor(api: Api, route: string, info: ProcessInfo, receipt: Charge | null, offsets?: Offsets) {
    this.id = info.processId;
    this.pid = info.pid;
    this.startedAt = info.startedAt;
    this.receipt = receipt;
    this.#api = api;
    this.#route = `${route}/${info.processId}`;
    this.#offsets = offsets ?? { stdout: 0, stderr: 0 };
    this.#exit = info.exit;
  }

  /** How many bytes of each stream have been read. `sandbox.attach` takes them, to go on from here. */
  get offsets(): Offsets {
    return { ...this.#offsets };
  }

  /**
   * The output not yet read through this handle, until the process exits. A slow loop slows the process. Dropped
   * connections and server restarts are ridden out, and a later loop goes on where this one was left.
   */
  async *output<E extends Encoding = "text">(options: OutputOptions<E> = {}): AsyncGenerator<OutputEvent<Decoded<E>>> {
    checkOptions("process.output", options, ["encoding", "signal"]);
    checkEncoding(options.encoding);
    if (this.#reading) {
      const message = "Another loop is reading this handle's output. For a second reader, use sandbox.attach.";
      throw new CorralError("invalid_request", message);
    }
    const decode = (type: keyof Offsets, bytes: Uint8Array, last = false) =>
      (options.encoding === "bytes" ? bytes : this.#decoders[type](bytes, last)) as Decoded<E>;
    this.#setReading(true);
    try {
      for await (const event of followOutput(this.#api, this.#route, this.#offsets, options.signal)) {
        if (event.type === "exit") this.#exit = event.status;
        else if (event.type === "gap") yield event;
        else {
          const data = decode(event.type, event.data);
          if (data.length > 0) yield { type: event.type, data };
        }
      }
      for (const type of ["stdout", "stderr"] as const) {
        const data = decode(type, new Uint8Array(), true);
        if (data.length > 0) yield { type, data };
      }
    } finally {
      this.#setReading(false);
    }
  }

  [Symbol.asyncIterator](): AsyncGenerator<OutputEvent> {
    return this.output();
  }

  /** Resolves when the process exits. Its output can be read meanwhile or afterwards, as far as it is kept. */
  async wait(options: CallOptions = {}): Promise<ExitStatus> {
    checkOptions("process.wait", options, ["signal"]);
    throwIfAborted(options.signal);
    while (!this.#exit) {
      const change = this.#readerChange.signal;
      const signal = options.signal ? AbortSignal.any([options.signal, change]) : change;
      try {
        await (this.#reading ? this.#poll(signal) : this.#drain(signal));
      } catch (error) {
        throwIfAborted(options.signal);
        if (!change.aborted) throw error;
      }
    }
    return this.#exit;
  }

  async info(options: CallOptions = {}): Promise<ProcessInfo> {
    checkOptions("process.info", options, ["signal"]);
    return processInfoOf(await this.#api.json<wire.ProcessInfo>("GET", this.#route, options));
  }

  /**
   * Feeds stdin, which `start` must have kept open, and resolves once all is taken. Writes arrive in the order of the
   * calls. Fails with `stdin_closed` when the process no longer reads.
   */
  async write(data: Data, options: CallOptions = {}): Promise<void> {
    checkOptions("process.write", options, ["signal"]);
    const { signal } = options;
    const chunks = chunksOf(data);
    const send = (body: Uint8Array) => this.#post("stdin", { body, signal });
    await this.#inOrder(() => sendInBatches(chunks, send, signal), signal);
  }

  /** Gives the process end-of-file, after all earlier writes. */
  async closeStdin(options: CallOptions = {}): Promise<void> {
    checkOptions("process.closeStdin", options, ["signal"]);
    const { signal } = options;
    await this.#inOrder(() => this.#post("stdin", { query: { close: true }, body: "", signal }), signal);
  }

  /** Sends a signal, such as `SIGTERM`, to its process group. */
  async signal(name: string, options: SignalOptions = {}): Promise<void> {
    checkOptions("process.signal", options, ["tree", "signal"]);
    await this.#post("signal", { json: { signal: name, tree: options.tree }, signal: options.signal });
  }

  /** Ends the process and all that it started. Succeeds if they are already gone. */
  async kill(options: CallOptions = {}): Promise<void> {
    checkOptions("process.kill", options, ["signal"]);
    try {
      await this.signal("SIGKILL", { ...options, tree: true });
    } catch (error) {
      if (!hasCode(error, "process_not_found", "sandbox_ended", "sandbox_crashed")) throw error;
    }
  }

  /** Changes the size of its terminal. */
  async resize(size: TerminalSize, options: CallOptions = {}): Promise<void> {
    checkOptions("process.resize", options, ["signal"]);
    await this.#post("resize", { json: size, signal: options.signal });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill();
  }

  #setReading(reading: boolean): void {
    this.#reading = reading;
    this.#readerChange.abort();
    this.#readerChange = new AbortController();
  }

  /** Unread output would hold the process up, so it is read here, from a copy of the offsets. */
  async #drain(signal: AbortSignal): Promise<void> {
    for await (const event of followOutput(this.#api, this.#route, this.offsets, signal)) {
      if (event.type === "exit") this.#exit = event.status;
    }
  }

  /** Draining would run ahead of the loop that reads, and that loop may itself be the one waiting here. */
  async #poll(signal: AbortSignal): Promise<void> {
    await sleep(POLL_MS, signal);
    const info = await retrying(() => this.info({ signal }), { limitMs: this.#api.reconnectMs, signal });
    this.#exit ??= info.exit;
  }

  #inOrder(write: () => Promise<void>, signal: AbortSignal | undefined): Promise<void> {
    const done = this.#writes.then(write);
    this.#writes = done.catch(() => {});
    return abortable(done, signal);
  }

  /** Waits for a server that is restarting, but never repeats what may have arrived. */
  async #post(leaf: string, call: Call): Promise<void> {
    const send = () => this.#api.json("POST", `${this.#route}/${leaf}`, call);
    await retrying(send, { limitMs: this.#api.reconnectMs, signal: call.signal, when: wasNeverSent });
  }
}
