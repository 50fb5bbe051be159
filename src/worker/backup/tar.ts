/** GNU tar, keeping owners, attributes, devices and holes. It follows no link. */
import { spawn } from "node:child_process";
import { text } from "node:stream/consumers";
import { CorralError } from "../../contract/errors.ts";
import { HOST_PATH } from "../keeper.ts";

const EXACTLY = ["--file=-", "--numeric-owner", "--xattrs", "--xattrs-include=*"];
/** Tar takes a new or a removed hard link for a change, and what is packed changes in no other way. */
const FILE_CHANGED = 1;

function startTar(args: string[], passingCodes: number[]) {
  const child = spawn("tar", [...EXACTLY, ...args], { env: { PATH: HOST_PATH, LC_ALL: "C" } });
  child.stdin.on("error", () => {});
  const exited = new Promise<number | null>((resolve, reject) => child.once("error", reject).once("close", resolve));
  const done = Promise.all([exited, text(child.stderr)]).then(([code, said]) => {
    if (code !== null && passingCodes.includes(code)) return;
    const isFull = /no space left|wrote only/i.test(said);
    throw new CorralError(isFull ? "disk_full" : "file_error", `tar failed: ${said.trim().slice(0, 300)}`);
  });
  const ended = done.catch(() => {});
  const stop = () => {
    child.kill("SIGKILL");
    child.stdout.destroy();
    return ended;
  };
  return { child, done, [Symbol.asyncDispose]: stop };
}

export type Tar = ReturnType<typeof startTar>;

export const startPacking = (dir: string, members: string[]): Tar =>
  startTar(["--create", "--format=posix", "--sparse", `--directory=${dir}`, "--", ...members], [0, FILE_CHANGED]);

/** Into an empty folder, where it makes the links that could lead out only after all else. */
export function startUnpacking(dir: string): Tar {
  const flags = ["--extract", "--same-owner", "--same-permissions", "--delay-directory-restore"];
  const tar = startTar([...flags, `--directory=${dir}`], [0]);
  tar.child.stdout.resume();
  return tar;
}
