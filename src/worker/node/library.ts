/** The things that never change and that many sandboxes share, between this node's disk and the bucket. */
import { existsSync, mkdirSync, readFileSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { LRUCache } from "lru-cache";
import { CorralError, type ErrorCode } from "../../contract/errors.ts";
import { movePaths, needsOf, recordsOf } from "../backup/paths.ts";
import { diskOf } from "../disk.ts";
import { ROOTFS } from "../images/shelf.ts";
import { ASSET_MANIFEST, LAYER_FILES, LAYER_MANIFEST, readLayer, stacksOf } from "../layers/stack.ts";
import type { BoxSettings } from "../settings.ts";
import { imageBytes, MEMORY_DIR, readImageManifest } from "../state/memory-image.ts";
import { lineageOf } from "../state/snapshots.ts";
import { syncFileSystem, syncToDisk } from "../state/tools.ts";
import { trashOf } from "../state/trash.ts";
import type { Worker } from "../worker.ts";
import type { Depot, StoredLabel } from "./depot.ts";
import { type Draft, Folders, newDraft, syncFiles } from "./folders.ts";
import { folderOf, isBaseImage, type Kind, Places, partsOf } from "./places.ts";

/** The image store keeps what has a name, so the node's copies are named, by their ids, under this tenant. */
export const CACHE_TENANT = "(node)";
const IMAGE_MANIFEST = "image.json";
/** Far shorter than the time for which a label that was just written is safe. */
const REFRESH_MS = 60_000;

/** What is made again from these, such as a VM's disk of a layer, stays behind. */
const MEMBERS: Partial<Record<Kind, string[]>> = {
  layers: [LAYER_MANIFEST, LAYER_FILES],
  images: [IMAGE_MANIFEST, ROOTFS],
  assets: [ASSET_MANIFEST, LAYER_MANIFEST, LAYER_FILES],
};

const WHEN_MISSING: Record<string, [ErrorCode, advice: string]> = {
  layers: ["template_not_found", "Build the template again"],
  images: ["image_not_found", "Pull or load the image again"],
  snapshots: ["snapshot_not_found", "Delete the snapshot"],
  volumes: ["volume_not_found", "Delete the volume, and create it again"],
  assets: ["not_set_up", "The operator must turn s3.keep_assets on, or copy it from a node that has that build"],
};

function missing(key: string): CorralError {
  const [code, advice] = WHEN_MISSING[dirname(key)] ?? ["sandbox_unavailable", "The operator must restore it"];
  return new CorralError(code, `Neither this node nor the bucket has ${key}. ${advice}.`);
}

/** Unlike `Promise.all`, it leaves nothing running when it fails. */
async function allOf(promises: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(promises)) if (result.status === "rejected") throw result.reason;
}

function shared(underWay: Map<string, Promise<void>>, key: string, work: () => Promise<void>): Promise<void> {
  const promise = underWay.get(key) ?? work().finally(() => underWay.delete(key));
  underWay.set(key, promise);
  return promise;
}

/** The roots that the records in a folder rest on, however deep. */
function rootsUnder(dir: string): string[] {
  const roots = recordsOf(dir).flatMap((record) => (dirname(record) === dir ? needsOf(record) : []));
  const gone = [...stacksOf(roots)].find((root) => !existsSync(root));
  if (gone) throw new CorralError("not_set_up", `${gone} is no longer on this machine. Put it back, and try again.`);
  let bootedWith: string[] = [];
  try {
    const { guestDir, trustDir } = readImageManifest(join(dir, MEMORY_DIR))?.runtime ?? {};
    bootedWith = [guestDir ?? "", trustDir ?? ""].filter((path) => existsSync(path));
  } catch {
    // A damaged memory is found so wherever it is next restored, and the files must still move.
  }
  return [...stacksOf(roots), ...bootedWith];
}

export interface Held extends Disposable {
  root: string;
}

export class Library {
  readonly places: Places;
  readonly #worker: Worker;
  readonly #settings: BoxSettings;
  readonly #folders: Folders;
  readonly #keepsBases: boolean;
  readonly #pins = new Set<{ keys: string[] }>();
  readonly #pushes = new Map<string, Promise<void>>();
  readonly #fetches = new Map<string, Promise<void>>();
  readonly #refreshed = new LRUCache<string, true>({ max: 10_000, ttl: REFRESH_MS });
  readonly #usedAtMs = new LRUCache<string, number>({ max: 100_000 });
  readonly #startedAtMs = Date.now();

  constructor(
    worker: Worker,
    readonly depot: Depot,
    keepsBases: boolean,
  ) {
    this.#worker = worker;
    this.#settings = worker.insides.settings;
    this.#keepsBases = keepsBases;
    this.#folders = new Folders(depot);
    this.places = new Places(this.#settings);
  }

  get baseKey(): string {
    return this.places.keyOf(this.#worker.images.rootOf("", "base"));
  }

  /** What must not be evicted. */
  pinned(): Set<string> {
    return new Set([...this.#pins].flatMap(({ keys }) => keys));
  }

  usedAtMs(key: string): number {
    return this.#usedAtMs.get(key) ?? this.#startedAtMs;
  }

  pin(...keys: string[]): Disposable {
    const pin = { keys };
    this.#pins.add(pin);
    const release = () => {
      this.#pins.delete(pin);
      for (const key of keys) this.#usedAtMs.set(key, Date.now());
    };
    return { [Symbol.dispose]: release };
  }

  /** Has it on this node, with all that it rests on, until the result is disposed of. */
  async hold(key: string): Promise<Held> {
    const pin = this.pin(key);
    try {
      await this.#obtain(key);
      return { root: this.#rootOf(key), ...pin };
    } catch (error) {
      pin[Symbol.dispose]();
      throw error;
    }
  }

  /** Has it in the bucket, with all that it rests on, and keeps all that from being collected for a while. */
  async push(key: string, root = this.#rootOf(key)): Promise<void> {
    using _pin = this.pin(key);
    await allOf([this.#pushAllUnder(folderOf(key, root)), this.#pushOne(key, root)]);
  }

  /** Keeps it from being collected for a while, if it is there. */
  async refresh(key: string): Promise<StoredLabel | undefined> {
    const label = await this.depot.label(key);
    if (label && !this.#refreshed.has(key)) {
      await this.depot.putLabel(key, label);
      this.#refreshed.set(key, true);
    }
    return label;
  }

  /** Puts any folder in the bucket under a new key, after all that its records rest on. */
  async store(key: string, dir: string, sizeBytes: number, members?: string[]): Promise<void> {
    const paths = await this.#pushAllUnder(dir);
    const upload = await this.#folders.send(dir, members);
    // Again, since a collection may have chosen one just before it was refreshed, and an upload may take hours.
    await this.#pushAllUnder(dir);
    await this.depot.putLabel(key, { ...upload, sizeBytes, paths, needs: [...new Set(Object.values(paths))] });
  }

  /**
   * Lays a stored folder out in a draft, with its records' paths made this node's. What it rests on is fetched too, and
   * is held while `settle` gives the draft its place.
   */
  async unpack(key: string, settle: (dir: string, label: StoredLabel) => Promise<void>): Promise<void> {
    const label = await this.depot.label(key);
    if (!label) throw missing(key);
    const { home, assetsDir, requireDisk } = this.#settings;
    using _pin = this.pin(...label.needs);
    requireDisk(Math.max(label.unpackedBytes, label.sizeBytes));
    await using draft = key.startsWith("assets/") ? newDraft(assetsDir) : this.newDraft();
    await allOf([this.#folders.receive(key, label, draft.dir), ...label.needs.map((need) => this.#obtain(need))]);
    // Any other path is dropped, since here it might lead to another build of the same name.
    const move = (path: string) => {
      const [need, [, volume] = []] = [label.paths[path], /\/(volumes\/[^/]+\/[^/]+)$/.exec(path) ?? []];
      return need ? this.#rootOf(need) : volume ? join(home, volume) : "";
    };
    for (const record of recordsOf(draft.dir)) movePaths(record, move);
    await settle(draft.dir, label);
  }

  /** In the trash, which the next worker empties. */
  newDraft(): Draft {
    return newDraft(trashOf(this.#settings.home));
  }

  /** Keeps an image that is on the shelf there, until it is evicted. */
  keepImage(id: string): void {
    const { shelf } = this.#worker.images;
    if (shelf.namesOf(CACHE_TENANT).some((naming) => naming.id === id)) return;
    shelf.rename([], [{ tenant: CACHE_TENANT, name: id, id, createdAtMs: Date.now() }]);
  }

  #rootOf(key: string): string {
    const root = this.places.find(key);
    if (root) return root;
    throw missing(key);
  }

  async #pushOne(key: string, root: string): Promise<void> {
    if (isBaseImage(key) && !this.#keepsBases) return;
    await shared(this.#pushes, key, async () => {
      if (await this.refresh(key)) return;
      const dir = folderOf(key, root);
      const members = MEMBERS[partsOf(key).kind]?.filter((member) => existsSync(join(dir, member)));
      await this.store(key, dir, this.#sizeOf(key, root), members);
    });
  }

  async #pushAllUnder(dir: string): Promise<Record<string, string>> {
    const needs = rootsUnder(dir).map((root) => [root, this.places.keyOf(root)] as const);
    await allOf(needs.map(([root, key]) => this.#pushOne(key, root)));
    return Object.fromEntries(needs);
  }

  #sizeOf(key: string, root: string): number {
    const { kind, name } = partsOf(key);
    if (kind === "images") return this.#worker.images.shelf.bytesOf([name]);
    if (kind === "snapshots") return diskOf(lineageOf(root).disk).usageBytes(root) + imageBytes(join(root, MEMORY_DIR));
    return readLayer(root)?.sizeBytes ?? 0;
  }

  async #obtain(key: string): Promise<void> {
    const { kind, name } = partsOf(key);
    if (this.places.find(key)) return kind === "images" ? this.keepImage(name) : undefined;
    await shared(this.#fetches, key, () => this.unpack(key, (draft) => this.#shelve(key, draft)));
  }

  async #shelve(key: string, draft: string): Promise<void> {
    const { kind, name } = partsOf(key);
    const dir = folderOf(key, this.places.destinationOf(key));
    // Or a loss of power could leave a folder of empty files, which nothing would ever check again.
    await (MEMBERS[kind] ? syncFileSystem(draft) : syncFiles(draft));
    if (kind === "images") {
      const { format: _, ...stored } = JSON.parse(readFileSync(join(draft, IMAGE_MANIFEST), "utf8"));
      this.#worker.images.shelf.add(name, draft, stored);
      this.keepImage(name);
    } else if (!existsSync(dir)) {
      mkdirSync(dirname(dir), { recursive: true });
      renameSync(draft, dir);
    }
    await syncToDisk(dirname(dir));
  }
}
