/** Which images, programs and trust layers this installation still needs. */
import { join } from "node:path";
import { type Runtime, readRecord } from "../box-record.ts";
import type { BoxSettings } from "../settings.ts";
import { MEMORY_DIR, readImageManifest } from "../state/memory-image.ts";
import { lineageOf } from "../state/snapshots.ts";

const pathsOf = (runtime?: Runtime) => (runtime ? [runtime.runscPath, runtime.guestDir, runtime.trustDir] : []);
const savedIn = (dir: string) => pathsOf(readImageManifest(join(dir, MEMORY_DIR))?.runtime);

function neededByBox(dir: string): string[] {
  const record = readRecord(dir);
  if (!record) throw new Error(`${dir} has no record`);
  return [record.imageDir, ...pathsOf(record.runtime), ...savedIn(dir)];
}

/** Undefined if a record cannot be read, as while it is being made, since that one might need anything. */
export function neededPaths(settings: BoxSettings, boxDirs: string[], snapshotDirs: string[]): string[] | undefined {
  const { runscPath, keeperPath, guestDir, images, trustLayerFor } = settings;
  try {
    const imageDirs = Object.values(images);
    return [
      ...new Set([
        ...[runscPath, keeperPath, guestDir, ...imageDirs, ...imageDirs.map((dir) => trustLayerFor(dir))],
        ...boxDirs.flatMap(neededByBox),
        ...snapshotDirs.flatMap((dir) => [lineageOf(dir).imageDir, ...savedIn(dir)]),
      ]),
    ];
  } catch {
    return undefined;
  }
}
