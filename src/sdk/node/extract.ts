/** Unpacks an archive that a hostile guest made. Nothing may be written outside the folder or through a link. */
import { link, lstat, mkdir, rm, symlink } from "node:fs/promises";
import { join, parse } from "node:path";
import type { ReadEntry, Unpack } from "tar";
import { CorralError } from "../../contract/errors.ts";
import { LIMITS } from "../../contract/limits.ts";
import type { TransferSummary } from "../files.ts";

const PLAIN_TYPES = new Set(["File", "OldFile", "ContiguousFile", "Directory", "Link"]);

const SEPARATOR = process.platform === "win32" ? /[/\\]/ : "/";

const partsOf = (path: string) => path.split(SEPARATOR).filter((part) => part !== "" && part !== ".");
const isRooted = (path: string) => parse(path).root !== "";
// Like the tar package, this takes a backslash for a separator on every system.
const leaves = (path: string) => isRooted(path) || path.split(/[/\\]/).includes("..");

/** `..` is allowed only at the start: after a name that is itself a link, it could lead anywhere. */
export function linkLeaves(path: string, target: string): boolean {
  const parts = partsOf(target);
  const climbs = parts.lastIndexOf("..") + 1;
  const depth = partsOf(path).length - 1;
  return isRooted(target) || climbs > depth || parts.slice(0, climbs).some((part) => part !== "..");
}

function refusal({ type, path, linkpath = "" }: ReadEntry): string | undefined {
  if (path.length > LIMITS.pathBytes || linkpath.length > LIMITS.pathBytes) return "its name is too long";
  if (leaves(path)) return "its name leads out of the folder";
  if (type === "SymbolicLink") return linkLeaves(path, linkpath) ? "it is a link out of the folder" : undefined;
  if (type === "Link" && leaves(linkpath)) return "it is a link out of the folder";
  return PLAIN_TYPES.has(type) ? undefined : "it is not a file, a folder or a link";
}

interface Link {
  path: string;
  target: string;
  isHard: boolean;
}

/** Why a hard link cannot be made to it, if it cannot. */
async function sourceRefusal(folder: string, target: string): Promise<string | undefined> {
  const parts = partsOf(target);
  for (let depth = 1; depth <= parts.length; depth++) {
    const stats = await lstat(join(folder, ...parts.slice(0, depth))).catch(() => undefined);
    if (stats?.isSymbolicLink()) return "it would be written through a link";
    if (depth === parts.length && stats?.isFile()) return undefined;
    if (!stats?.isDirectory()) break;
  }
  return "it is a link to no file";
}

/** Returns why not, if it cannot be made safely. */
async function makeLink(folder: string, { path, target, isHard }: Link): Promise<string | undefined> {
  const parts = partsOf(path);
  const source = join(folder, ...partsOf(target));
  const refused =
    isHard && (source === join(folder, ...parts) ? "it is a link to itself" : await sourceRefusal(folder, target));
  if (refused) return refused;
  let at = folder;
  for (const [index, part] of parts.entries()) {
    at = join(at, part);
    const stats = await lstat(at).catch(() => undefined);
    if (index === parts.length - 1) {
      if (stats?.isDirectory()) break;
      await rm(at, { force: true });
      return (isHard ? link(source, at) : symlink(target, at)).then(
        () => undefined,
        (error: NodeJS.ErrnoException) => {
          if (error.code === "EPERM") return "this machine does not allow links here";
          throw error;
        },
      );
    }
    if (!stats) await mkdir(at);
    else if (!stats.isDirectory()) return "it would be written through a link";
  }
  return "a folder has its name";
}

async function feed(archive: AsyncIterable<Uint8Array>, unpack: Unpack, failed: () => unknown): Promise<void> {
  const { Header } = await import("tar");
  let wake = () => {};
  let sawEnd = false;
  let settled = false;
  const finished = new Promise<void>((resolve) => {
    const settle = () => {
      settled = true;
      wake();
      resolve();
    };
    unpack.once("finish", settle).once("abort", settle).on("error", settle);
  });
  unpack.on("drain", () => wake()).once("eof", () => (sawEnd = true));
  // Led by an entry of ours, the archive is never taken for a compressed one, nor refused for being empty.
  const lead = Buffer.alloc(512);
  new Header({ type: "Directory", path: "./", size: 0 }).encode(lead);
  unpack.write(lead);
  try {
    for await (const chunk of archive) {
      // The parser would keep in memory whatever follows the archive's end.
      if (sawEnd || settled || failed()) break;
      await new Promise<void>((resolve) => {
        wake = resolve;
        if (unpack.write(Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length)) || sawEnd) resolve();
      });
    }
  } finally {
    unpack.end();
    await finished;
  }
  if (!sawEnd && !failed()) throw damaged("it stops before its end");
}

const damaged = (reason: string) =>
  new CorralError("file_error", `The folder's archive is damaged: ${reason}. Download it again.`);

export async function extract(archive: AsyncIterable<Uint8Array>, folder: string): Promise<TransferSummary> {
  const tar = await import("tar");
  await mkdir(folder, { recursive: true });
  const summary: TransferSummary = { entries: 0, sizeBytes: 0, skipped: [] };
  const links: Link[] = [];
  let failure: unknown;

  const filter = (path: string, entry: unknown): boolean => {
    if (!(entry instanceof tar.ReadEntry) || failure || partsOf(path).length === 0) return false;
    if (links.length + summary.skipped.length >= LIMITS.listEntries) {
      failure = damaged(`it has more than ${LIMITS.listEntries} links and special files`);
      return false;
    }
    const reason = refusal(entry);
    if (reason) summary.skipped.push({ path: path.slice(0, LIMITS.pathBytes), reason });
    // Links are made last, so that no entry can be written through one. Hard ones are too, since the tar package
    // waits for ever on one that leads below its own name.
    else if (entry.type === "SymbolicLink" || entry.type === "Link") {
      links.push({ path, target: entry.linkpath ?? "", isHard: entry.type === "Link" });
    } else {
      // Without the dot, the tar package would take the start of a name like `a:b` for a drive, and drop it.
      entry.path = `./${path}`;
      entry.mode = (entry.mode ?? 0o666) & 0o777;
      summary.entries += 1;
      summary.sizeBytes += entry.size;
      return true;
    }
    return false;
  };

  const unpack = new tar.Unpack({ cwd: folder, filter, preserveOwner: false });
  unpack.on("error", (error) => (failure ??= error.code?.startsWith("TAR_") ? damaged(error.message) : error));
  unpack.on("warn", (_code: string, message: string, data: { entry?: ReadEntry; code?: string }) => {
    if (data.code === "TAR_SYMLINK_ERROR" && data.entry) {
      summary.entries -= 1;
      summary.sizeBytes -= data.entry.size;
      summary.skipped.push({ path: data.entry.path.slice("./".length), reason: "it would be written through a link" });
    } else failure ??= data.code?.startsWith("TAR_") ? damaged(message) : Object.assign(new Error(message), data);
  });
  await feed(archive, unpack, () => failure);
  if (failure) throw failure;

  for (const each of links) {
    const reason = await makeLink(folder, each);
    if (reason) summary.skipped.push({ path: each.path, reason });
    else summary.entries += 1;
  }
  return summary;
}
