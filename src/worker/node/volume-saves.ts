/** Puts volumes in the bucket, and takes them from it. */
import { existsSync, renameSync, statSync, truncateSync } from "node:fs";
import { dirname, join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { Save } from "../../contract/nodes.ts";
import { MIB } from "../../contract/units.ts";
import { runTool, syncToDisk } from "../state/tools.ts";
import { ext4Volume } from "../volume-formats.ts";
import type { Worker } from "../worker.ts";
import { syncFiles } from "./folders.ts";
import type { Library } from "./library.ts";
import { ONCE_UNMOUNTED, stillHere, volumeIdsOf } from "./sandbox-saves.ts";

/**
 * All of a volume's room is taken, and tar looks for holes only in a file that is longer than its room. With a hole at
 * its end, tar also passes over all that has never been written. It is under a MiB, so the true size is never in doubt.
 */
const TAIL_BYTES = MIB - 4096;

const parentOf = (worker: Worker) => join(worker.insides.settings.home, "volumes");

function refuseIfHeld(worker: Worker, id: string): void {
  for (const [sandboxId, box] of worker.insides.boxes) {
    if (!volumeIdsOf(box.body.record).includes(id)) continue;
    throw new CorralError("volume_in_use", `The sandbox ${sandboxId} has the volume. Move or close it first.`);
  }
}

export function shelveVolume(worker: Worker, library: Library, id: string): Promise<Save> {
  refuseIfHeld(worker, id);
  return storeVolume(worker, library, id);
}

/** No sandbox that has it may be in memory. */
export async function storeVolume(worker: Worker, library: Library, id: string): Promise<Save> {
  const file = join(parentOf(worker), id, ext4Volume.name);
  if (!existsSync(file)) throw new CorralError("volume_not_found", `The volume ${id} is not on this node.`);
  await runTool("flock", [...ONCE_UNMOUNTED, file, "true"]);
  const sizeBytes = statSync(file).size - (statSync(file).size % MIB);
  const save = { key: `volumes/${id}-${newId("")}`, atMs: Date.now(), sizeBytes };
  truncateSync(file, sizeBytes + TAIL_BYTES);
  try {
    const { mtimeMs } = statSync(file);
    await library.store(save.key, dirname(file), sizeBytes, [ext4Volume.name]);
    if (statSync(file).mtimeMs === mtimeMs) return save;
    throw new CorralError("volume_in_use", "The volume was mounted while it was being put away. Try again.");
  } finally {
    if (existsSync(file)) truncateSync(file, sizeBytes);
  }
}

export function fetchVolume(worker: Worker, library: Library, id: string, save: Save): Promise<void> {
  return library.unpack(save.key, async (draft, { sizeBytes }) => {
    truncateSync(join(draft, ext4Volume.name), sizeBytes);
    await runTool("fallocate", [`--length=${sizeBytes}`, join(draft, ext4Volume.name)]);
    await syncFiles(draft);
    if (existsSync(join(parentOf(worker), id))) throw stillHere(id);
    renameSync(draft, join(parentOf(worker), id));
    await syncToDisk(parentOf(worker));
  });
}
