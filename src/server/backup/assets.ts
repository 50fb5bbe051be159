/** The base images, shipped layers and inits that a home rests on. They lie outside it, and other homes may share them. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import { initFingerprint } from "../../worker/backup/fingerprints.ts";
import { readInside } from "../../worker/images/tree.ts";
import { ASSET_MANIFEST, LAYER_FILES, LAYER_MANIFEST, readLayer, stacksOf } from "../../worker/layers/stack.ts";
import type { Part } from "./archive.ts";
import { type Asset, partOfAsset } from "./format.ts";

/** A name covers only a recipe, which gives other contents on another day or machine. */
function fingerprintOf(assetDir: string): string {
  const files = join(assetDir, LAYER_FILES);
  const marks = readLayer(files)?.serial ?? (readInside(files, "/var/lib/dpkg/status") || initFingerprint(files));
  return createHash("sha256").update(String(marks)).digest("hex");
}

/** Those among `paths`, and all that is under them. */
export function assetsAmong(assetsDir: string, paths: string[], is_included: boolean): Asset[] {
  const prefix = join(assetsDir, "/");
  const isAsset = (path: string) => path.startsWith(prefix) && existsSync(path);
  const dirs = [...stacksOf(paths.filter(isAsset))].filter(isAsset).map((files) => dirname(files));
  return dirs.sort().map((dir) => ({ name: dir.slice(prefix.length), fingerprint: fingerprintOf(dir), is_included }));
}

export function partFor(assetsDir: string, { name }: Asset): Part {
  const dir = join(assetsDir, name);
  const members = [LAYER_FILES, LAYER_MANIFEST, ASSET_MANIFEST].filter((member) => existsSync(join(dir, member)));
  return { name: partOfAsset(name), dir, members };
}

export interface Placement {
  name: string;
  /** What it is called on this machine. */
  newName: string;
  isThere: boolean;
}

/** An asset that is there is never replaced, since another home's sandboxes may be running on it. */
export function placeAsset(assetsDir: string, { name, fingerprint, is_included }: Asset): Placement {
  const names = [name, name.replace(/[0-9a-f]{12}$/, fingerprint.slice(0, 12))];
  const exists = (each: string) => existsSync(join(assetsDir, each));
  const same = names.find((each) => exists(each) && fingerprintOf(join(assetsDir, each)) === fingerprint);
  const newName = same ?? (is_included ? names.find((each) => !exists(each)) : undefined);
  if (newName) return { name, newName, isThere: same !== undefined };
  const message = `The backup rests on ${name}, which it does not hold and which ${assetsDir} lacks or has in another version. Copy that folder here from the original's machine, or make a backup without --no-assets.`;
  throw new CorralError("not_set_up", message);
}
