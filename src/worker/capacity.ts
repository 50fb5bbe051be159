/** A shape is a cap and reserves nothing, so sandboxes are admitted by what the machine really has free. */
import { readFileSync } from "node:fs";
import { freemem } from "node:os";
import pLimit from "p-limit";
import { onEveryBeat } from "../contract/beat.ts";
import { CorralError } from "../contract/errors.ts";
import { KIB, MIB } from "../contract/units.ts";
import type { Box } from "./box.ts";
import type { Pool } from "./pool.ts";
import type { WorkerSettings } from "./settings.ts";
import { freeBytesAt } from "./space/du.ts";

const DISK_CHECK_MS = 250;
/** With less than this free, or than a quarter of the reserve, the disk is about to run out. */
const LAST_DISK_MIB = 256;
const FLUSHES_AT_ONCE = 8;

function hostUnwrittenBytes(): number {
  const lines = readFileSync("/proc/meminfo", "utf8").matchAll(/^(?:Dirty|Writeback): +(\d+)/gm);
  return [...lines].reduce((sum, [, kib]) => sum + Number(kib) * KIB, 0);
}

/** Gigabytes of a guest's writes can wait in memory, and freezing it does not keep them from the disk. */
function freeDiskMib({ home, minFreeDiskMib }: WorkerSettings, boxes: Iterable<Box>): number {
  let freeBytes = freeBytesAt(home);
  // Asking every sandbox is slow, and needless while all that the machine has to write would fit.
  if (freeBytes - hostUnwrittenBytes() < minFreeDiskMib * MIB) {
    for (const box of boxes) freeBytes -= box.unwrittenBytes();
  }
  return Math.max(0, Math.floor(freeBytes / MIB));
}

export function requireDisk(settings: WorkerSettings, boxes: Iterable<Box>, bytes: number): void {
  const spareMib = Math.max(freeDiskMib(settings, boxes) - settings.minFreeDiskMib, 0);
  if (bytes <= spareMib * MIB) return;
  const message = `This needs ${Math.ceil(bytes / MIB)} MiB of the host's disk, which has ${spareMib} to spare. Nothing was lost.`;
  throw new CorralError("disk_full", `${message} Delete snapshots or close sandboxes.`);
}

const lastDiskMib = ({ minFreeDiskMib }: WorkerSettings) => Math.min(minFreeDiskMib / 4, LAST_DISK_MIB);

/** For one that has just booted. A disk that ran out meanwhile, or is about to, could leave its home half made. */
export function requireSoundDisk(settings: WorkerSettings, body: { hasDiskFailed: boolean }): void {
  if (freeDiskMib(settings, []) >= lastDiskMib(settings) && !body.hasDiskFailed) return;
  throw new CorralError("disk_full", "The host's disk ran out while the sandbox was being made. Try again later.");
}

/** A tenant with fewer sandboxes than this may use the last of the machine's memory and disk. */
const MODEST_SANDBOXES = 10;

/**
 * Why the machine cannot take another sandbox, if it cannot. A tenant that already has `owned` of them is turned away
 * sooner, so that the last of everything is left for the others.
 */
export function findShortage(
  settings: WorkerSettings,
  boxes: Map<string, Box>,
  { creating = 0, owned = 0 } = {},
): CorralError | undefined {
  const full = (because: string, setting: string) =>
    new CorralError(
      "at_capacity",
      `This machine is full: ${because}. Close a sandbox or try later; the operator's setting is limits.${setting}.`,
      { retryAfterS: 5 },
    );
  const sandboxCount = [...boxes.values()].filter((box) => box.isAlive).length + creating;
  const keptPlaces = Math.floor(settings.maxSandboxes / 10);
  if (sandboxCount >= settings.maxSandboxes) return full(`it runs ${sandboxCount} sandboxes`, "max_sandboxes");
  if (sandboxCount >= settings.maxSandboxes - keptPlaces && owned >= keptPlaces) {
    return full(`its last ${keptPlaces} places are kept for keys with fewer sandboxes than this one`, "max_sandboxes");
  }
  const margin = owned < MODEST_SANDBOXES ? 1 : 2;
  const memoryMib = Math.floor(freemem() / MIB);
  if (memoryMib < margin * settings.minFreeMemoryMib) {
    return full(`only ${memoryMib} MiB of memory is free`, "min_free_memory_mib");
  }
  const diskMib = freeDiskMib(settings, boxes.values());
  if (diskMib < margin * settings.minFreeDiskMib)
    return full(`only ${diskMib} MiB of disk is free`, "min_free_disk_mib");
  return undefined;
}

async function writeOut({ log }: WorkerSettings, boxes: Box[]): Promise<void> {
  log.warn({ count: boxes.length }, "the host's disk is about to run out; froze sandboxes");
  for (const box of boxes) box.setStarved(true);
  await pLimit(FLUSHES_AT_ONCE).map(boxes, (box) => box.body.flushDisk());
  log.info({ count: boxes.length }, "wrote the frozen sandboxes' disks out");
}

/**
 * Disks are sparse, so together they can outgrow the host's. Below the reserve, each sandbox whose disk grows is
 * frozen until there is room again. Something else may go on to take the rest, so before that every sandbox is frozen
 * and its disk written out. Returns how to stop.
 */
export function guardHostDisk(settings: WorkerSettings, boxes: () => Iterable<Box>, pool: Pool): () => void {
  const bytesWhenLow = new Map<Box, number>();
  const flushed = new Set<Box>();
  return onEveryBeat(DISK_CHECK_MS, () => {
    const freeMib = freeDiskMib(settings, boxes());
    if (freeMib >= settings.minFreeDiskMib) {
      for (const box of [...bytesWhenLow.keys(), ...flushed]) box.setStarved(false);
      if (flushed.size > 0) settings.log.info({ freeMib }, "the host's disk has room again");
      for (const box of flushed) void box.body.checkDisk();
      bytesWhenLow.clear();
      flushed.clear();
      return;
    }
    if (freeMib < lastDiskMib(settings)) {
      const rest = [...boxes(), ...pool.ready].filter((box) => !flushed.has(box));
      for (const box of rest) flushed.add(box);
      if (rest.length > 0) void writeOut(settings, rest);
    }
    for (const box of boxes()) {
      if (!box.isThawed) continue;
      const bytes = box.diskBytes() + box.unwrittenBytes();
      if (!bytesWhenLow.has(box)) bytesWhenLow.set(box, bytes);
      if (bytes <= (bytesWhenLow.get(box) ?? 0) + 8 * MIB) continue;
      settings.log.warn({ box: box.name }, "the host's disk is nearly full; froze a sandbox that was filling it");
      box.setStarved(true);
    }
  });
}
