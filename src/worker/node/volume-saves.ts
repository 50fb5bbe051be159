/** Puts volumes in the bucket, and takes them from it. */
import { existsSync, renameSync, statSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { Save } from "../../contract/nodes.ts";
import type { Box } from "../box.ts";
import { runTool, syncToDisk } from "../state/tools.ts";
import { ext4Volume } from "../volume-formats.ts";
import type { Worker } from "../worker.ts";
import { syncFiles } from "./folders.ts";
import type { Library } from "./library.ts";
import { ONCE_UNMOUNTED, volumeIdsOf } from "./sandbox-saves.ts";

const parentOf = (worker: Worker) => join(worker.insides.settings.home, "volumes");

function refuseIfHeld(worker: Worker, id: string, counts: (box: Box) => boolean): void {
  for (const [sandboxId, box] of worker.insides.boxes) {
    if (!counts(box) || !volumeIdsOf(box.body.record).includes(id)) continue;
    throw new CorralError("volume_in_use", `The sandbox ${sandboxId} has the volume. Move or close it first.`);
  }
}

export function shelveVolume(worker: Worker, library: Library, id: string): Promise<Save> {
  refuseIfHeld(worker, id, () => true);
  return storeVolume(worker, library, id);
}

/** No sandbox that has it may be in memory. */
export async function storeVolume(worker: Worker, library: Library, id: string): Promise<Save> {
  const file = join(parentOf(worker), id, ext4Volume.name);
  if (!existsSync(file)) throw new CorralError("volume_not_found", `The volume ${id} is not on this node.`);
  await using stage = library.newDraft();
  // All its room is taken, so tar would see no holes in the file itself.
  const copy = ["cp", "--sparse=always", "--", file, join(stage.dir, ext4Volume.name)];
  await runTool("flock", [...ONCE_UNMOUNTED, file, ...copy]);
  const save = { key: `volumes/${id}-${newId("")}`, atMs: Date.now(), sizeBytes: statSync(file).size };
  await library.store(save.key, stage.dir, save.sizeBytes);
  return save;
}

export function fetchVolume(worker: Worker, library: Library, id: string, save: Save): Promise<void> {
  return library.unpack(save.key, async (draft, { sizeBytes }) => {
    await runTool("fallocate", [`--length=${sizeBytes}`, join(draft, ext4Volume.name)]);
    await syncFiles(draft);
    refuseIfHeld(worker, id, (box) => box.isAlive);
    await worker.volumes.remove(id);
    renameSync(draft, join(parentOf(worker), id));
    await syncToDisk(parentOf(worker));
  });
}
