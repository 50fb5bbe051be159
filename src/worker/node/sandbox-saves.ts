/** Puts sandboxes in the bucket, and takes them from it. */
import { existsSync, linkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { NodeService, SandboxSave } from "../../contract/nodes.ts";
import { DEFAULT_ISOLATION } from "../../contract/tiers.ts";
import type { Box } from "../box.ts";
import { type BoxRecord, readRecord, writeRecord } from "../box-record.ts";
import { DISK_FILE } from "../disk.ts";
import { removeTree } from "../space/drafts.ts";
import { linkImage, MEMORY_DIR } from "../state/memory-image.ts";
import { copyStandIns } from "../state/snapshots.ts";
import { runTool, syncToDisk } from "../state/tools.ts";
import type { Worker } from "../worker.ts";
import { syncFiles } from "./folders.ts";
import type { Library } from "./library.ts";
import { processorOfThisMachine } from "./processor.ts";

/** A loop device keeps its lock until the last of the file system has been written. */
export const ONCE_UNMOUNTED = ["--shared", "--timeout=60"];

export const volumeIdsOf = ({ volumes }: BoxRecord): string[] => volumes.map(({ file }) => basename(dirname(file)));

function countCrash({ body }: Box, cause: string): void {
  body.change({ crashes: body.record.crashes + 1, lastCrash: cause });
}

/** Leaves a paused sandbox with nothing in memory. */
async function putAway(box: Box): Promise<void> {
  if (box.body.runtime.control) {
    await box.saveToDisk();
    const { saveFailure } = box.condition;
    if (box.isAlive && saveFailure) throw new CorralError("save_failed", saveFailure);
  } else if (box.isAlive) {
    const cause = "it had to leave its machine, and its isolation cannot save memory";
    await box.body.stop(new CorralError("sandbox_crashed", `The sandbox's processes were ended, because ${cause}.`));
    countCrash(box, cause);
  }
}

export async function shelveSandbox(worker: Worker, library: Library, id: string): Promise<SandboxSave> {
  const box = worker.insides.boxes.get(id);
  if (!box) throw new CorralError("sandbox_ended", `The sandbox ${id} is not on this node.`);
  if (!Number.isFinite(box.pausedAtMs)) throw new CorralError("invalid_request", `Pause ${id} before it is shelved.`);
  await putAway(box);
  const { body } = box;
  const stored = await body.whileUnloaded(async () => {
    await runTool("flock", [...ONCE_UNMOUNTED, join(body.dir, DISK_FILE), "true"]);
    await using stage = library.newDraft();
    linkSync(join(body.dir, DISK_FILE), join(stage.dir, DISK_FILE));
    if (body.hasSavedMemory) linkImage(join(body.dir, MEMORY_DIR), join(stage.dir, MEMORY_DIR));
    copyStandIns(body.dir, stage.dir);
    const [{ cgroup: _, ...record }, meter] = [body.record, box.usage.meter()];
    // It gets a control group from the worker that takes it in.
    writeRecord(stage.dir, { ...record, booted: false, pastCpuUs: meter.cpuUs } as BoxRecord);
    const save = { key: `sandboxes/${id}-${newId("")}`, atMs: Date.now(), sizeBytes: meter.diskBytes };
    using _pin = library.pin(library.places.keyOf(record.imageDir));
    await library.store(save.key, stage.dir, save.sizeBytes);
    return { ...save, meter };
  });
  const { isolation = DEFAULT_ISOLATION } = body.record;
  const [processor, volumeIds] = [processorOfThisMachine(), volumeIdsOf(body.record)];
  return { ...stored, condition: box.condition, processor, isolation, shape: body.record.shape, volumeIds };
}

/** A fetch that its caller gave up on may end late, and must not replace a copy that has become the truth. */
export const stillHere = (id: string): CorralError =>
  new CorralError("at_capacity", `The node still has an older copy of ${id}. Try again.`, { retryAfterS: 1 });

type How = Parameters<NodeService["fetch"]>[2];

export function fetchSandbox(worker: Worker, library: Library, id: string, save: SandboxSave, how: How): Promise<void> {
  return library.unpack(save.key, async (draft) => {
    const record = readRecord(draft);
    if (!record) throw new CorralError("unsupported", `${save.key} was saved by a later Corral. Upgrade this node.`);
    const absent = record.volumes.find(({ file }) => !existsSync(file));
    if (absent) throw new CorralError("volume_not_found", `The volume at ${absent.path} is not on this node yet.`);
    const isForeign = save.processor !== processorOfThisMachine() && existsSync(join(draft, MEMORY_DIR));
    if (!how.withMemory || isForeign) await removeTree(join(draft, MEMORY_DIR));
    const loss = how.loss ?? (how.withMemory && isForeign ? "it was moved to another kind of processor" : undefined);

    const crashes = Math.max(record.crashes, save.condition.crashes);
    writeRecord(draft, {
      ...record,
      pastCpuUs: Math.max(record.pastCpuUs, save.meter.cpuUs),
      ...(loss === undefined ? { crashes } : { crashes: crashes + 1, lastCrash: loss }),
    });
    await syncFiles(draft);
    const box = await worker.adopt(id, draft);
    if (!box) throw stillHere(id);
    box.pause("The sandbox has just been moved. Try again.");
    box.usage.carryAwakeTime(save.meter.awakeMs);
    await syncToDisk(dirname(box.body.dir));
  });
}
