import { MIB } from "../contract/units.ts";
import type { Cgroup } from "./cgroup.ts";

/** Faster than a program fills memory, so that the next look comes before the limit is reached. */
const FILL_BYTES_PER_MS = 4 * MIB;
const MIN_INTERVAL_MS = 5;
const MAX_INTERVAL_MS = 500;
/** gVisor gives a dead process's memory back gradually. Until it has, another kill would hit a bystander. */
const RELEASE_WAIT_MS = 2000;
const REGROWTH_BYTES = 32 * MIB;

export interface Guarded {
  cgroup: Cgroup;
  limitBytes: number;
  /** The group's count of the host's kills, when this run began. */
  hostKills: number;
  killLargest(): Promise<unknown>;
  /** Cgroup v1 kills one process of gVisor's, which leaves the rest hanging. */
  onHostKill(): void;
}

/**
 * Keeps a guest within its memory by having the init kill the largest process. The host's own limit is a little
 * higher and kills the whole sandbox, so an init that ignores this gains nothing. Returns how to stop.
 */
export function guardMemory({ cgroup, limitBytes, hostKills, killLargest, onHostKill }: Guarded): () => void {
  let lastKill: { doneAtMs: number; lowestBytes: number } | undefined;

  function actOnExcess(heldBytes: number): void {
    if (lastKill) {
      // The victim goes on growing until the kill is done.
      if (lastKill.doneAtMs > Date.now()) return;
      lastKill.lowestBytes = Math.min(lastKill.lowestBytes, heldBytes);
      const isRegrowing = heldBytes > lastKill.lowestBytes + REGROWTH_BYTES;
      if (!isRegrowing && Date.now() < lastKill.doneAtMs + RELEASE_WAIT_MS) return;
    }
    const kill = { doneAtMs: Number.POSITIVE_INFINITY, lowestBytes: Number.POSITIVE_INFINITY };
    const done = () => Object.assign(kill, { doneAtMs: Date.now() });
    lastKill = kill;
    killLargest().then(done, done);
  }

  function look(): void {
    if (!cgroup.exists) return;
    if (cgroup.hostMemoryKills() > hostKills) {
      onHostKill();
      return;
    }
    const heldBytes = cgroup.heldMemoryBytes();
    if (heldBytes > limitBytes) actOnExcess(heldBytes);
    else lastKill = undefined;
    const safeMs = (limitBytes - heldBytes) / FILL_BYTES_PER_MS;
    timer = setTimeout(look, Math.min(Math.max(safeMs, MIN_INTERVAL_MS), MAX_INTERVAL_MS)).unref();
  }

  // A guest is frozen when idle, holding next to nothing, so even its first look can wait.
  let timer = setTimeout(look, Math.min(limitBytes / 4 / FILL_BYTES_PER_MS, MAX_INTERVAL_MS / 10)).unref();
  return () => clearTimeout(timer);
}
