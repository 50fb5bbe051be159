/**
 * The assets folder, which other homes may share. Each home keeps a file in its `homes` folder, format 1, that names the
 * assets it needs, so that any of them can tell what none needs.
 */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import { HOUR_MS } from "../../contract/units.ts";
import { writeVersioned } from "../images/shelf.ts";
import { statOf } from "../images/tree.ts";
import { ASSET_MANIFEST, LAYER_MANIFEST } from "../layers/stack.ts";
import { DRAFT, removeAtOnce } from "./drafts.ts";
import { NAMED_BY_HASH } from "./references.ts";

const HOMES = "homes";
/** A set-up or a build may be about to use what it has just made or found, and has not said so yet. */
const FRESH_MS = HOUR_MS;

interface Registration {
  home: string;
  needs: string[];
}

function readRegistration(path: string): Registration | undefined {
  try {
    const { format, home, needs } = JSON.parse(readFileSync(path, "utf8"));
    return format === 1 && typeof home === "string" && Array.isArray(needs) ? { home, needs } : undefined;
  } catch {
    return undefined;
  }
}

export class SharedAssets {
  readonly #dir: string;
  readonly #home: string;
  readonly #ownFile: string;

  constructor({ home, assetsDir }: Record<"home" | "assetsDir", string>) {
    this.#dir = assetsDir;
    this.#home = realpathSync(home);
    const name = createHash("sha256").update(this.#home).digest("hex").slice(0, 16);
    this.#ownFile = join(assetsDir, HOMES, `${name}.json`);
  }

  /** Unless `isAll`, what it needed before stays too. */
  register(names: Iterable<string>, isAll: boolean): void {
    const before = readRegistration(this.#ownFile)?.needs;
    const isAsset = (name: string) => existsSync(join(this.#dir, name));
    const needs = [...new Set([...names, ...((!isAll && before) || [])])].filter(isAsset).sort();
    if (before?.join() === needs.join()) return;
    mkdirSync(join(this.#dir, HOMES), { recursive: true, mode: 0o700 });
    writeVersioned(this.#ownFile, { home: this.#home, needs });
  }

  /** The folders that no home needs. None while a home's file cannot be read, since that one might need anything. */
  unused(): string[] {
    const homes = [...this.#registrations().values()];
    if (homes.includes(undefined)) return [];
    const needed = new Set(homes.flatMap((each) => (each && existsSync(each.home) ? each.needs : [])));
    const isFinished = (dir: string) => [ASSET_MANIFEST, LAYER_MANIFEST].some((name) => existsSync(join(dir, name)));
    const isOurs = (name: string) =>
      name.startsWith(DRAFT) || (NAMED_BY_HASH.test(name) && isFinished(join(this.#dir, name)));
    return readdirSync(this.#dir)
      .filter((name) => isOurs(name) && !needed.has(name))
      .map((name) => join(this.#dir, name))
      .filter((dir) => Date.now() - (statOf(dir)?.mtimeMs ?? Date.now()) > FRESH_MS);
  }

  /** Deletes those, and forgets the homes that are gone. */
  async prune(): Promise<void> {
    const registrations = [...this.#registrations()];
    const [unreadable] = registrations.find(([, registration]) => !registration) ?? [];
    if (unreadable) {
      const message = `${unreadable} is damaged, or is a later Corral's, so nothing was deleted. Start that home's server, or delete the file.`;
      throw new CorralError("invalid_config", message);
    }
    for (const [path, each] of registrations) if (each && !existsSync(each.home)) rmSync(path, { force: true });
    await removeAtOnce(this.#dir, this.unused());
  }

  #registrations(): Map<string, Registration | undefined> {
    const dir = join(this.#dir, HOMES);
    const names = existsSync(dir) ? readdirSync(dir).filter((name) => name.endsWith(".json")) : [];
    return new Map(names.map((name) => [join(dir, name), readRegistration(join(dir, name))]));
  }
}
