/** Adds what a sandbox needs and a foreign image lacks: a shell, the user, sudo, and the way to the gate's DNS. */
import { chmodSync, chownSync, readdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { USER_ID } from "../guest/access.ts";
import { makeFolders, readInside, resolveInside, statOf } from "./tree.ts";

const SHELL = "/usr/bin/bash-static";
/** The host mounts on these or copies from them, so none may be a link. Parents come first. */
const REAL_FOLDERS = ["etc", "etc/skel", "home", "home/user", ".corral", "proc", "sys", "dev", "tmp"];
const FROM_BASE = [SHELL, "/etc/resolv.conf", "/etc/hosts", "/etc/hostname"];

const remove = (path: string) => rm(path, { recursive: true, force: true });

/** Returns the host's path for a name that is now free. */
async function clear(root: string, path: string): Promise<string> {
  const folder = resolveInside(root, dirname(path));
  makeFolders(folder);
  await remove(join(folder, basename(path)));
  return join(folder, basename(path));
}

async function put(root: string, path: string, content: string | Buffer, mode = 0o644): Promise<void> {
  const place = await clear(root, path);
  writeFileSync(place, content, { flag: "wx" });
  chmodSync(place, mode);
}

/** Ours go first, so that they win over an account of the image's that has the same number. */
function withAccounts(table: string, root: string, user: string): string {
  const lines = table.split("\n").filter((line) => line !== "" && !line.startsWith("user:"));
  const isRoot = (line: string) => line.startsWith("root:");
  return `${[lines.find(isRoot) ?? root, user, ...lines.filter((line) => !isRoot(line))].join("\n")}\n`;
}

export async function furnish(root: string, baseDir: string, workingDir: string | undefined): Promise<void> {
  for (const folder of REAL_FOLDERS.map((name) => join(root, name))) {
    if (!statOf(folder)?.isDirectory()) await remove(folder);
    makeFolders(folder);
  }
  // Images keep programs and working folders there, and `user` has sudo anyway.
  if (statOf(join(root, "root"))?.isDirectory()) chmodSync(join(root, "root"), 0o755);
  const working = resolveInside(root, workingDir ?? "/");
  if (makeFolders(working) > 0) chownSync(working, USER_ID, USER_ID);
  // The sandbox's own home is mounted over the image's, and starts as a copy of the skeleton.
  if (readdirSync(join(root, "home/user")).length > 0) {
    renameSync(join(root, "home/user"), await clear(root, "/etc/skel"));
    makeFolders(join(root, "home/user"));
  }

  for (const path of FROM_BASE)
    await put(root, path, readFileSync(join(baseDir, path)), path === SHELL ? 0o755 : 0o644);
  for (const path of ["/usr/bin/sudo", "/usr/local/bin/sudo"]) symlinkSync("/.corral/init", await clear(root, path));
  for (const path of ["/bin/sh", "/bin/bash"]) {
    if (!statOf(resolveInside(root, path))) symlinkSync(SHELL, await clear(root, path));
  }
  const user = `user:x:${USER_ID}:${USER_ID}::/home/user:/bin/bash`;
  await put(root, "/etc/passwd", withAccounts(readInside(root, "/etc/passwd"), "root:x:0:0::/root:/bin/sh", user));
  await put(root, "/etc/group", withAccounts(readInside(root, "/etc/group"), "root:x:0:", `user:x:${USER_ID}:`));
}
