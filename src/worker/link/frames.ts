/** The link's wire format. guest/init/wire.h is its other half. */
import { CorralError } from "../../contract/errors.ts";
import { KIB } from "../../contract/units.ts";

export const PROTOCOL_VERSION = 1;
export const HEADER_BYTES = 9;
export const CHUNK_BYTES = 128 * KIB;
const MAX_GUEST_PAYLOAD_BYTES = 256 * KIB;

export const Op = {
  hello: 1,
  ok: 2,
  fail: 3,
  item: 4,
  data: 5,
  exit: 6,
  spawn: 16,
  attach: 17,
  credit: 18,
  detach: 19,
  stdin: 20,
  signal: 21,
  resize: 22,
  processes: 23,
  release: 24,
  dial: 25,
  census: 26,
  killLargest: 27,
  connect: 28,
  note: 40,
  stat: 48,
  list: 49,
  read: 50,
  write: 51,
  commit: 52,
  mkdir: 53,
  move: 54,
  remove: 55,
  link: 56,
  watch: 57,
  readFrom: 58,
} as const;
export type Op = (typeof Op)[keyof typeof Op];

export function violation(what: string): CorralError {
  return new CorralError("sandbox_unavailable", `The sandbox's init sent ${what}. Close it and create another.`);
}

/** A payload being written. */
export class Fields {
  readonly #parts: Uint8Array[] = [];

  u32(value: number | boolean): this {
    const bytes = Buffer.allocUnsafe(4);
    bytes.writeUInt32LE(Number(value));
    return this.raw(bytes);
  }

  u64(value: number): this {
    return this.u32(value % 2 ** 32).u32(Math.floor(value / 2 ** 32));
  }

  /** Bytes are taken as well as text, because a guest's file names need not be UTF-8. */
  string(text: string | Buffer): this {
    const bytes = typeof text === "string" ? Buffer.from(text) : text;
    return this.u32(bytes.length).raw(bytes).raw(NUL);
  }

  strings(list: readonly string[]): this {
    this.u32(list.length);
    for (const text of list) this.string(text);
    return this;
  }

  raw(bytes: Uint8Array): this {
    this.#parts.push(bytes);
    return this;
  }

  toFrame(op: number, ref = 0): Buffer {
    const frame = Buffer.concat([EMPTY_HEADER, ...this.#parts]);
    frame.writeUInt32LE(frame.length - HEADER_BYTES);
    frame.writeUInt8(op, 4);
    frame.writeUInt32LE(ref, 5);
    return frame;
  }
}

const NUL = Buffer.alloc(1);
const EMPTY_HEADER = Buffer.alloc(HEADER_BYTES);

/** A frame from the guest, read field by field. Nothing in it is trusted. */
export class Frame {
  #at = 0;

  constructor(
    readonly op: number,
    readonly ref: number,
    readonly payload: Buffer,
  ) {}

  #take(length: number): Buffer {
    if (length > this.payload.length - this.#at) throw violation("a frame that is too short");
    this.#at += length;
    return this.payload.subarray(this.#at - length, this.#at);
  }

  u32(): number {
    return this.#take(4).readUInt32LE();
  }

  /** Saturates where a number stops being exact. */
  u64(): number {
    return Math.min(this.u32() + this.u32() * 2 ** 32, Number.MAX_SAFE_INTEGER);
  }

  /** A copy, so that keeping a name does not keep all that arrived with it. */
  bytes(maxBytes: number): Buffer {
    const length = this.u32();
    if (length > maxBytes) throw violation("a text that is too long");
    return Buffer.from(this.#take(length + 1).subarray(0, length));
  }

  string(maxBytes: number): string {
    return this.bytes(maxBytes).toString();
  }

  /** Milliseconds since 1970, clamped to what a four-digit year can show. */
  timestamp(): string {
    return new Date(Math.min(this.u64(), Date.UTC(9999, 11, 31))).toISOString();
  }

  /** A copy that can be kept, for the same reason. */
  detached(): Frame {
    return new Frame(this.op, this.ref, Buffer.from(this.payload));
  }

  rest(): Buffer {
    return this.#take(this.payload.length - this.#at);
  }
}

/** Cuts a byte stream into frames, holding at most one unfinished frame. */
export class FrameSplitter {
  #chunks: Buffer[] = [];
  #heldBytes = 0;
  #neededBytes = HEADER_BYTES;

  push(chunk: Buffer): Frame[] {
    this.#chunks.push(chunk);
    this.#heldBytes += chunk.length;
    if (this.#heldBytes < this.#neededBytes) return [];

    let bytes = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    const frames: Frame[] = [];
    for (;;) {
      this.#neededBytes = HEADER_BYTES + (bytes.length < HEADER_BYTES ? 0 : bytes.readUInt32LE());
      if (this.#neededBytes > HEADER_BYTES + MAX_GUEST_PAYLOAD_BYTES) throw violation("a frame that is too large");
      if (bytes.length < this.#neededBytes) break;
      frames.push(
        new Frame(bytes.readUInt8(4), bytes.readUInt32LE(5), bytes.subarray(HEADER_BYTES, this.#neededBytes)),
      );
      bytes = bytes.subarray(this.#neededBytes);
    }
    this.#chunks = bytes.length > 0 ? [bytes] : [];
    this.#heldBytes = bytes.length;
    return frames;
  }
}

/** Which part of a request failed, and the guest's errno. */
export class GuestFailure extends Error {
  readonly step: "other" | "user" | "cwd" | "process";
  readonly errno: number;

  constructor(frame: Frame) {
    super("the guest refused a request");
    this.step = (["other", "user", "cwd", "process"] as const)[frame.u32()] ?? "other";
    this.errno = frame.u32();
  }
}
