/** What a new server does with the folders and control groups that the last one left. */
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import { rehome } from "./backup/rehome.ts";
import { Box } from "./box.ts";
import { RECORD_FILE } from "./box-record.ts";
import { Cgroup } from "./cgroup.ts";
import { type CgroupPaths, childOf, foldersOf } from "./cgroup-layout.ts";
import type { FairQueue } from "./fairness.ts";
import { removeWithDisk } from "./folder-disk.ts";
import type { BoxSettings } from "./settings.ts";

const UNREADABLE_FOLDER = "unreadable";

interface Leftovers {
  parent: string;
  /** False for the pool's, which hold nobody's files. */
  areClaimed: boolean;
  /** Gets each sandbox, with its folder's name. */
  keep(name: string, box: Box): void;
}

/** Its record is damaged or a later Corral's, or the disk failed to give it. Its owner's files may still be sound. */
function setAside({ home, log }: BoxSettings, dir: string): void {
  const message = "cannot read a sandbox's record; its files are kept until the operator deletes them";
  try {
    mkdirSync(join(home, UNREADABLE_FOLDER), { recursive: true, mode: 0o700 });
    const keptIn = mkdtempSync(join(home, UNREADABLE_FOLDER, `${basename(dir)}-`));
    renameSync(dir, keptIn);
    log.error({ dir: keptIn }, message);
  } catch (err) {
    // A full disk must not keep the other sandboxes from being served. The next start tries again.
    log.error({ err, dir }, message);
  }
}

export async function recoverBoxes(
  settings: BoxSettings,
  cgroups: CgroupPaths,
  boots: FairQueue,
  { parent, areClaimed, keep }: Leftovers,
): Promise<void> {
  mkdirSync(parent, { recursive: true, mode: 0o700 });
  await boots.all.map(readdirSync(parent), async (name) => {
    const dir = join(parent, name);
    rehome(dir, cgroups);
    const box = await Box.recover(settings, dir, cgroups);
    if (box) keep(name, box);
    else if (areClaimed && existsSync(join(dir, RECORD_FILE))) setAside(settings, dir);
    // Without a record nothing had been acquired yet, or all of it had been given back.
    else await removeWithDisk(dir);
  });
}

/** Groups whose folder someone deleted from under them. */
export async function removeStrayGroups(cgroups: CgroupPaths, boxes: Box[]): Promise<void> {
  const known = new Set(boxes.map((box) => box.name));
  const groups = foldersOf(cgroups)
    .filter((folder) => existsSync(folder))
    .flatMap((folder) => readdirSync(folder, { withFileTypes: true }))
    .filter((entry) => entry.isDirectory() && !known.has(entry.name));
  for (const { name } of groups) await new Cgroup(childOf(cgroups, name)).remove();
}
