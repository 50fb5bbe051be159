/** The paths of the host that a home's records hold, which a restore elsewhere must change. */
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { RECORD_FILE } from "../box-record.ts";
import { LAYER_MANIFEST } from "../layers/stack.ts";
import { LAYERS_FOLDER } from "../layers/store.ts";
import { within } from "../space/references.ts";
import { MANIFEST, MEMORY_DIR } from "../state/memory-image.ts";

export type Move = (path: string) => string;

const RECORDS = {
  sandboxes: [RECORD_FILE, join(MEMORY_DIR, MANIFEST)],
  snapshots: ["snapshot.json", join(MEMORY_DIR, MANIFEST)],
  [LAYERS_FOLDER]: [LAYER_MANIFEST],
};
const PATH_FIELDS = ["imageDir", "parentDir", "runscPath", "guestDir", "trustDir", "file"];

/** Of one sandbox's, snapshot's or layer's folder. */
export const recordsOf = (dir: string): string[] =>
  [...new Set(Object.values(RECORDS).flat())].map((name) => join(dir, name)).filter((path) => existsSync(path));

export function recordsIn(home: string): string[] {
  return Object.entries(RECORDS)
    .flatMap(([folder, names]) => within(join(home, folder)).flatMap((dir) => names.map((name) => join(dir, name))))
    .filter((path) => existsSync(path));
}

/** The record, and those of its parts that hold paths. A service's variables may have any name, and are not looked into. */
function read(path: string): { record: unknown; holders: Record<string, unknown>[] } {
  try {
    const record = JSON.parse(readFileSync(path, "utf8"));
    return { record, holders: [record, record.runtime ?? {}, ...(record.volumes ?? [])] };
  } catch {
    // One that was damaged before the backup stays so, and costs nothing else its place.
    return { record: undefined, holders: [] };
  }
}

/** What the thing cannot be used without. A runtime's program is set-up's, and a guest that boots takes the newest init. */
export function needsOf(recordPath: string): string[] {
  const fields = ["imageDir", "parentDir", ...(recordPath.endsWith(MANIFEST) ? ["guestDir"] : [])];
  const values = read(recordPath).holders.flatMap((holder) => fields.map((field) => holder[field]));
  return values.filter((value) => typeof value === "string");
}

export function movePaths(recordPath: string, move: Move): void {
  const { record, holders } = read(recordPath);
  if (record === undefined) return;
  for (const holder of holders) {
    for (const field of PATH_FIELDS) if (typeof holder[field] === "string") holder[field] = move(holder[field]);
  }
  // By a rename, since a saved memory's files are shared by hard links and must each be moved only once.
  writeFileSync(`${recordPath}.new`, JSON.stringify(record), { mode: 0o600 });
  renameSync(`${recordPath}.new`, recordPath);
}

/** A record keeps the home as it was then spelt, perhaps through a link. `dir` has the files that are to be `home`'s. */
export function moveIntoHome(move: Move, dir: string, home: string): Move {
  return (path) => {
    const moved = move(path);
    const inHome = moved === path && /.*\/((?:volumes|images|layers)\/.+)$/.exec(path)?.[1];
    return inHome && existsSync(join(dir, inHome)) ? join(home, inHome) : moved;
  };
}

/** The longest folder that a path lies in decides. */
export function moveBetween(folders: [from: string, to: string][]): Move {
  const sorted = folders.map(([from, to]) => [join(from, "/"), to]).sort(([a = ""], [b = ""]) => b.length - a.length);
  return (path) => {
    const [from = "", to] = sorted.find(([folder = ""]) => path.startsWith(folder)) ?? [];
    return to === undefined ? path : join(to, path.slice(from.length));
  };
}
