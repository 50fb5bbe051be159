/** The layers of one machine: a tenant's are in the home, and those of the shipped templates are among the assets. */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, utimesSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { Layer, LayerKey } from "../../contract/layers.ts";
import type { BoxRecord } from "../box-record.ts";
import { DISK_MOUNT, ROOT_MOUNT } from "../disk.ts";
import { statOf } from "../images/tree.ts";
import type { WorkerSettings } from "../settings.ts";
import { DRAFT, removeAtOnce, removeTree } from "../space/drafts.ts";
import { bytesOnDisk } from "../space/du.ts";
import { isOutOfSpace, runTool, syncFileSystem } from "../state/tools.ts";
import { LAYER_FILES, LAYER_MANIFEST, type LayerManifest, readLayer, stackOf, stacksOf } from "./stack.ts";

export const LAYERS_FOLDER = "layers";

function failure(cause: unknown): CorralError {
  if (cause instanceof CorralError) return cause;
  if (isOutOfSpace(cause)) {
    return new CorralError("disk_full", "The host's disk has no room for the step's files. Delete a template.");
  }
  // Only the end of the line, since the rest is paths of the host's.
  const said = messageOf(cause).split(": ").at(-1)?.slice(0, 100);
  const advice = "The server's home must be on ext4, XFS or Btrfs, and no path may be over 3,500 bytes";
  return new CorralError("save_failed", `The step's files cannot be kept (${said}). ${advice}.`, { cause });
}

/** `stage` is the sandbox's folder as its own namespace sees it. The guest must be held still. */
async function copyChanges(stage: string, into: string): Promise<void> {
  // Each new sandbox's home is copied from here by the host, which must not be led elsewhere.
  if (!["home", "home/user"].every((path) => statOf(join(stage, ROOT_MOUNT, path))?.isDirectory())) {
    throw new CorralError("invalid_request", "The step removed /home/user, or made it a link. Leave it a folder.");
  }
  // Named apart, since `-a` alone lets a failure to copy attributes pass, and they mark the replaced folders.
  await runTool("cp", ["-a", "--preserve=xattr", "-T", "--", join(stage, DISK_MOUNT, "upper"), into]);
}

export class Layers {
  readonly #places: Record<string, string>;
  readonly #ownDir: string;
  readonly #sharedDir: string;
  /** Drafts, and layers that their build has not yet been put on. */
  readonly #underWay = new Set<string>();

  constructor({ home, assetsDir }: WorkerSettings) {
    this.#places = { home, assets: assetsDir };
    this.#ownDir = join(home, LAYERS_FOLDER);
    this.#sharedDir = assetsDir;
    mkdirSync(this.#ownDir, { recursive: true, mode: 0o700 });
  }

  /** Its folder's name, for a tenant's layer. Ids hold no path of the host's, so the database does not either. */
  idOf(imageDir: string): string {
    if (dirname(dirname(imageDir)) === this.#ownDir) return basename(dirname(imageDir));
    const paths = Object.entries(this.#places).map(([place, dir]) => `${place}:${relative(dir, imageDir)}`);
    return paths.find((id) => !id.includes(":..")) ?? imageDir;
  }

  dirOf(id: string): string {
    const imageDir = this.#pathOf(id);
    if (stackOf(imageDir).every((dir) => existsSync(dir))) return imageDir;
    throw new CorralError("template_not_found", "The template's files are no longer on this machine. Build it again.");
  }

  /** The roots of all that are in the home. */
  dirs(): string[] {
    const names = readdirSync(this.#ownDir).filter((name) => !name.startsWith(DRAFT));
    return names.map((name) => join(this.#ownDir, name, LAYER_FILES));
  }

  find(parentDir: string, key: LayerKey): Layer | undefined {
    const stem = this.#stemOf(parentDir, key);
    const own = () => this.dirs().filter((dir) => dir.startsWith(stem));
    const found = key.tenant === null ? join(stem, LAYER_FILES) : own().sort().at(-1);
    const manifest = found && readLayer(found);
    if (!found || !manifest) return undefined;
    // Keeps it from another home's prune until this one has noted its need.
    if (key.tenant === null) utimesSync(stem, new Date(), new Date());
    return { id: this.idOf(found), sizeBytes: manifest.sizeBytes, isShared: key.tenant === null };
  }

  /** `use` must put something on the new layer, or the next sweep takes it. */
  async make(
    { imageDir: parentDir, configured }: BoxRecord,
    key: LayerKey,
    holdStill: (work: (stage: string) => Promise<void>) => Promise<void>,
    use: (imageDir: string) => Promise<void>,
  ): Promise<Layer> {
    const [stem, serial] = [this.#stemOf(parentDir, key), newId("")];
    const dir = key.tenant === null ? stem : `${stem}-${serial}`;
    const draft = mkdtempSync(join(dirname(stem), DRAFT));
    for (const path of [draft, dir]) this.#underWay.add(path);
    try {
      const files = join(draft, LAYER_FILES);
      await holdStill((stage) => copyChanges(stage, files).catch((cause: unknown) => Promise.reject(failure(cause))));
      const sizeBytes = (await bytesOnDisk([files])).get(files) ?? 0;
      const manifest: LayerManifest = { format: 1, serial, parentDir, sizeBytes, configured };
      writeFileSync(join(draft, LAYER_MANIFEST), JSON.stringify(manifest));
      // Or a loss of power could leave a layer of empty files, which nothing would ever check again.
      await syncFileSystem(draft);
      // Another installation may have made a shared one meanwhile, and then that one stands.
      if (!existsSync(dir)) renameSync(draft, dir);
      await use(join(dir, LAYER_FILES));
      return { id: this.idOf(join(dir, LAYER_FILES)), sizeBytes, isShared: key.tenant === null };
    } catch (cause) {
      throw failure(cause);
    } finally {
      await removeTree(draft);
      for (const path of [draft, dir]) this.#underWay.delete(path);
    }
  }

  /** The folders of these, and of all under them. One that is gone is passed over. */
  stacksOf(ids: string[], rootDirs: string[] = []): Set<string> {
    return stacksOf([...ids.map((id) => this.#pathOf(id)), ...rootDirs]);
  }

  /** Of those that are in the home. */
  bytesOf(dirs: Iterable<string>): number {
    const own = [...dirs].filter((dir) => dirname(dirname(dir)) === this.#ownDir);
    return own.reduce((sum, dir) => sum + (readLayer(dir)?.sizeBytes ?? 0), 0);
  }

  /** Deletes the home's layers that are not in `kept`, and the drafts that a dead server left. */
  async sweep(kept: Set<string>): Promise<void> {
    const all = readdirSync(this.#ownDir).map((name) => join(this.#ownDir, name));
    const unwanted = all.filter((dir) => !this.#underWay.has(dir) && !kept.has(join(dir, LAYER_FILES)));
    await removeAtOnce(this.#ownDir, unwanted, this.#underWay);
  }

  #pathOf(id: string): string {
    if (!/[:/]/.test(id)) return join(this.#ownDir, id, LAYER_FILES);
    const [, place = "", path = id] = /^(\w+):(.*)$/.exec(id) ?? [];
    return join(this.#places[place] ?? "/", path);
  }

  #stemOf(parentDir: string, { tenant, step }: LayerKey): string {
    const parent = readLayer(parentDir)?.serial ?? this.idOf(parentDir);
    const hash = createHash("sha256")
      .update(JSON.stringify([tenant, parent, step]))
      .digest("hex");
    return tenant === null
      ? join(this.#sharedDir, `layer-${hash.slice(0, 12)}`)
      : join(this.#ownDir, hash.slice(0, 32));
  }
}
