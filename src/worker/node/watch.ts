/** What a node knows of its sandboxes and volumes beyond what its worker does. */
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Condition } from "../../contract/computer.ts";
import type { Status, Survey } from "../../contract/nodes.ts";
import type { Box } from "../box.ts";
import type { Worker } from "../worker.ts";
import { volumeIdsOf } from "./sandbox-saves.ts";

interface Notes {
  hasNetwork: boolean;
  hasLeaseOrPause: boolean;
  /** How many keep it awake, and when the last one let go. */
  wakers: number;
  wokenAtMs: number;
}

export class Watch {
  readonly #worker: Worker;
  readonly #boxes: ReadonlyMap<string, Box>;
  readonly #notes = new WeakMap<Box, Notes>();
  /** Emits a sandbox's id when its last waker lets go. */
  readonly #quiet = new EventEmitter().setMaxListeners(0);
  readonly #volumeUsedAtMs = new Map<string, number>();
  readonly #volumeUses = new Set<{ ids: string[] }>();

  constructor(worker: Worker) {
    this.#worker = worker;
    this.#boxes = worker.insides.boxes;
  }

  note(id: string, what: "hasNetwork" | "hasLeaseOrPause"): void {
    const box = this.#boxes.get(id);
    if (box) this.#notesOf(box)[what] = true;
  }

  /** For volumes that no sandbox has yet, or has no longer. */
  useVolumes(ids: string[]): Disposable {
    const use = { ids };
    this.#volumeUses.add(use);
    const release = () => {
      this.#volumeUses.delete(use);
      for (const id of ids) this.#volumeUsedAtMs.set(id, Date.now());
    };
    return { [Symbol.dispose]: release };
  }

  status(id: string): Status | undefined {
    const box = this.#boxes.get(id);
    return box && { condition: this.#conditionOf(box), meter: box.usage.meter() };
  }

  survey(): Survey {
    const inUse = new Set([...this.#volumeUses].flatMap(({ ids }) => ids));
    const sandboxes = [...this.#boxes].map(([id, box]) => {
      for (const volumeId of volumeIdsOf(box.body.record)) inUse.add(volumeId);
      const [{ activeAtMs, crashes }, notes] = [this.#conditionOf(box), this.#notesOf(box)];
      const isPutAway = Number.isFinite(box.pausedAtMs) && !box.isAlive && !box.body.isBusy;
      return { id, activeAtMs, crashes, isPutAway, isUnattended: !notes.hasNetwork || !notes.hasLeaseOrPause };
    });
    const [ids, usedAtMs, nowMs] = [new Set(this.#worker.volumes.ids()), this.#volumeUsedAtMs, Date.now()];
    for (const id of usedAtMs.keys()) if (!ids.has(id)) usedAtMs.delete(id);
    const volumes = [...ids].map((id) => {
      if (inUse.has(id) || !usedAtMs.has(id)) usedAtMs.set(id, nowMs);
      return { id, idleMs: inUse.has(id) ? null : nowMs - (usedAtMs.get(id) ?? nowMs) };
    });
    return { sandboxes, volumes };
  }

  /** The abort alone ends it, since its reader may never come back. */
  async *stayAwake(id: string, signal: AbortSignal): AsyncGenerator<void> {
    const box = this.#boxes.get(id);
    if (signal.aborted) return;
    const notes = box && this.#notesOf(box);
    let isHeld = true;
    const release = () => {
      if (!notes || !isHeld) return;
      isHeld = false;
      notes.wokenAtMs = Date.now();
      if (--notes.wakers === 0) this.#quiet.emit(id);
    };
    if (notes) notes.wakers++;
    signal.addEventListener("abort", release);
    try {
      yield;
      if (!signal.aborted) await once(signal, "abort");
    } finally {
      signal.removeEventListener("abort", release);
      release();
    }
  }

  async awaitQuiet(id: string, patienceMs: number): Promise<void> {
    const box = this.#boxes.get(id);
    if (!box || this.#notesOf(box).wakers === 0) return;
    const done = new AbortController();
    await Promise.race([once(this.#quiet, id, done), sleep(patienceMs, undefined, done)]);
    done.abort();
  }

  #notesOf(box: Box): Notes {
    const notes = this.#notes.get(box) ?? { hasNetwork: false, hasLeaseOrPause: false, wakers: 0, wokenAtMs: 0 };
    this.#notes.set(box, notes);
    return notes;
  }

  #conditionOf(box: Box): Condition {
    const [{ condition }, { wakers, wokenAtMs }] = [box, this.#notesOf(box)];
    return { ...condition, activeAtMs: wakers > 0 ? Date.now() : Math.max(condition.activeAtMs, wokenAtMs) };
  }
}
