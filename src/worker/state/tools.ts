/** Programs of the host that work on a sandbox's saved state. */
import { execFile } from "node:child_process";
import { open } from "node:fs/promises";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { HOST_PATH } from "../keeper.ts";

export const TOOL_TIMEOUT_MS = 30 * 60_000;

export type RunTool = (program: string, args: string[]) => Promise<unknown>;

/** Resolves to its output, or fails with what it said. */
export function runTool(program: string, args: string[]): Promise<string> {
  const options = { env: { PATH: HOST_PATH }, timeout: TOOL_TIMEOUT_MS, killSignal: "SIGKILL" as const };
  return new Promise((resolve, reject) => {
    execFile(program, args, options, (error, stdout, stderr) => {
      if (error) reject(new Error(stderr.trim() || error.message));
      else resolve(stdout);
    });
  });
}

/** Shares blocks where the host's file system can, and keeps holes where it cannot. */
export async function copyDisk(from: string, to: string, run: RunTool = runTool): Promise<void> {
  await run("cp", ["--reflink=auto", "--sparse=auto", "--", from, to]);
}

/** Of files or folders. */
export async function syncToDisk(...paths: string[]): Promise<void> {
  const sync = async (path: string) => {
    const file = await open(path, "r");
    await file.sync().finally(() => file.close());
  };
  await Promise.all(paths.map(sync));
}

/** All that waits to be written to the file system that holds `path`. */
export async function syncFileSystem(path: string): Promise<void> {
  await runTool("sync", ["--file-system", path]);
}

/** As Node or a program reports it. */
export const isOutOfSpace = (cause: unknown): boolean => /no space left|ENOSPC/i.test(messageOf(cause));

/** Says why a save failed, in the caller's terms. */
export function saveFailure(cause: unknown): CorralError {
  if (cause instanceof CorralError) return cause;
  const said = messageOf(cause);
  if (isOutOfSpace(cause)) {
    return new CorralError("disk_full", "The host's disk has no room to save the sandbox. Nothing was lost.", {
      cause,
    });
  }
  if (/file too large/i.test(said)) {
    const message =
      "The sandbox's memory cannot be saved while its disk or a volume is over its size. Remove files first.";
    return new CorralError("disk_full", `${message} Nothing was lost.`, { cause });
  }
  const [, deleted] = /dentry\(\\*"(.{1,300}?)\\*"\)\.beforeSave: deleted/.exec(said) ?? [];
  const because = deleted
    ? `a process still holds the deleted file ${JSON.stringify(deleted)} open. End that process, keep such files in /tmp, or save only the files`
    : `the runtime failed (${said.slice(0, 300).replaceAll("\n", "; ")}). Try again, or save only the files`;
  return new CorralError("save_failed", `The sandbox's memory cannot be saved: ${because}. Nothing was lost.`, {
    cause,
  });
}
