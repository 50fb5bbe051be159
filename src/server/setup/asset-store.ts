import { createHash } from "node:crypto";
import { chmodSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ASSET_MANIFEST } from "../../worker/layers/stack.ts";
import { type Report, runStep } from "./steps.ts";

/**
 * An asset is a folder `NAME-HASH` holding `asset.json` and `files/`. It appears whole, by a rename, and never
 * changes afterwards, because running sandboxes have it mounted.
 */
const FORMAT = 1;

/** What one run of set-up gives each of its steps. */
export interface Workshop {
  assetsDir: string;
  /** Emptied before and after the run. */
  scratchDir: string;
  report: Report;
}

/** Names an asset after everything that decides its contents. */
export function assetName(kind: string, recipe: unknown): string {
  const hash = createHash("sha256").update(JSON.stringify([FORMAT, recipe]));
  return `${kind}-${hash.digest("hex").slice(0, 12)}`;
}

/** The asset's files, if it is there. */
export function findAsset(assetsDir: string, name: string): string | undefined {
  try {
    const manifest = JSON.parse(readFileSync(join(assetsDir, name, ASSET_MANIFEST), "utf8")) as { format?: unknown };
    return manifest.format === FORMAT ? join(assetsDir, name, "files") : undefined;
  } catch {
    return undefined;
  }
}

export async function makeAsset(shop: Workshop, name: string, fill: (files: string) => Promise<void>): Promise<void> {
  const draft = mkdtempSync(join(shop.scratchDir, `${name}.`));
  const files = join(draft, "files");
  mkdirSync(files);
  chmodSync(files, 0o755);
  await fill(files);
  writeFileSync(join(draft, ASSET_MANIFEST), `${JSON.stringify({ format: FORMAT, created_at: new Date() })}\n`);
  // Nothing was synced while building, and a power cut must not leave a finished name on unfinished files.
  await runStep(
    {
      name: "writing to disk",
      argv: ["sync", "--file-system", draft],
      logPath: join(shop.scratchDir, "sync.log"),
      timeoutMs: 600_000,
      fix: `Check the disk that holds ${shop.assetsDir}.`,
    },
    shop.report,
  );
  // Anything already under this name has lost its manifest, so nothing uses it.
  rmSync(join(shop.assetsDir, name), { recursive: true, force: true });
  renameSync(draft, join(shop.assetsDir, name));
}
