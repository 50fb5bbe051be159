/** Whole folders as tar streams. The server reads and writes the format, so the image needs no `tar`. */
import { posix } from "node:path";
import { pipeline } from "node:stream/promises";
import { Header, type HeaderData } from "tar/header";
import { Pax } from "tar/pax";
import tarStream from "tar-stream";
import type { Bytes } from "../../contract/computer.ts";
import { CorralError, messageOf } from "../../contract/errors.ts";
import type { ArchiveSummary } from "../../contract/files.ts";
import { explain } from "./failures.ts";
import type { FileSession, Status } from "./file-session.ts";
import { hasVanished, type Visit, walk } from "./walk.ts";

type Entry = tarStream.Extract extends AsyncIterable<infer Item> ? Item : never;

const BLOCK_BYTES = 512;
const END_MARKER = Buffer.alloc(2 * BLOCK_BYTES);

function encodeHeader(status: Status, fields: HeaderData): Buffer {
  // Past the year 2242 a header's time is binary, and then a fraction of a second cannot be written.
  const mtime = new Date(new Date(status.modified_at).setUTCMilliseconds(0));
  const data = { mode: status.mode, uid: status.uid, gid: status.gid, mtime, size: 0 };
  const block = Buffer.alloc(BLOCK_BYTES);
  const needsPax = new Header({ ...data, ...fields }).encode(block);
  return needsPax ? Buffer.concat([new Pax({ ...data, ...fields }).encode(), block]) : block;
}

/** A file that grows meanwhile is cut at the size in its header. One that shrinks cannot be mended. */
async function* packFile(session: FileSession, { relative, path }: Visit): AsyncGenerator<Buffer> {
  let sizeBytes: number | undefined;
  let sentBytes = 0;
  for await (const piece of session.read(path)) {
    if (!Buffer.isBuffer(piece) && sizeBytes === undefined) {
      sizeBytes = piece.size_bytes;
      yield encodeHeader(piece, { path: relative, type: "File", size: sizeBytes });
    } else if (Buffer.isBuffer(piece) && sentBytes < (sizeBytes ?? 0)) {
      const kept = piece.subarray(0, (sizeBytes ?? 0) - sentBytes);
      sentBytes += kept.length;
      yield kept;
    }
  }
  if (sentBytes !== sizeBytes) throw new CorralError("file_error", `${relative} shrank as it was read. Try again.`);
  if (sentBytes % BLOCK_BYTES) yield Buffer.alloc(BLOCK_BYTES - (sentBytes % BLOCK_BYTES));
}

/** Sockets, pipes and devices are left out: they have no content to carry. */
export async function* packFolder(session: FileSession, root: string): AsyncGenerator<Buffer> {
  for await (const visit of walk(session, root, Number.POSITIVE_INFINITY)) {
    const { relative: path, status } = visit;
    if (status.type === "directory") yield encodeHeader(status, { path: `${path}/`, type: "Directory" });
    if (status.type === "symlink") {
      yield encodeHeader(status, { path, type: "SymbolicLink", linkpath: status.link_target ?? "" });
    }
    try {
      if (status.type === "file") yield* packFile(session, visit);
    } catch (error) {
      if (!hasVanished(error)) throw explain(error, { doing: `read ${JSON.stringify(path)}` });
    }
  }
  yield END_MARKER;
}

function badArchive(because: string): CorralError {
  return new CorralError("invalid_request", `The archive cannot be unpacked: ${because}. Send a plain, whole tar.`);
}

function inside(root: string, name: string): string {
  if (name.startsWith("/") || name.split("/").includes("..")) {
    throw badArchive(`its entry ${JSON.stringify(name)} points outside the folder`);
  }
  return `${root}/${posix.normalize(name)}`;
}

/** The parser is content with a stream that stops between two entries, which would pass for success. */
async function* requireEndMarker(bytes: Bytes): AsyncGenerator<Uint8Array> {
  let tail = Buffer.alloc(0);
  for await (const piece of bytes) {
    tail = Buffer.concat([tail, piece.subarray(-END_MARKER.length)]).subarray(-END_MARKER.length);
    yield piece;
  }
  if (!tail.equals(END_MARKER)) throw badArchive("it ends too early");
}

async function unpackEntry(session: FileSession, root: string, entry: Entry): Promise<void> {
  const { name, type, mode, mtime, linkname } = entry.header;
  const path = inside(root, name);
  const permissions = mode === undefined ? undefined : mode & 0o777;
  if (type === "file" || type === "contiguous-file") {
    await session.write(path, entry as AsyncIterable<Buffer>, {
      mode: permissions,
      modifiedMs: Math.max(mtime?.getTime() || 0, 0),
    });
    return;
  }
  if (type === "directory") await session.mkdir(path, posix.normalize(name) === "./" ? undefined : permissions);
  else if (type === "symlink") await session.link(path, linkname ?? "", true);
  else if (type === "link") {
    // Tar stores a file that it was given twice as a link to itself, and the init would delete it to make room.
    const target = inside(root, linkname ?? "");
    if (target !== path) await session.link(path, target, false);
  } else throw badArchive(`its entry ${JSON.stringify(name)} is not a file, folder or link`);
  entry.resume();
}

export async function unpackFolder(session: FileSession, root: string, bytes: Bytes): Promise<ArchiveSummary> {
  await session.mkdir(root);
  const summary = { entries: 0, size_bytes: 0 };
  const entries = tarStream.extract();
  const parsed = pipeline(requireEndMarker(bytes), entries);
  parsed.catch(() => {});
  try {
    for await (const entry of entries) {
      await unpackEntry(session, root, entry).catch((error: unknown) => {
        throw explain(error, { doing: `write ${JSON.stringify(entry.header.name)}` });
      });
      summary.entries++;
      summary.size_bytes += entry.header.size ?? 0;
    }
    await parsed;
  } catch (error) {
    throw error instanceof CorralError ? error : badArchive(messageOf(error).replace(/[.?]$/, ""));
  }
  return summary;
}
