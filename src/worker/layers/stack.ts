/**
 * A layer on the disk, format 1: a folder with `layer.json` and `files`, which is an overlay's upper folder as the
 * kernel left it, whiteouts included. It appears whole, by a rename, and never changes.
 */
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import type { Preset } from "../../contract/network.ts";

export const LAYER_MANIFEST = "layer.json";
/** An asset that is no layer has this in its place. */
export const ASSET_MANIFEST = "asset.json";
export const LAYER_FILES = "files";

export interface LayerManifest {
  format: 1;
  /** Differs between two runs of one step, which may well install different things. */
  serial: string;
  parentDir: string;
  sizeBytes: number;
  /** The presets whose clients are configured in it, or under it. */
  configured: Preset[];
}

/** Undefined for the root of an image. */
export function readLayer(imageDir: string): LayerManifest | undefined {
  const path = join(dirname(imageDir), LAYER_MANIFEST);
  if (!existsSync(path)) return undefined;
  const manifest: LayerManifest = JSON.parse(readFileSync(path, "utf8"));
  if (manifest.format === 1) return manifest;
  throw new CorralError("invalid_config", `${path} was written by a later Corral. Upgrade this one.`);
}

/** The folders that make up a root filesystem, from `imageDir` down to an image. */
export function stackOf(imageDir: string): string[] {
  const layer = readLayer(imageDir);
  return [imageDir, ...(layer ? stackOf(layer.parentDir) : [])];
}

/** The same for many, which reads each layer once. */
export function stacksOf(imageDirs: string[]): Set<string> {
  const all = new Set(imageDirs);
  for (const dir of all) all.add(readLayer(dir)?.parentDir ?? dir);
  return all;
}

export const bottomOf = (imageDir: string): string => stackOf(imageDir).at(-1) ?? imageDir;
