/** A running sandbox's file system, which lies in a sparse file and so needs room on the host to write what it holds. */
import { readFileSync, readlinkSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { DISK_MOUNT } from "../disk.ts";
import { FIRST_PID_FILE } from "../keeper.ts";
import { STAGE } from "../runtimes/runtime.ts";
import { syncFileSystem } from "./tools.ts";

/** Its top folder, which no guest can reach. */
const mountOf = (dir: string) => `/proc/${readFileSync(join(dir, FIRST_PID_FILE), "utf8")}/root${STAGE}/${DISK_MOUNT}`;

export async function flushDisk(dir: string): Promise<void> {
  await syncFileSystem(mountOf(dir));
}

/** Whether a write has failed since it was mounted. The guest is not told, and may still see what was lost. */
export function hasDiskFailed(dir: string): boolean {
  try {
    return countsFailures(statSync(mountOf(dir)).dev);
  } catch {
    // It has died, which is told of elsewhere; or the kernel keeps no counts.
    return false;
  }
}

function countsFailures(dev: number): boolean {
  const [major, minor] = [(dev >> 8) & 0xfff, (dev & 0xff) | ((dev >>> 12) & 0xfff00)];
  const name = basename(readlinkSync(`/sys/dev/block/${major}:${minor}`));
  // A failed write of a file's data is only a warning to ext4.
  return ["warning_count", "errors_count"].some((count) => Number(readFileSync(`/sys/fs/ext4/${name}/${count}`)) > 0);
}
