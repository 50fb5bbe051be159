/** A disk of plain folders travels in a backup as one tar file. */
import { existsSync, linkSync, mkdtempSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import { STAND_INS_FILE } from "../../gate/gates.ts";
import { FOLDERS_ARCHIVE, folderDisk, packFolders, unpackFolders } from "../folder-disk.ts";
import type { BoxSettings } from "../settings.ts";
import { linkImage, MEMORY_DIR } from "../state/memory-image.ts";
import { isOutOfSpace, saveFailure } from "../state/tools.ts";
import { discard, trashOf } from "../state/trash.ts";
import { damaged } from "./format.ts";

/** `write` gets a folder that is like the snapshot's but for its disk. It lies in the trash, in case the server dies. */
export async function* withPackedFolders(
  { home, requireDisk }: BoxSettings,
  snapshotDir: string,
  write: (dir: string) => AsyncIterable<Uint8Array>,
): AsyncGenerator<Uint8Array> {
  requireDisk(folderDisk.usageBytes(snapshotDir));
  const dir = mkdtempSync(join(trashOf(home), "export-"));
  const has = (name: string) => existsSync(join(snapshotDir, name));
  try {
    if (has(MEMORY_DIR)) linkImage(join(snapshotDir, MEMORY_DIR), join(dir, MEMORY_DIR));
    if (has(STAND_INS_FILE)) linkSync(join(snapshotDir, STAND_INS_FILE), join(dir, STAND_INS_FILE));
    await packFolders(snapshotDir, join(dir, FOLDERS_ARCHIVE)).catch((cause: unknown) =>
      Promise.reject(saveFailure(cause)),
    );
    yield* write(dir);
  } finally {
    discard(home, dir);
  }
}

/** Turns the tar file that an import has left in `dir` into folders. */
export async function unpackImportedFolders({ requireDisk }: BoxSettings, dir: string): Promise<void> {
  const archivePath = join(dir, FOLDERS_ARCHIVE);
  requireDisk(statSync(archivePath).size);
  try {
    await unpackFolders(archivePath, dir);
  } catch (cause) {
    if (!isOutOfSpace(cause)) throw damaged("its disk cannot be unpacked", cause);
    throw new CorralError("disk_full", "The host's disk has no room for the backup. Nothing was imported.", { cause });
  }
  rmSync(archivePath);
}
