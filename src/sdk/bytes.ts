import { CorralError, messageOf } from "../contract/errors.ts";

/** Content held in memory. Text is sent as UTF-8. */
export type Content = string | Uint8Array | ArrayBuffer;

/** Content, or a source of it that is read piece by piece. Node's streams are async iterables. */
export type Data = Content | Blob | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array | string>;

/** `"text"` decodes UTF-8, replacing what is not valid. `"bytes"` gives exactly what was written. */
export type Encoding = "text" | "bytes";
export type Decoded<E extends Encoding> = E extends "bytes" ? Uint8Array : string;

const encoder = new TextEncoder();
// A byte-order mark is part of what the program wrote, so it stays.
const newDecoder = () => new TextDecoder("utf-8", { ignoreBOM: true });
const decoder = newDecoder();

export const decodeText = (bytes: Uint8Array): string => decoder.decode(bytes);

/** Decodes one stream piece by piece, holding back a split character until `last`. */
export function streamDecoder<E extends Encoding>(encoding?: E): (bytes: Uint8Array, last?: boolean) => Decoded<E> {
  if (encoding === "bytes") return (bytes) => bytes as Decoded<E>;
  const text = newDecoder();
  return (bytes, last = false) => text.decode(bytes, { stream: !last }) as Decoded<E>;
}

export function checkEncoding(encoding: unknown): void {
  if (encoding === undefined || encoding === "text" || encoding === "bytes") return;
  throw new CorralError("invalid_request", `encoding must be "text" or "bytes", not "${String(encoding)}".`);
}

export function isContent(data: unknown): data is Content {
  return typeof data === "string" || data instanceof Uint8Array || data instanceof ArrayBuffer;
}

export function toBytes(content: Content): Uint8Array {
  if (typeof content === "string") return encoder.encode(content);
  if (content instanceof Uint8Array) return content;
  if (content instanceof ArrayBuffer) return new Uint8Array(content);
  throw new CorralError("invalid_request", "Content must be a string, a Uint8Array or an ArrayBuffer.");
}

export function concatBytes(parts: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

export async function collectBytes(chunks: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
  const parts: Uint8Array[] = [];
  for await (const chunk of chunks) parts.push(chunk);
  return concatBytes(parts);
}

// Buffer is many times faster than atob and btoa, where there is one.
const NativeBuffer = (globalThis as { Buffer?: typeof Buffer }).Buffer;

export function fromBase64(text: string): Uint8Array {
  if (NativeBuffer) return new Uint8Array(NativeBuffer.from(text, "base64"));
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

export function toBase64(bytes: Uint8Array): string {
  if (NativeBuffer) return NativeBuffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

/** Not every runtime's ReadableStream is iterable. */
export async function* fromWebStream(stream: ReadableStream<Uint8Array>): AsyncGenerator<Uint8Array> {
  const reader = stream.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

export function toWebStream(chunks: AsyncIterable<Uint8Array>, onCancel?: () => void): ReadableStream<Uint8Array> {
  const iterator = chunks[Symbol.asyncIterator]();
  return new ReadableStream<Uint8Array>({
    async pull(controller) {
      const next = await iterator.next();
      if (next.done) controller.close();
      else controller.enqueue(next.value);
    },
    cancel() {
      onCancel?.();
      iterator.return?.().catch(() => {});
    },
  });
}

function sourceOf(data: Data): AsyncIterable<Content> | Content[] {
  if (isContent(data)) return [data];
  if (typeof data === "object" && data !== null) {
    if ("getReader" in data) return fromWebStream(data);
    if (Symbol.asyncIterator in data) return data;
    if ("stream" in data) return fromWebStream(data.stream());
  }
  throw new CorralError("invalid_request", "Data must be a string, bytes, a Blob, a stream or an async iterable.");
}

/** The caller's data as bytes. A failure of their source is told apart from one of the connection. */
export function chunksOf(data: Data): AsyncGenerator<Uint8Array> {
  const source = sourceOf(data);
  return (async function* () {
    try {
      for await (const chunk of source) yield toBytes(chunk);
    } catch (cause) {
      if (cause instanceof CorralError) throw cause;
      throw new CorralError("upload_incomplete", `Reading the data to send failed: ${messageOf(cause)}`, { cause });
    }
  })();
}
