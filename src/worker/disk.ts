/**
 * A sandbox's disk, format `ext4-loop-1`: one sparse ext4 file, holding `home` and the overlay's `upper` and `work`.
 * Only the host's kernel ever writes the file system; the guest reaches it through gVisor's file server.
 */
import { statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MIB } from "../contract/units.ts";
import type { Step } from "./keeper.ts";

export const DISK_FORMAT = "ext4-loop-1";
export const DISK_FILE = "disk.img";
export const ROOT_MOUNT = "root";
export const DISK_MOUNT = "disk";
export const HOME_MOUNT = "disk/home";

export function createDiskFile(dir: string, sizeMib: number): void {
  writeFileSync(join(dir, DISK_FILE), "", { mode: 0o600 });
  truncateSync(join(dir, DISK_FILE), sizeMib * MIB);
}

/** What the disk takes on the host. */
export function diskUsageBytes(dir: string): number {
  return (statSync(join(dir, DISK_FILE), { throwIfNoEntry: false })?.blocks ?? 0) * 512;
}

export function formatCommand(): string[] {
  // A new file reads as zeroes, so nothing that ext4 would zero or back up needs writing.
  const extended = "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0";
  return ["mkfs.ext4", "-qF", "-b", "4096", "-m", "0", "-O", "sparse_super2,^resize_inode", "-E", extended];
}

/** Steps that mount the disk over the image and its trust layer, formatting it first if it is new. */
export function diskSteps(
  { dir, imageDir, trustDir }: Record<"dir" | "imageDir" | "trustDir", string>,
  { isNew, needsSystemReset }: Record<"isNew" | "needsSystemReset", boolean>,
): Step[] {
  const furnishHome = [
    ["run", "cp", "-RT", "image/etc/skel", HOME_MOUNT],
    ["run", "chown", "-R", "1000:1000", HOME_MOUNT],
  ];
  return [
    ...(isNew ? [["run", ...formatCommand(), DISK_FILE]] : []),
    ["mkdir", "image", "trust", "disk", ROOT_MOUNT],
    ["bind", imageDir, "image"],
    ["bind", trustDir, "trust"],
    // `discard` gives the space of deleted files back to the host. The whole path tells `losetup` whose disk it is.
    ["disk", join(dir, DISK_FILE), "disk", "discard,noinit_itable,errors=remount-ro"],
    ...(needsSystemReset ? [["run", "rm", "-rf", "disk/upper", "disk/work"]] : []),
    ["mkdir", "disk/upper", "disk/work", HOME_MOUNT],
    ...(isNew ? furnishHome : []),
    [
      "mount",
      "overlay",
      ROOT_MOUNT,
      "lowerdir=trust:image,upperdir=disk/upper,workdir=disk/work,index=off,metacopy=off",
    ],
  ];
}
