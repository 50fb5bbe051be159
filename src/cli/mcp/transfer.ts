/** What the project tools have in common. */
import { CorralError } from "../../contract/errors.ts";
import { GIB } from "../../contract/units.ts";
import type { Sandbox } from "../../sdk/node.ts";
import type { Project } from "./project.ts";

export const MAX_FILES = 20_000;
const MAX_BYTES = GIB;
const ITEMS_SHOWN = 30;

export interface Transfer {
  project: Project;
  sandbox: Sandbox;
  signal: AbortSignal;
}

/** Counts what one call moves, so that a wrong folder or a hostile guest cannot fill a disk. */
export class Tally {
  files = 0;
  sizeBytes = 0;

  add(files: number, sizeBytes: number): void {
    this.files += files;
    this.sizeBytes += sizeBytes;
    if (this.files <= MAX_FILES && this.sizeBytes <= MAX_BYTES) return;
    const limit = `One call moves at most ${MAX_FILES} files and ${MAX_BYTES / GIB} GiB`;
    throw new CorralError("body_too_large", `${limit}. Name a smaller folder.`);
  }
}

/** A list short enough for a model to read. */
export function firstFew<Item>(items: Item[]): (Item | string)[] {
  const hidden = items.length - ITEMS_SHOWN;
  return hidden > 0 ? [...items.slice(0, ITEMS_SHOWN), `and ${hidden} more`] : items;
}
