import type { Offsets, Output } from "../../contract/computer.ts";
import { KIB } from "../../contract/units.ts";
import { Fields, type Frame, HEADER_BYTES, Op, violation } from "../link/frames.ts";
import { abandoned, type Link } from "../link/link.ts";
import { type Ending, readEnding } from "./exit-status.ts";

/** How much the guest may send that the caller has not yet taken. */
const WINDOW_BYTES = 512 * KIB;
const STREAMS = ["stdout", "stderr"] as const;

export interface Reading {
  processId: number;
  from: Offsets;
  /** Bytes past this offset are not wanted, and do not hold the command up. */
  stopAt?: number;
  memoryMib: number;
}

/** One subscription to a command's output. It resumes by offset when the init has had to dial again. */
export class OutputReader {
  readonly #link: Link;
  readonly #reading: Reading;
  readonly #ref: number;
  readonly #next: Offsets;
  readonly #queue: { output: Output; frameBytes: number }[] = [];
  #creditBytes = WINDOW_BYTES;
  #owedBytes = 0;
  #failure: Error | undefined;
  #wake = () => {};
  ending: Ending | undefined;

  constructor(link: Link, reading: Reading) {
    this.#link = link;
    this.#reading = reading;
    this.#next = { ...reading.from };
    this.#ref = link.open({
      op: Op.attach,
      fields: () => this.#request(),
      onFrame: (frame) => {
        if (frame.op === Op.exit) this.#onExit(frame);
        else this.#onData(frame);
        this.#wake();
      },
      onFailure: (error) => this.fail(error),
    });
  }

  fail(error: Error): void {
    this.#failure ??= error;
    this.#wake();
  }

  async *read(signal: AbortSignal): AsyncGenerator<Output> {
    const onAbort = () => this.fail(abandoned());
    signal.addEventListener("abort", onAbort);
    try {
      for (;;) {
        if (signal.aborted) throw abandoned();
        const queued = this.#queue.shift();
        if (queued) {
          yield queued.output;
          this.#repay(queued.frameBytes);
        } else if (this.ending) {
          yield { type: "exit", status: this.ending.status };
          return;
        } else if (this.#failure) {
          throw this.#failure;
        } else {
          await new Promise<void>((resolve) => (this.#wake = resolve));
        }
      }
    } finally {
      signal.removeEventListener("abort", onAbort);
    }
  }

  [Symbol.dispose](): void {
    this.#link.forget(this.#ref);
    if (!this.ending) this.#link.post(Op.detach, new Fields(), this.#ref);
  }

  #request(): Fields {
    const fields = new Fields().u64(this.#reading.processId).u32(Math.max(this.#creditBytes, 0));
    for (const stream of STREAMS) fields.u64(this.#next[stream]).u64(this.#reading.stopAt ?? Number.MAX_SAFE_INTEGER);
    // An overdraft is forgiven here, and taken back from the next repayment.
    this.#owedBytes += Math.min(this.#creditBytes, 0);
    this.#creditBytes = Math.max(this.#creditBytes, 0);
    return fields;
  }

  #onData(frame: Frame): void {
    const stream = frame.op === Op.data ? STREAMS[frame.u32()] : undefined;
    const offset = frame.u64();
    const bytes = frame.rest();
    if (!stream || offset < this.#next[stream] || bytes.length === 0) throw violation("output out of order");
    if (this.#creditBytes <= 0) throw violation("more output than it was asked for");
    const frameBytes = HEADER_BYTES + frame.payload.length;
    this.#creditBytes -= frameBytes;
    if (offset > this.#next[stream]) {
      const gap = { stream, offset: this.#next[stream], sizeBytes: offset - this.#next[stream] };
      this.#queue.push({ output: { type: "gap", ...gap }, frameBytes: 0 });
    }
    this.#next[stream] = offset + bytes.length;
    this.#queue.push({ output: { type: "data", stream, offset, bytes: Buffer.from(bytes) }, frameBytes });
  }

  #onExit(frame: Frame): void {
    this.ending = readEnding(frame, this.#reading.memoryMib);
    this.#link.forget(this.#ref);
  }

  #repay(frameBytes: number): void {
    this.#owedBytes += frameBytes;
    if (this.#owedBytes < WINDOW_BYTES / 4 || this.ending) return;
    this.#link.post(Op.credit, new Fields().u32(this.#owedBytes), this.#ref);
    this.#creditBytes += this.#owedBytes;
    this.#owedBytes = 0;
  }
}
