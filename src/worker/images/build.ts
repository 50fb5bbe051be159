/** Turns a source into a root filesystem, checking every digest on the way. */
import { createReadStream, existsSync, linkSync, statSync } from "node:fs";
import { join } from "node:path";
import { MIB } from "../../contract/units.ts";
import { syncFileSystem } from "../state/tools.ts";
import { type ImageDefaults, readConfig, type Source } from "./documents.ts";
import { badImage, type Spend } from "./failures.ts";
import { furnish } from "./furnish.ts";
import { LAYERS, ROOTFS } from "./shelf.ts";
import { saveBytes } from "./streams.ts";
import { makeFolders } from "./tree.ts";
import { unpackLayer } from "./unpack.ts";

/** Most of it is the shell. */
const FURNISHING_BYTES = 3 * MIB;

export interface Site {
  dir: string;
  baseDir: string;
  /** Folders of images whose layers need not be fetched again. */
  neighbours: string[];
  spend: Spend;
}

export async function buildImage(source: Source, { dir, baseDir, neighbours, spend }: Site): Promise<ImageDefaults> {
  const { defaults, tarDigests } = await readConfig(source);
  const root = join(dir, ROOTFS);
  for (const folder of [root, join(dir, LAYERS)]) makeFolders(folder);
  for (const [index, digest] of source.layers.entries()) {
    const file = join(dir, LAYERS, digest);
    const known = [dir, ...neighbours].map((each) => join(each, LAYERS, digest)).find((each) => existsSync(each));
    if (known && known !== file) {
      linkSync(known, file);
      spend(statSync(file).size);
    } else if (!known && (await saveBytes(await source.blob(digest), file, spend)) !== digest) {
      throw badImage(`the content of ${digest} does not match that digest`);
    }
    if ((await unpackLayer(root, createReadStream(file), spend)) !== tarDigests[index]) {
      throw badImage(`its layer ${index + 1} does not match the digest in its configuration`);
    }
  }
  spend(FURNISHING_BYTES);
  await furnish(root, baseDir, defaults.workingDir);
  // Or a loss of power could leave an image of empty files, which nothing would ever check again.
  await syncFileSystem(dir);
  return defaults;
}
