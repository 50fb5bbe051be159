/** Reads and replaces files that belong to other programs, and that may hold secrets. */
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { MIB } from "../../contract/units.ts";
import { Unusable } from "./syntax.ts";

/** Claude Code keeps its history in the same file, which can grow to tens of MiB. */
const MAX_FILE_BYTES = 128 * MIB;
const PRIVATE_MODE = 0o600;

export interface Snapshot {
  /** With every link followed, so that a link into a dotfiles repository stays a link. */
  path: string;
  /** Empty for a missing file, which has no `stats`. */
  bytes: Buffer;
  stats: fs.Stats | undefined;
}

/** Like `realpath`, but for a file or a link's target that may not exist yet. */
function followLinks(path: string): string {
  try {
    return fs.realpathSync(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT" || dirname(path) === path) throw error;
  }
  const folder = followLinks(dirname(path));
  const place = join(folder, basename(path));
  const isLink = fs.lstatSync(place, { throwIfNoEntry: false })?.isSymbolicLink();
  return isLink ? followLinks(resolve(folder, fs.readlinkSync(place))) : place;
}

/** The folders above a path, nearest first. */
function foldersAbove(path: string): string[] {
  const folder = dirname(path);
  return folder === path ? [] : [folder, ...foldersAbove(folder)];
}

const nearestFolder = (path: string) => foldersAbove(path).find(fs.existsSync) ?? dirname(path);

export const missingFolders = (path: string): string[] => foldersAbove(path).filter((folder) => !fs.existsSync(folder));

export const repositoryOf = (path: string): string | undefined =>
  foldersAbove(path).find((folder) => fs.existsSync(join(folder, ".git")));

export function snapshot(givenPath: string): Snapshot {
  const path = followLinks(givenPath);
  const stats = fs.statSync(path, { throwIfNoEntry: false });
  if (!stats) return { path, bytes: Buffer.alloc(0), stats };
  if (!stats.isFile()) throw new Unusable("it is not a regular file");
  if (stats.size > MAX_FILE_BYTES) throw new Unusable(`it is larger than ${MAX_FILE_BYTES / MIB} MiB`);
  return { path, bytes: fs.readFileSync(path), stats };
}

/** A rename would get past a read-only file, but someone meant it to stay as it is. */
export function requireWritable({ path, stats }: Snapshot): void {
  if (stats && (stats.mode & 0o200) === 0) throw new Unusable("it is read-only");
  if (stats) fs.accessSync(path, fs.constants.W_OK);
  fs.accessSync(nearestFolder(path), fs.constants.W_OK);
}

/** A running client saves its file whenever it likes. */
function requireUnchanged(seen: Snapshot): void {
  if (!snapshot(seen.path).bytes.equals(seen.bytes)) throw new Unusable("another program has just changed it");
}

/** Atomic. Under root, what is written goes to whoever had the file, or else the folder. */
export function replaceFile(seen: Snapshot, bytes: Buffer, mode = PRIVATE_MODE): void {
  const { uid, gid } = seen.stats ?? fs.statSync(nearestFolder(seen.path));
  const handOver = (path: string) => process.geteuid?.() === 0 && fs.lchownSync(path, uid, gid);
  for (const folder of missingFolders(seen.path).reverse()) {
    fs.mkdirSync(folder, { mode: 0o700, recursive: true });
    handOver(folder);
  }
  const draft = join(dirname(seen.path), `.corral-${randomUUID()}.tmp`);
  const fd = fs.openSync(draft, "wx", PRIVATE_MODE);
  try {
    try {
      fs.writeFileSync(fd, bytes);
      fs.fchmodSync(fd, mode);
      fs.fsyncSync(fd);
    } finally {
      fs.closeSync(fd);
    }
    handOver(draft);
    requireUnchanged(seen);
    fs.renameSync(draft, seen.path);
  } finally {
    fs.rmSync(draft, { force: true });
  }
}

/** Also removes the nearest `folders` above it, as far as they are empty. */
export function removeFile(seen: Snapshot, folders: number): void {
  requireUnchanged(seen);
  fs.rmSync(seen.path);
  try {
    for (const folder of foldersAbove(seen.path).slice(0, folders)) fs.rmdirSync(folder);
  } catch {
    // The client has put files of its own there since.
  }
}
