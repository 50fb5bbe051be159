import { readFile } from "node:fs/promises";
import { join, posix } from "node:path";
import ignore, { type Ignore } from "ignore";
import { lstatIfThere } from "./project.ts";
import type { Repository } from "./repository.ts";

/** As git does by default on each system. */
const OPTIONS = { ignorecase: process.platform !== "linux", allowRelativePaths: true };

/** Rewrites a folder's rules to hold from the top, so that one list, where the last match wins, decides as git does. */
function rulesFrom(folder: string, text: string): string[] {
  const lines = text.replace(/^\uFEFF/, "").split(/\r?\n/);
  if (folder === ".") return lines;
  const base = folder.replace(/[\\*?[\]]/g, "\\$&");
  return lines.flatMap((line) => {
    const [, negation = "", pattern = ""] = /^(!?)(.*)$/s.exec(line) ?? [];
    if (line.startsWith("#") || /^\/? *$/.test(pattern)) return [];
    const isAnchored = pattern.replace(/\/? *$/, "").includes("/");
    return [`${negation}/${base}/${isAnchored ? pattern.replace(/^\//, "") : `**/${pattern}`}`];
  });
}

interface Level {
  rules: Ignore;
  /** False below a link or a folder that is not there, where no more rules may be read. */
  isRealFolder: boolean;
}

/** Says what git would ignore in a project. Each `.gitignore` is read once. */
export class IgnoreRules {
  readonly #repository: Repository;
  readonly #levels = new Map<string, Promise<Level>>();

  constructor(repository: Repository) {
    this.#repository = repository;
  }

  /** `name` is from the project's root, and need not exist. */
  async ignores(name: string, isFolder: boolean): Promise<boolean> {
    const path = this.#repository.prefix + name;
    return (await this.#level(posix.dirname(path))).rules.ignores(isFolder ? `${path}/` : path);
  }

  #level(folder: string): Promise<Level> {
    const level = this.#levels.get(folder) ?? this.#read(folder);
    this.#levels.set(folder, level);
    return level;
  }

  async #read(folder: string): Promise<Level> {
    const { top, excludes } = this.#repository;
    const above =
      folder === "."
        ? { rules: ignore(OPTIONS).add(excludes.flatMap((text) => rulesFrom(".", text))), isRealFolder: true }
        : await this.#level(posix.dirname(folder));
    if (!above.isRealFolder || !(await lstatIfThere(join(top, folder)))?.isDirectory()) {
      return { rules: above.rules, isRealFolder: false };
    }
    const file = join(top, folder, ".gitignore");
    if (!(await lstatIfThere(file))?.isFile()) return above;
    const own = rulesFrom(folder, await readFile(file, "utf8"));
    return { rules: ignore(OPTIONS).add(above.rules).add(own), isRealFolder: true };
  }
}
