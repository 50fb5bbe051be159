/**
 * What the bucket holds, format 1. A thing's bytes are gzipped pieces, `data/UPLOAD/N`, and its label is `labels/KEY`.
 * The label is written last and names one upload, so a thing appears whole even if two nodes send it at once.
 */
import { subtle } from "node:crypto";
import { promisify } from "node:util";
import zlib from "node:zlib";
import pLimit from "p-limit";
import { z } from "zod";
import type { Bytes } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import { MIB } from "../../contract/units.ts";
import type { Bucket } from "./bucket.ts";

export const LABELS = "labels/";
export const DATA = "data/";
const PIECE_BYTES = 8 * MIB;
/** For each transfer. With the limit on transfers of pieces, this bounds the memory that they take. */
const PIECES_AHEAD = 2;
const REQUESTS_AT_ONCE = 16;
const [SAMPLES, SAMPLE_BYTES] = [32, 2048];

const [gzip, gunzip] = [promisify(zlib.gzip), promisify(zlib.gunzip)];

const StoredLabel = z.object({
  format: z.literal(1),
  upload: z.string().regex(/^\w+$/),
  /** The SHA-256 of each, as it is stored. */
  pieces: z.array(z.string()),
  unpackedBytes: z.number(),
  /** What it counts for. */
  sizeBytes: z.number(),
  needs: z.array(z.string()),
  /** The key of what each path in its records led to, on the machine that wrote it. */
  paths: z.record(z.string(), z.string()),
});
export type StoredLabel = z.infer<typeof StoredLabel>;
export type Upload = Pick<StoredLabel, "upload" | "pieces" | "unpackedBytes">;

const sha256 = async (bytes: Buffer) => Buffer.from(await subtle.digest("SHA-256", bytes)).toString("hex");
const nameOfPiece = (upload: string, index: number) => `${DATA}${upload}/${index}`;

const damaged = (key: string, how: string) =>
  new CorralError("sandbox_unavailable", `${key} in the bucket is damaged: ${how}. The operator must restore it.`);

/** Bytes that do not shrink are the slowest to compress, so a sample from all over the piece is tried first. */
async function compress(piece: Buffer): Promise<Buffer> {
  const starts = Array.from({ length: SAMPLES }, (_, index) => Math.floor((index * piece.length) / SAMPLES));
  const sample = Buffer.concat(starts.map((start) => piece.subarray(start, start + SAMPLE_BYTES)));
  const shrinks = (await gzip(sample, { level: 1 })).length < 0.9 * sample.length;
  return gzip(piece, { level: shrinks ? 1 : 0, chunkSize: MIB });
}

async function* inPieces(bytes: Bytes): AsyncGenerator<Buffer> {
  let [waiting, waitingBytes] = [[] as Uint8Array[], 0];
  for await (const chunk of bytes) {
    waiting.push(chunk);
    waitingBytes += chunk.length;
    if (waitingBytes < PIECE_BYTES) continue;
    const piece = Buffer.concat(waiting);
    [waiting, waitingBytes] = [[], 0];
    yield piece;
  }
  if (waitingBytes > 0) yield Buffer.concat(waiting);
}

/** In order, working on a few ahead. Nothing is under way once it has ended. */
async function* mapAhead<Item, Result>(
  items: AsyncIterable<Item> | Iterable<Item>,
  work: (item: Item, index: number) => Promise<Result>,
): AsyncGenerator<Result> {
  const underWay: Promise<Result>[] = [];
  let index = 0;
  try {
    for await (const item of items) {
      const result = work(item, index++);
      result.catch(() => {});
      if (underWay.push(result) > PIECES_AHEAD) yield await (underWay.shift() as Promise<Result>);
    }
    for (let next = underWay.shift(); next; next = underWay.shift()) yield await next;
  } finally {
    await Promise.allSettled(underWay);
  }
}

export class Depot {
  /** For many small requests. */
  readonly inTurn = pLimit(REQUESTS_AT_ONCE);
  /** Leaves the others of Node's four threads to the file system. */
  readonly #compressing = pLimit(2);

  constructor(readonly bucket: Bucket) {}

  /** Nothing refers to it until it is labelled. What a failure leaves is collected later. */
  async upload(bytes: Bytes): Promise<Upload> {
    const sent: Upload = { upload: newId(""), pieces: [], unpackedBytes: 0 };
    const send = async (piece: Buffer, index: number) => {
      sent.unpackedBytes += piece.length;
      const packed = await this.#compressing(() => compress(piece));
      await this.bucket.put(nameOfPiece(sent.upload, index), packed);
      return sha256(packed);
    };
    for await (const digest of mapAhead(inPieces(bytes), send)) sent.pieces.push(digest);
    return sent;
  }

  /** Each piece is checked before any of it is given out. */
  download(key: string, { upload, pieces }: Upload): AsyncGenerator<Buffer> {
    return mapAhead(pieces, async (digest, index) => {
      const packed = await this.bucket.get(nameOfPiece(upload, index));
      if (!packed) throw damaged(key, "a piece is missing");
      if ((await sha256(packed)) !== digest) throw damaged(key, "a piece does not match its checksum");
      return this.#compressing(() => gunzip(packed, { chunkSize: MIB }));
    });
  }

  /** Writing it again makes it young, which keeps it from being collected. */
  putLabel(key: string, label: Omit<StoredLabel, "format">): Promise<void> {
    return this.bucket.put(LABELS + key, Buffer.from(JSON.stringify({ format: 1, ...label })));
  }

  async label(key: string): Promise<StoredLabel | undefined> {
    const content = await this.bucket.get(LABELS + key);
    try {
      return content && StoredLabel.parse(JSON.parse(content.toString()));
    } catch {
      throw damaged(key, "its label cannot be read, or is a later Corral's");
    }
  }

  async list(keyPrefix = ""): Promise<{ key: string; etag: string; modifiedAtMs: number }[]> {
    const listed = await this.bucket.list(LABELS + keyPrefix);
    return listed.map(({ name, ...rest }) => ({ key: name.slice(LABELS.length), ...rest }));
  }

  async remove(key: string): Promise<void> {
    const label = await this.label(key).catch(() => undefined);
    await this.bucket.remove(LABELS + key);
    if (!label) return;
    await this.inTurn.map(label.pieces, (_, index) => this.bucket.remove(nameOfPiece(label.upload, index)));
  }
}
