/** Carries one folder to the bucket or from it, as a tar. */
import { mkdtempSync, readdirSync } from "node:fs";
import { join } from "node:path";
import pLimit from "p-limit";
import { startPacking, startUnpacking } from "../backup/tar.ts";
import { DRAFT, removeTree } from "../space/drafts.ts";
import { syncToDisk } from "../state/tools.ts";
import type { Depot, Upload } from "./depot.ts";

/** Each has a few pieces in memory. */
const TRANSFERS_AT_ONCE = 4;

export interface Draft extends AsyncDisposable {
  dir: string;
}

/** Whatever has not been renamed away is deleted with it. */
export function newDraft(parent: string): Draft {
  const dir = mkdtempSync(join(parent, DRAFT));
  return { dir, [Symbol.asyncDispose]: async () => void (await removeTree(dir)) };
}

/** Only for a folder that has nothing of a guest's making but the contents of its files. */
export const syncFiles = (dir: string): Promise<void> =>
  syncToDisk(dir, ...readdirSync(dir, { recursive: true, encoding: "utf8" }).map((name) => join(dir, name)));

export class Folders {
  readonly #depot: Depot;
  readonly #sending = pLimit(TRANSFERS_AT_ONCE);
  readonly #receiving = pLimit(TRANSFERS_AT_ONCE);

  constructor(depot: Depot) {
    this.#depot = depot;
  }

  send(dir: string, members = ["."]): Promise<Upload> {
    return this.#sending(async () => {
      await using tar = startPacking(dir, members);
      const upload = await this.#depot.upload(tar.child.stdout);
      await tar.done;
      return upload;
    });
  }

  receive(key: string, upload: Upload, emptyDir: string): Promise<void> {
    return this.#receiving(async () => {
      await using tar = startUnpacking(emptyDir);
      for await (const piece of this.#depot.download(key, upload)) {
        const failure = await new Promise((written) => tar.child.stdin.write(piece, written));
        // It says why as it ends.
        if (failure) break;
      }
      tar.child.stdin.end();
      await tar.done;
    });
  }
}
