/** What a new server does with the folders and control groups that the last one left. */
import { existsSync, mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { rehome } from "./backup/rehome.ts";
import { Box } from "./box.ts";
import { Cgroup } from "./cgroup.ts";
import { type CgroupPaths, childOf, foldersOf } from "./cgroup-layout.ts";
import type { FairQueue } from "./fairness.ts";
import { removeWithDisk } from "./folder-disk.ts";
import type { BoxSettings } from "./settings.ts";

/** Hands each sandbox in `parent` to `keep`, with its folder's name. */
export async function recoverBoxes(
  settings: BoxSettings,
  parent: string,
  cgroups: CgroupPaths,
  boots: FairQueue,
  keep: (name: string, box: Box) => void,
): Promise<void> {
  mkdirSync(parent, { recursive: true, mode: 0o700 });
  await boots.all.map(readdirSync(parent), async (name) => {
    rehome(join(parent, name), cgroups);
    const box = await Box.recover(settings, join(parent, name), cgroups);
    if (box) keep(name, box);
    // Without a record nothing had been acquired yet, or all of it had been given back.
    else await removeWithDisk(join(parent, name));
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
