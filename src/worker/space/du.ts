import { execFile } from "node:child_process";
import { statfsSync } from "node:fs";
import { MIB } from "../../contract/units.ts";
import { HOST_PATH } from "../keeper.ts";

const TIMEOUT_MS = 5 * 60_000;
/** What `du` exits with when a file went away under it, as those of live sandboxes do. */
const SOME_FILES_MISSED = 1;

/**
 * The bytes that each path takes on the disk, less what a path before it has counted: a hard link, or a folder inside
 * it. Links are not followed. A path that is gone is left out.
 */
export function bytesOnDisk(paths: string[]): Promise<Map<string, number>> {
  const args = ["--summarize", "--block-size=1", "--one-file-system", "--null", "--files0-from=-"];
  const options = { env: { PATH: HOST_PATH }, timeout: TIMEOUT_MS, maxBuffer: 64 * MIB };
  return new Promise((resolve, reject) => {
    const du = execFile("du", args, options, (error, stdout) => {
      if (error && error.code !== SOME_FILES_MISSED) return reject(error);
      const lines = [...stdout.matchAll(/(\d+)\t([^\0]*)\0/g)];
      resolve(new Map(lines.map(([, bytes, path = ""]) => [path, Number(bytes)])));
    });
    du.stdin?.on("error", () => {}).end(paths.map((path) => `${path}\0`).join(""));
  });
}

/** What the file system that holds `path` has left for an ordinary user. */
export function freeBytesAt(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}
