import { join } from "node:path";
import type { Config } from "../config-schema.ts";
import { findBaseImage } from "./base-image.ts";
import { findNative } from "./native.ts";
import { findRunsc } from "./runsc.ts";

export interface Assets {
  runscPath: string;
  keeperPath: string;
  /** Holds only `init`. */
  guestDir: string;
  /** Each template's root filesystem. */
  images: { base: string };
}

/** What set-up installed, or undefined if any of it is missing or was made for other sources. */
export function findAssets(config: Config): Assets | undefined {
  const runscPath = findRunsc(config);
  const keeperDir = findNative(config.assets_dir, "keeper");
  const guestDir = findNative(config.assets_dir, "init");
  const base = findBaseImage(config.assets_dir);
  if (!runscPath || !keeperDir || !guestDir || !base) return undefined;
  return { runscPath, keeperPath: join(keeperDir, "keeper"), guestDir, images: { base } };
}
