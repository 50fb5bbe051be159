import { freemem } from "node:os";
import { onEveryBeat } from "../../contract/beat.ts";
import { MIB } from "../../contract/units.ts";
import type { Box } from "../box.ts";
import type { WorkerSettings } from "../settings.ts";

const CHECK_MS = 500;
const RETRY_MS = 10 * 60_000;
/** Memory is short at this many times the reserve, which is before any create is refused for it. */
const PRESSURE = 3;

/** Moves paused sandboxes to the disk, the longest paused first and one at a time. Returns how to stop. */
export function unloadPaused(settings: WorkerSettings, boxes: () => Iterable<Box>): () => Promise<void> {
  let saving: Promise<void> | undefined;
  const stop = onEveryBeat(CHECK_MS, () => {
    if (saving) return;
    const isShort = freemem() < PRESSURE * settings.minFreeMemoryMib * MIB;
    const latestMs = Date.now() - (isShort ? 0 : settings.toDiskAfterMs);
    const [box] = [...boxes()]
      .filter((each) => each.isAlive && each.body.runtime.control)
      .filter((each) => each.pausedAtMs <= latestMs && each.saveFailedAtMs < Date.now() - RETRY_MS)
      .sort((a, b) => a.pausedAtMs - b.pausedAtMs);
    saving = box?.saveToDisk().finally(() => {
      saving = undefined;
    });
  });
  return async () => {
    stop();
    await saving;
  };
}
