/** Freeing a large memory image takes long enough to hold up every other call, so only its name goes at once. */
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { removeTree } from "../space/drafts.ts";

const FOLDER = "trash";
const WHOLE = { recursive: true, force: true };

export const trashOf = (home: string): string => join(home, FOLDER);

/** Of what the last server left, which may be half a copy of a guest's tree. */
export async function emptyTrash(home: string): Promise<void> {
  const trash = trashOf(home);
  if (existsSync(trash) && readdirSync(trash).length > 0) await removeTree(trash);
  mkdirSync(trash, { recursive: true, mode: 0o700 });
}

export function discard(home: string, path: string): void {
  const trashed = join(home, FOLDER, randomUUID());
  try {
    renameSync(path, trashed);
    rm(trashed, WHOLE).catch(() => {});
  } catch {
    // A full disk may have no room for the new name.
    rmSync(path, WHOLE);
  }
}
