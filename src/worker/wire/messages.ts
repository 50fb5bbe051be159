/**
 * One call between a replica and a worker is one HTTP/2 stream, whose path names the method. Both ways it carries
 * messages: a 32-bit length, then a value in V8's own format, which keeps bytes as bytes.
 */
import type { Duplex } from "node:stream";
import { deserialize, serialize } from "node:v8";
import { CorralError, type ErrorCode, messageOf } from "../../contract/errors.ts";
import { MIB } from "../../contract/units.ts";

/** An upload goes this far ahead of its reader. It has credit of its own, so that no answer waits behind it. */
export const UPLOAD_WINDOW_BYTES = MIB;
export const SESSION_OPTIONS = {
  // In MB, for all streams together. Each is bounded by itself.
  maxSessionMemory: 4096,
  settings: { initialWindowSize: MIB },
};
export const SESSION_WINDOW_BYTES = 16 * MIB;
const MAX_MESSAGE_BYTES = 512 * MIB;

export type Fault = Pick<CorralError, "message" | "priceCents" | "retryAfterS"> & { code: ErrorCode | undefined };
export type Outcome = { value: unknown } | { fault: Fault };
export type Argument = { value: unknown } | { special: "signal" | "upload" | "callback" };

export type FromCaller =
  | { type: "call"; args: Argument[] }
  | { type: "chunk"; bytes: Uint8Array }
  | { type: "uploaded"; outcome: Outcome }
  | { type: "answer"; number: number; outcome: Outcome }
  | { type: "abort"; fault: Fault };

export type FromWorker =
  | { type: "item"; value: unknown }
  | { type: "credit"; sizeBytes: number }
  | { type: "callback"; number: number; args: unknown[] }
  | { type: "end"; outcome: Outcome };

export function faultOf(error: unknown): Fault {
  const { code, priceCents, retryAfterS } = error instanceof CorralError ? error : ({} as Partial<CorralError>);
  return { code, message: messageOf(error), priceCents, retryAfterS };
}

export const errorOf = ({ code, message, ...options }: Fault): Error =>
  code ? new CorralError(code, message, options) : new Error(message);

export async function outcomeOf(work: () => unknown): Promise<Outcome> {
  try {
    return { value: await work() };
  } catch (error) {
    return { fault: faultOf(error) };
  }
}

export function resultOf(outcome: Outcome): unknown {
  if ("fault" in outcome) throw errorOf(outcome.fault);
  return outcome.value;
}

export function encode(message: FromCaller | FromWorker): Buffer {
  const body = serialize(message);
  const length = Buffer.allocUnsafe(4);
  length.writeUInt32BE(body.length);
  return Buffer.concat([length, body]);
}

/** Resolves when the stream can take more, or has closed. */
export async function send(stream: Duplex, message: FromCaller | FromWorker): Promise<void> {
  if (!stream.writable || stream.write(encode(message))) return;
  await new Promise<void>((resolve) => {
    const go = () => resolve(void stream.off("drain", go).off("close", go));
    stream.on("drain", go).on("close", go);
  });
}

export async function* decode<Message>(pieces: AsyncIterable<Buffer>): AsyncGenerator<Message> {
  let [held, heldBytes, wantedBytes] = [[] as Buffer[], 0, 4];
  for await (const piece of pieces) {
    held.push(piece);
    heldBytes += piece.length;
    if (heldBytes < wantedBytes) continue;
    let rest = held.length === 1 ? piece : Buffer.concat(held);
    for (;;) {
      wantedBytes = 4 + (rest.length < 4 ? 0 : rest.readUInt32BE());
      if (wantedBytes > MAX_MESSAGE_BYTES) throw new Error(`a message of ${wantedBytes} bytes is too long`);
      if (rest.length < wantedBytes) break;
      yield deserialize(rest.subarray(4, wantedBytes));
      rest = rest.subarray(wantedBytes);
    }
    [held, heldBytes] = [rest.length > 0 ? [rest] : [], rest.length];
  }
}
