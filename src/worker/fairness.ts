/** Keeps one key from taking the whole machine. A key is a "tenant" here, since the worker knows nothing else of it. */
import { LRUCache } from "lru-cache";
import pLimit, { type LimitFunction } from "p-limit";
import { onEveryBeat } from "../contract/beat.ts";
import type { Box } from "./box.ts";

const SHARE_CHECK_MS = 500;

/** Runs so many jobs at once. A tenant's backlog waits in a line of its own, so another's job is never behind it. */
export class FairQueue {
  readonly all: LimitFunction;
  readonly #lines: LRUCache<string, LimitFunction>;

  constructor(concurrency: number) {
    this.all = pLimit(concurrency);
    // One place is left to the others, however long a tenant's jobs take.
    this.#lines = new LRUCache({ max: 1000, memoMethod: () => pLimit(Math.max(concurrency - 1, 1)) });
  }

  run<Result>(tenant: string, job: () => Result | Promise<Result>): Promise<Result> {
    return this.#lines.memo(tenant)(() => this.all(job));
  }
}

/** When the CPUs are contended, each tenant gets an equal part, however many sandboxes it runs. Returns how to stop. */
export function shareCpu(boxes: () => Iterable<Box>): () => void {
  return onEveryBeat(SHARE_CHECK_MS, () => {
    const awake = [...boxes()].filter((box) => box.isThawed);
    const counts = new Map<string, number>();
    for (const { tenant } of awake) counts.set(tenant, (counts.get(tenant) ?? 0) + 1);
    for (const box of awake) box.setCpuShare(1 / (counts.get(box.tenant) ?? 1));
  });
}
