import { setTimeout as sleep } from "node:timers/promises";
import { MIB } from "../contract/units.ts";
import type { Cgroup } from "./cgroup.ts";
import { Op } from "./link/frames.ts";
import type { Link } from "./link/link.ts";

/** Faster than a program fills memory, so that the next look comes before the limit is reached. */
const FILL_BYTES_PER_MS = 4 * MIB;
const MIN_INTERVAL_MS = 5;
const MAX_INTERVAL_MS = 500;
/** gVisor gives a dead process's memory back gradually. Until it has, another kill would hit a bystander. */
const RELEASE_WAIT_MS = 2000;
const REGROWTH_BYTES = 32 * MIB;

/**
 * Keeps a guest within its memory by having the init kill the largest process. The host's own limit is a little
 * higher and kills the whole sandbox, so an init that ignores this gains nothing. Returns how to stop.
 */
export function guardMemory(cgroup: Cgroup, link: Link, limitBytes: number): () => void {
  let stopped = false;
  const pause = (ms: number) => sleep(ms, undefined, { ref: false });

  async function killAndAwaitRelease(): Promise<void> {
    await link.call(Op.killLargest).catch(() => {});
    const deadlineMs = Date.now() + RELEASE_WAIT_MS;
    for (
      let lowestBytes = Number.POSITIVE_INFINITY;
      !stopped && Date.now() < deadlineMs;
      await pause(MIN_INTERVAL_MS)
    ) {
      const heldBytes = cgroup.heldMemoryBytes();
      lowestBytes = Math.min(lowestBytes, heldBytes);
      if (heldBytes <= limitBytes || heldBytes > lowestBytes + REGROWTH_BYTES) return;
    }
  }

  async function watch(): Promise<void> {
    // A guest that has just woken held no more than its limit when it was frozen.
    for (await pause(MIN_INTERVAL_MS); !stopped; ) {
      const spareBytes = limitBytes - cgroup.heldMemoryBytes();
      if (spareBytes < 0) await killAndAwaitRelease();
      else await pause(Math.min(Math.max(spareBytes / FILL_BYTES_PER_MS, MIN_INTERVAL_MS), MAX_INTERVAL_MS));
    }
  }

  // Reading fails only once the group is gone, and the sandbox with it.
  watch().catch(() => {});
  return () => {
    stopped = true;
  };
}
