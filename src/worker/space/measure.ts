/** Measures what an installation keeps on this machine. It deletes nothing. */
import { realpathSync } from "node:fs";
import { basename, join } from "node:path";
import type { MeasuredItem, Space, SpaceKind } from "../../contract/space.ts";
import { CONTEXTS_FOLDER } from "../layers/contexts.ts";
import { LAYERS_FOLDER } from "../layers/store.ts";
import type { BoxSettings } from "../settings.ts";
import { MEMORY_DIR } from "../state/memory-image.ts";
import { bytesOnDisk, freeBytesAt } from "./du.ts";
import { within } from "./references.ts";
import type { SharedAssets } from "./shared-assets.ts";

type Place = Omit<MeasuredItem, "size_bytes"> & { path: string };

function placeAt(kind: SpaceKind, path: string, name = basename(path)): Place {
  return { kind, name, path, unused: false };
}

/** Snapshots come first, since a sandbox borrows a snapshot's memory and not the other way round. */
function tenantPlaces(boxDirs: string[], snapshotDirs: string[]): Place[] {
  return [
    ...snapshotDirs.map((dir) => placeAt("snapshots", dir)),
    ...boxDirs.map((dir) => placeAt("saved_memory", join(dir, MEMORY_DIR), basename(dir))),
    ...boxDirs.map((dir) => placeAt("sandboxes", dir)),
  ];
}

function machinePlaces({ home, assetsDir }: BoxSettings, unused: string[]): Place[] {
  const files = (kind: SpaceKind, prefix: string) =>
    within(home).flatMap((path) => (basename(path).startsWith(prefix) ? placeAt(kind, path) : []));
  return [
    ...within(join(home, "pool")).map((dir) => placeAt("pool", dir)),
    ...within(join(home, "images", "roots")).map((dir) => placeAt("images", dir)),
    ...within(join(home, CONTEXTS_FOLDER)).map((path) => placeAt("build_contexts", path)),
    ...within(assetsDir).map((dir) => ({ ...placeAt("assets", dir), unused: unused.includes(dir) })),
    ...within(join(home, "trust")).map((dir) => placeAt("trust", dir)),
    ...files("database", "corral.db"),
    ...files("logs", "server.log"),
    placeAt("other", realpathSync(home), "home"),
  ];
}

/** With `onlyIds`, just those sandboxes, snapshots and volumes, so that their sizes tell nothing of anyone else's. */
export async function measureSpace(settings: BoxSettings, assets: SharedAssets, onlyIds?: string[]): Promise<Space> {
  const wanted = onlyIds && new Set(onlyIds);
  const dirsIn = (folder: string) =>
    within(join(settings.home, folder)).filter((dir) => wanted?.has(basename(dir)) ?? true);
  const [boxDirs, snapshotDirs] = [dirsIn("sandboxes"), dirsIn("snapshots")];
  const places = [
    ...tenantPlaces(boxDirs, snapshotDirs),
    ...dirsIn("volumes").map((dir) => placeAt("volumes", dir)),
    ...dirsIn(LAYERS_FOLDER).map((dir) => placeAt("templates", dir)),
    ...(wanted ? [] : machinePlaces(settings, assets.unused())),
  ];
  const sizes = await bytesOnDisk(places.map(({ path }) => path));
  return {
    items: places.flatMap(({ path, ...item }) => {
      const size_bytes = sizes.get(path);
      return size_bytes === undefined ? [] : { ...item, size_bytes };
    }),
    freeBytes: freeBytesAt(settings.home),
  };
}
