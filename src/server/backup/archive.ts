/** Writes and reads the parts of a backup, each through GNU tar. */
import type { Bytes } from "../../contract/computer.ts";
import { damaged, PIECE_BYTES } from "../../worker/backup/format.ts";
import { ArchiveReader } from "../../worker/backup/read-archive.ts";
import { startPacking, startUnpacking, type Tar } from "../../worker/backup/tar.ts";
import { type Entry, packEntries } from "../../worker/backup/write-archive.ts";
import { HOME_PART, MANIFEST_ENTRY, type Manifest, parseManifest, partOfAsset } from "./format.ts";

/** So that a part's pieces sort in order. */
const OFFSET_DIGITS = 15;

export interface Part {
  name: string;
  dir: string;
  members: string[];
}

async function* piecesOf({ name, dir, members }: Part): AsyncGenerator<Entry> {
  await using tar = startPacking(dir, members);
  let [waiting, waitingBytes, offset] = [[] as Buffer[], 0, 0];
  const cut = (): Entry => {
    const all = Buffer.concat(waiting);
    const [piece, at] = [all.subarray(0, PIECE_BYTES), String(offset).padStart(OFFSET_DIGITS, "0")];
    [waiting, waitingBytes, offset] = [[all.subarray(piece.length)], all.length - piece.length, offset + piece.length];
    return [`${name}/${at}`, piece];
  };
  for await (const bytes of tar.child.stdout as AsyncIterable<Buffer>) {
    waiting.push(bytes);
    waitingBytes += bytes.length;
    while (waitingBytes >= PIECE_BYTES) yield cut();
  }
  await tar.done;
  if (waitingBytes > 0) yield cut();
}

export function writeBackup(manifest: Manifest, parts: Part[]): AsyncIterable<Buffer> {
  async function* entries(): AsyncGenerator<Entry> {
    yield [MANIFEST_ENTRY, Buffer.from(JSON.stringify(manifest))];
    for (const part of parts) yield* piecesOf(part);
  }
  return packEntries(entries());
}

/** Reads it to its end, and unpacks each part that `folders` has a folder for. Throws unless all of it is sound. */
export async function readBackup(backup: Bytes, folders = new Map<string, string>()): Promise<Manifest> {
  const reader = new ArchiveReader(backup);
  let tar: Tar | undefined;
  const endPart = async () => {
    tar?.child.stdin.end();
    await tar?.done;
  };
  try {
    const entries = reader.entries();
    const [firstName, firstContent] = (await entries.next()).value ?? [];
    const manifest = parseManifest(firstName, firstContent);
    const toCome = [
      HOME_PART,
      ...manifest.assets.flatMap(({ name, is_included }) => (is_included ? partOfAsset(name) : [])),
    ];
    let [part, offset] = ["", 0];
    for await (const [name, piece] of entries) {
      const [partName, digits] = name.split("/");
      if (partName !== part) {
        await endPart();
        [part, offset] = [toCome.shift() ?? "", 0];
        const dir = folders.get(part);
        tar = dir === undefined ? undefined : startUnpacking(dir);
      }
      if (partName !== part || Number(digits) !== offset) throw damaged("a piece is out of place");
      offset += piece.length;
      // A tar that has failed says why at the part's end.
      if (tar) await new Promise((written) => tar?.child.stdin.write(piece, written));
    }
    await endPart();
    if (toCome.length > 0) throw damaged(`it lacks ${toCome[0]}`);
    return manifest;
  } finally {
    reader.close();
    await tar?.[Symbol.asyncDispose]();
  }
}
