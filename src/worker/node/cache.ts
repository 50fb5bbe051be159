/** The node's copies of layers, images and snapshots are a cache of the bucket. This decides when they go. */
import { snapshotKey } from "../../contract/nodes.ts";
import { DAY_MS, MIB } from "../../contract/units.ts";
import { freeBytesAt } from "../space/du.ts";
import type { Worker } from "../worker.ts";
import { CACHE_TENANT, type Library } from "./library.ts";

const IDLE_MS = DAY_MS;
const IDLE_WHEN_SHORT_MS = 60_000;
/** The disk is short at this many times its reserve, which is before any create is refused for it. */
const PRESSURE = 4;

export class Cache {
  readonly #worker: Worker;
  readonly #library: Library;
  /** Undefined until a replica has said. */
  #wanted: Set<string> | undefined;

  constructor(worker: Worker, library: Library) {
    this.#worker = worker;
    this.#library = library;
  }

  keepOnly(keys: string[]): Promise<void> {
    this.#wanted = new Set(keys);
    return this.trimRoots();
  }

  /** Evicts whatever has lain unused too long. */
  async trim(idleMs = this.#idleMs()): Promise<void> {
    for (const id of this.#worker.snapshots.ids()) {
      const key = snapshotKey(id);
      const isIdle = () => this.#isIdle(key, idleMs) && !this.#library.pinned().has(key);
      // One that was made for a fork is nowhere else.
      if (isIdle() && (await this.#library.depot.label(key)) && isIdle()) await this.#worker.removeSnapshot(id);
    }
    await this.trimRoots(idleMs);
  }

  /** Copies count against the limit on all of a machine's images, which is meant for what cannot be fetched again. */
  async makeRoomForImage(): Promise<void> {
    const { maxTotalMib, maxImageMib } = this.#worker.insides.settings.oci;
    const isTight = this.#worker.images.shelf.bytesOf() > Math.max(maxTotalMib - maxImageMib, maxTotalMib / 2) * MIB;
    if (isTight) await this.trim(0);
  }

  /** The worker keeps, besides, all that a sandbox or a snapshot rests on. */
  trimRoots(idleMs = this.#idleMs()): Promise<void> {
    const [{ places }, { layers, images }] = [this.#library, this.#worker];
    // Assets are the operator's to prune.
    const isKept = (key: string) =>
      (this.#wanted?.has(key) ?? true) && (key.startsWith("assets/") || !this.#isIdle(key, idleMs));
    const kept = new Set([...places.keys().filter(isKept), ...this.#library.pinned()]);
    const evicted = images.shelf.namesOf(CACHE_TENANT).filter(({ id }) => !kept.has(`images/${id}`));
    if (evicted.length > 0) images.shelf.rename(evicted, []);
    return this.#worker.roots.keepOnly(
      [...kept].flatMap((key) => places.find(key) ?? []).map((root) => layers.idOf(root)),
    );
  }

  #isIdle(key: string, idleMs: number): boolean {
    return Date.now() - this.#library.usedAtMs(key) >= idleMs;
  }

  #idleMs(): number {
    const { home, minFreeDiskMib } = this.#worker.insides.settings;
    return freeBytesAt(home) < PRESSURE * minFreeDiskMib * MIB ? IDLE_WHEN_SHORT_MS : IDLE_MS;
  }
}
