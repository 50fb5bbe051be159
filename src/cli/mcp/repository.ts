/** What git knows about a project from outside it. Only ignore rules are read here, and none of it is uploaded. */
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, relative, resolve, sep } from "node:path";
import { promisify } from "node:util";
import { lstatIfThere } from "./project.ts";

export interface Repository {
  /** The top of the working tree, or the project itself if it is in none. */
  top: string;
  /** From there to the project: empty, or ending in a slash. */
  prefix: string;
  /** The user's own ignore rules and then the repository's, which every `.gitignore` overrides. */
  excludes: string[];
}

const readIfThere = (path: string) => readFile(path, "utf8").catch(() => "");

async function findTop(folder: string): Promise<string | undefined> {
  if (await lstatIfThere(join(folder, ".git"))) return folder;
  return dirname(folder) === folder ? undefined : findTop(dirname(folder));
}

/** In a linked worktree or a submodule, `.git` is a file that names the real folder. */
async function findGitFolder(top: string): Promise<string> {
  const own = resolve(top, /^gitdir: (.*)/.exec(await readIfThere(join(top, ".git")))?.[1] ?? ".git");
  return resolve(own, (await readIfThere(join(own, "commondir"))).trim());
}

/** Git need not be installed. */
async function findUserExcludes(top: string): Promise<string> {
  const usual = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "git", "ignore");
  const asked = promisify(execFile)("git", ["-C", top, "config", "--path", "core.excludesFile"]);
  return asked.then(
    ({ stdout }) => resolve(top, stdout.trim()),
    () => usual,
  );
}

export async function findRepository(root: string): Promise<Repository> {
  const top = (await findTop(root)) ?? root;
  const files = [await findUserExcludes(top), join(await findGitFolder(top), "info", "exclude")];
  const prefix = top === root ? "" : `${relative(top, root).split(sep).join("/")}/`;
  return { top, prefix, excludes: await Promise.all(files.map(readIfThere)) };
}
