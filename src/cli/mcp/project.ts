/** The one folder of this machine that the tools may touch. Every path from a model or a guest is checked here. */
import { randomBytes } from "node:crypto";
import { createWriteStream } from "node:fs";
import { lstat, mkdir, realpath, rename, rm, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Bytes } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import { localHome } from "../../sdk/node/local-server.ts";

/** A path that was left out, and why. */
export interface Skipped {
  path: string;
  reason: string;
}

export function isWithin(folder: string, path: string): boolean {
  const way = relative(folder, path);
  return way.split(sep)[0] !== ".." && !isAbsolute(way);
}

/** With the other spellings that macOS and Windows take for `.git`. */
export function touchesGit(path: string): boolean {
  const names = path.replace(/\p{Default_Ignorable_Code_Point}/gu, "").split(/[/\\]/);
  return names.some((name) => /^(\.git|git~1)[. ]*(:.*)?$/i.test(name));
}

export const lstatIfThere = (path: string) =>
  lstat(path).catch((error: NodeJS.ErrnoException) => {
    if (error.code === "ENOENT" || error.code === "ENOTDIR") return undefined;
    throw error;
  });

const realOrGiven = (path: string) => realpath(path).catch(() => path);

const forbidden = (path: string, because: string) =>
  new CorralError("forbidden", `${JSON.stringify(path)} ${because}. Name a plain file or folder inside the project.`);

export class Project {
  private constructor(
    /** Absolute, with no link in it. */
    readonly root: string,
    /** It holds the owner's key, and someone may have put it in their project. */
    private readonly corralHome: string,
  ) {}

  static async open(folder: string): Promise<Project> {
    const advice =
      'Add "--project", "/path/to/project" to the arguments of `corral mcp` in the MCP client\'s settings.';
    const root = await realOrGiven(resolve(folder));
    if (!(await stat(root).catch(() => undefined))?.isDirectory()) {
      throw new CorralError("invalid_config", `The project ${root} is not a folder. ${advice}`);
    }
    if (dirname(root) === root || isWithin(root, await realOrGiven(homedir()))) {
      const message = `No project is open: ${root} is the home folder or holds it, which is too much to share. ${advice}`;
      throw new CorralError("invalid_config", message);
    }
    if (touchesGit(root)) throw new CorralError("invalid_config", `The project ${root} is inside .git. ${advice}`);
    return new Project(root, await realOrGiven(localHome()));
  }

  /** The path from the project's root, with slashes, and empty for the root itself. Refuses what is out of bounds. */
  nameOf(path: string): string {
    const absolute = resolve(this.root, path);
    if (!isWithin(this.root, absolute)) throw forbidden(path, `is outside the project ${this.root}`);
    const name = relative(this.root, absolute).split(sep).join("/");
    if (this.isOffLimits(name)) throw forbidden(path, "belongs to git or to Corral itself");
    return name;
  }

  isOffLimits(name: string): boolean {
    return touchesGit(name) || isWithin(this.corralHome.toLowerCase(), join(this.root, name).toLowerCase());
  }

  /** The absolute path, once it is known that no part of it is a link. */
  async reach(path: string): Promise<string> {
    let reached = this.root;
    for (const part of this.nameOf(path).split("/")) {
      reached = join(reached, part);
      if ((await lstatIfThere(reached))?.isSymbolicLink()) throw forbidden(path, "is a link, or lies behind one");
    }
    return reached;
  }

  /** Renamed into place, so that a failure leaves the old file, and a hard link to it is not written through. */
  async save(path: string, content: Bytes, { overwrite = false, executable = false } = {}): Promise<void> {
    const target = await this.reach(path);
    const existing = await lstatIfThere(target);
    if (existing && !existing.isFile()) {
      throw new CorralError("is_a_directory", `${JSON.stringify(path)} is a folder here. Name the file to write.`);
    }
    if (existing && !overwrite) {
      throw new CorralError("already_exists", `${JSON.stringify(path)} exists. Pass overwrite: true to replace it.`);
    }
    await mkdir(dirname(target), { recursive: true });
    const temporary = join(dirname(target), `.corral-${randomBytes(8).toString("hex")}`);
    const mode = existing ? existing.mode & 0o777 : executable ? 0o777 : 0o666;
    try {
      await pipeline(content, createWriteStream(temporary, { flags: "wx", mode }));
      await rename(temporary, target);
    } finally {
      await rm(temporary, { force: true });
    }
  }
}
