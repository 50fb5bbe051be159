/**
 * Deletes from the bucket what nothing wants. One pass takes a thing's label and a later one its pieces, so that
 * whoever was reading or refreshing it at that moment comes to no harm.
 */
import { HOUR_MS } from "../../contract/units.ts";
import { DATA, type Depot, LABELS, type StoredLabel } from "./depot.ts";

export const SWEEP_MS = 10 * 60_000;
/** `steps/DIGEST` holds the key of the newest layer that a step of a build has made. */
export const STEPS = "steps/";
const UNUSED_MS = HOUR_MS;
/** Anything else is removed by name, or is a later Corral's. */
const COLLECTED = /^(sandboxes|volumes|layers|images|assets|trust)\//;

type Known = Pick<StoredLabel, "needs" | "upload"> & { etag: string };

/** Calls that come sooner do nothing. */
export function atMostEvery<Args extends unknown[]>(periodMs: number, work: (...args: Args) => Promise<void>) {
  let nextAtMs = 0;
  return async (...args: Args): Promise<void> => {
    if (Date.now() < nextAtMs) return;
    nextAtMs = Date.now() + periodMs;
    await work(...args);
  };
}

export class Sweeper {
  readonly #depot: Depot;
  #known = new Map<string, Known>();

  constructor(depot: Depot) {
    this.#depot = depot;
  }

  /** A label that cannot be read stops it, since that one might rest on anything. */
  async sweep(wantedKeys: string[], nowMs = Date.now()): Promise<void> {
    const { bucket, inTurn } = this.#depot;
    const isOld = (modifiedAtMs: number) => nowMs - modifiedAtMs > UNUSED_MS;
    const listed = await this.#depot.list();
    await this.#read(listed);

    const held = listed.filter(({ key, modifiedAtMs }) => !COLLECTED.test(key) || !isOld(modifiedAtMs));
    const roots = [...wantedKeys, ...held.map(({ key }) => key)];
    const kept = new Set(roots.flatMap((key) => [key, ...(this.#known.get(key)?.needs ?? [])]));
    // What rests on others goes before they do, and keeps them if it turns out to have been refreshed.
    const depthOf = (key: string) => this.#known.get(key)?.needs.length ?? 0;
    for (const { key } of listed.sort((a, b) => depthOf(b.key) - depthOf(a.key))) {
      if (kept.has(key)) continue;
      if (isOld((await bucket.modifiedAtMs(LABELS + key)) ?? 0)) await bucket.remove(LABELS + key);
      else for (const need of [key, ...(this.#known.get(key)?.needs ?? [])]) kept.add(need);
    }

    const pieces = await bucket.list(DATA);
    const uploadOf = (name: string) => name.split("/")[1];
    const live = new Set([
      ...[...this.#known.values()].map(({ upload }) => upload),
      ...pieces.flatMap(({ name, modifiedAtMs }) => (isOld(modifiedAtMs) ? [] : uploadOf(name))),
    ]);
    const orphans = pieces.filter(({ name }) => !live.has(uploadOf(name)));
    await inTurn.map(orphans, ({ name }) => bucket.remove(name));

    await inTurn.map(await bucket.list(STEPS), async ({ name, modifiedAtMs }) => {
      if (isOld(modifiedAtMs) && !this.#known.has(String(await bucket.get(name)))) await bucket.remove(name);
    });
  }

  async #read(listed: { key: string; etag: string }[]): Promise<void> {
    const known = new Map<string, Known>();
    await this.#depot.inTurn.map(listed, async ({ key, etag }) => {
      const before = this.#known.get(key);
      const label = before?.etag === etag ? before : await this.#depot.label(key);
      if (label) known.set(key, { etag, needs: label.needs, upload: label.upload });
    });
    this.#known = known;
  }
}
