/**
 * A disk of the format `folders-1`, for a server that cannot mount a file: `folders` holds `home`, the overlay's `upper`
 * and `work`, and `usage`, in which the keeper notes what they take. The guest made all that is in them, so only
 * programs that follow no link are let in, and only `find` and `du` while the guest runs.
 */
import { execFileSync } from "node:child_process";
import { existsSync, lstatSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { CorralError, messageOf } from "../contract/errors.ts";
import { MIB } from "../contract/units.ts";
import type { Disk } from "./disk.ts";
import { removeTree } from "./space/drafts.ts";
import { bytesOnDisk } from "./space/du.ts";
import { runTool, syncFileSystem } from "./state/tools.ts";

export const FOLDERS_FORMAT = "folders-1";
/** Its name in a backup. */
export const FOLDERS_ARCHIVE = "disk.tar";
const FOLDERS = "folders";
const USAGE_FILE = "usage";
const CONTENTS = ["home", "upper"];
/** The attributes mark the folders that the guest has replaced. */
const TAR_FLAGS = ["--numeric-owner", "--xattrs", "--xattrs-include=user.overlay.*"];
/** What native/keeper/quota.c says when it ends a sandbox. */
const OVERRUN = "cannot keep within its size";

function usageBytes(dir: string): number {
  try {
    return Number(readFileSync(join(dir, FOLDERS, USAGE_FILE), "utf8")) || 0;
  } catch {
    return 0;
  }
}

function copyFailure(cause: unknown): unknown {
  if (!messageOf(cause).includes("File name too long") && messageOf(cause).length < 3000) return cause;
  const message = "The sandbox's files cannot be copied: a path is over 3,500 bytes long. Remove it. Nothing was lost.";
  return new CorralError("save_failed", message, { cause });
}

export const folderDisk: Disk = {
  name: FOLDERS,
  isFileSystem: false,
  overlayOptions: "userxattr",
  create: (dir) => mkdirSync(join(dir, FOLDERS), { mode: 0o700 }),
  usageBytes,
  mountSteps: (_dir, target, { sizeMib }) => [
    ["folder", FOLDERS, target],
    ["quota", target, String(sizeMib * MIB)],
  ],
  async clone(from, to, run = runTool) {
    // Named apart, since `-a` alone lets a failure to copy attributes pass.
    const flags = ["-a", "--preserve=xattr", "--reflink=auto", "-T", "--"];
    await run("cp", [...flags, join(from, FOLDERS), join(to, FOLDERS)]).catch((cause: unknown) =>
      Promise.reject(copyFailure(cause)),
    );
  },
  take: (from, to) => renameSync(join(from, FOLDERS), join(to, FOLDERS)),
  replace: (from, to, keeperPath) => void execFileSync(keeperPath, ["swap", join(from, FOLDERS), join(to, FOLDERS)]),
  async sync(dir) {
    // The keeper's figure may be a moment old, and no later one is coming.
    const folders = join(dir, FOLDERS);
    const bytes = (await bytesOnDisk([folders])).get(folders) ?? 0;
    writeFileSync(join(folders, USAGE_FILE), String(bytes).padStart(20));
    await syncFileSystem(folders);
  },
};

/** Removes a folder of a sandbox's or a snapshot's, whatever disk is in it. */
export async function removeWithDisk(dir: string): Promise<void> {
  if (existsSync(join(dir, FOLDERS))) await removeTree(join(dir, FOLDERS));
  await rm(dir, { recursive: true, force: true });
}

export function findOverrun(bootLog: string): string | undefined {
  return bootLog.includes(OVERRUN) ? "its disk or a volume was over its size and went on growing" : undefined;
}

export async function packFolders(dir: string, archivePath: string): Promise<void> {
  const flags = ["--create", "--format=posix", "--sparse", ...TAR_FLAGS];
  await runTool("tar", [...flags, `--file=${archivePath}`, `--directory=${join(dir, FOLDERS)}`, ...CONTENTS]);
}

/** Into an empty folder, where GNU tar makes the links that could lead out only after all else. */
export async function unpackFolders(archivePath: string, dir: string): Promise<void> {
  const folders = join(dir, FOLDERS);
  mkdirSync(folders, { mode: 0o700 });
  const flags = ["--extract", "--same-owner", "--same-permissions", "--delay-directory-restore", ...TAR_FLAGS];
  await runTool("tar", [...flags, `--file=${archivePath}`, `--directory=${folders}`, ...CONTENTS]);
  // The host mounts these two.
  const wrong = CONTENTS.find((name) => !lstatSync(join(folders, name)).isDirectory());
  if (wrong) throw new Error(`${wrong} is not a folder`);
}
