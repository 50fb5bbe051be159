/** Bytes that nobody vouches for: hashing, decompressing and reading them as a tar. */
import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { pipeline as connect, Readable, type Transform } from "node:stream";
import { pipeline } from "node:stream/promises";
import zlib from "node:zlib";
import { extract, type Header } from "tar-stream";
import type { Bytes } from "../../contract/computer.ts";
import { badImage, type Spend } from "./failures.ts";

const MAGIC_BYTES = 4;

export const digestOf = (bytes: Uint8Array | string): string =>
  `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** Counts and hashes what passes through. */
export class Tally {
  readonly #hash = createHash("sha256");

  constructor(readonly spend: Spend) {}

  async *of(bytes: Bytes): AsyncGenerator<Uint8Array> {
    for await (const piece of bytes) {
      this.spend(piece.length);
      this.#hash.update(piece);
      yield piece;
    }
  }

  digest(): string {
    return `sha256:${this.#hash.digest("hex")}`;
  }
}

/** Writes a new file, and returns its digest. */
export async function saveBytes(bytes: Bytes, path: string, spend: Spend): Promise<string> {
  const tally = new Tally(spend);
  await pipeline(tally.of(bytes), createWriteStream(path, { flags: "wx" }));
  return tally.digest();
}

function decompressorFor(head: Buffer): Transform | undefined {
  const magic = head.toString("hex", 0, MAGIC_BYTES);
  if (magic.startsWith("1f8b")) return zlib.createGunzip();
  if (magic !== "28b52ffd") return undefined;
  const { createZstdDecompress } = zlib as { createZstdDecompress?: () => Transform };
  if (!createZstdDecompress)
    throw badImage("it is compressed with zstd, which needs the server on Node 22.15 or later");
  return createZstdDecompress();
}

/** By content, since archives and registries mislabel their layers. */
export async function* decompressed(bytes: Bytes): AsyncGenerator<Uint8Array> {
  const source = (async function* () {
    yield* bytes;
  })();
  try {
    let head = Buffer.alloc(0);
    while (head.length < MAGIC_BYTES) {
      const { done, value } = await source.next();
      if (done) break;
      head = Buffer.concat([head, value]);
    }
    const whole = (async function* () {
      yield head;
      yield* source;
    })();
    const decompressor = decompressorFor(head);
    // A failure reaches the reader, since it destroys the last stream too.
    yield* decompressor ? connect(whole, decompressor, () => {}) : whole;
  } finally {
    source.return().catch(() => {});
  }
}

/** Nothing is still being read or written when this settles. */
export async function forEachEntry(tar: Bytes, take: (header: Header, body: Bytes) => Promise<void>): Promise<void> {
  const entries = extract();
  const feeding = pipeline(Readable.from(tar), entries);
  feeding.catch(() => {});
  for await (const entry of entries) {
    // The parser gives a folder no body, and never ends the one that a folder claims to have.
    await take(entry.header, entry.header.type === "directory" ? [] : (entry as Bytes));
    entry.resume();
  }
  await feeding;
}
