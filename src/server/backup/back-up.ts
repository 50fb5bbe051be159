/** Backs up a whole installation from inside its running server. */
import { copyFileSync, existsSync, mkdtempSync, readdirSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import type { BackupRequest } from "../../contract/installation.ts";
import { ticketFile } from "../../contract/local.ts";
import { findVolumes, keptBuilds, listSandboxes, productOf, snapshotIds } from "../../sandboxes/index.ts";
import type { Db, Store } from "../../store/store.ts";
import { needsOf, recordsIn } from "../../worker/backup/paths.ts";
import type { Recorded } from "../../worker/backup/staging.ts";
import { removeTree } from "../../worker/space/drafts.ts";
import { saveFailure } from "../../worker/state/tools.ts";
import { trashOf } from "../../worker/state/trash.ts";
import type { Worker } from "../../worker/worker.ts";
import type { Config } from "../config-schema.ts";
import { DATABASE_FILE, VAULT_KEY_FILE } from "../home-names.ts";
import { packageVersion } from "../package-root.ts";
import { writeBackup } from "./archive.ts";
import { assetsAmong, partFor } from "./assets.ts";
import { FORMAT, HOME_FILES, HOME_PART, isRootless, type Manifest } from "./format.ts";

interface Parts {
  config: Config;
  store: Store;
  worker: Worker;
}

let isUnderWay = false;

function redeem(home: string, ticket: string): void {
  try {
    unlinkSync(join(home, ticketFile(ticket)));
  } catch {
    const message =
      "A backup holds the vault's key, so no API key alone opens it. Run `corral backup` on the server's machine.";
    throw new CorralError("forbidden", message);
  }
}

async function recordedIn(db: Db): Promise<Recorded> {
  const all = Number.MAX_SAFE_INTEGER;
  const live = await listSandboxes(db, undefined, { state: "live", limit: all });
  const warmed = (await keptBuilds(db)).flatMap(({ snapshot_id }) => snapshot_id ?? []);
  return {
    sandboxes: live.flatMap(({ id, state }) => (state === "creating" ? [] : id)),
    snapshots: [...(await snapshotIds(db, all)), ...warmed],
    volumes: (await findVolumes(db, {})).map(({ id }) => id),
  };
}

async function layersOfBuilds({ store, worker }: Parts): Promise<string[]> {
  const ids = (await keptBuilds(store.db)).flatMap((build): string[] => [
    ...JSON.parse(build.layer_ids),
    ...(build.product ? [productOf(build).layerId] : []),
  ]);
  return [...worker.layers.stacksOf(ids)];
}

/** Returns when the database was copied. */
async function stage({ config, store, worker }: Parts, dir: string, signal: AbortSignal): Promise<Date> {
  const staging = worker.stagingIn(dir);
  // Files come before the database, so that what it names was not deleted first; and after, for what is new in it.
  await staging.add(await recordedIn(store.db), signal);
  const copiedAt = new Date();
  await store.copyTo(join(dir, DATABASE_FILE));
  for (const name of HOME_FILES) {
    if (existsSync(join(config.home, name))) copyFileSync(join(config.home, name), join(dir, name));
  }
  copyFileSync(config.vault_key_path ?? join(config.home, VAULT_KEY_FILE), join(dir, VAULT_KEY_FILE));
  await staging.add(await recordedIn(store.db), signal);
  return copiedAt;
}

/** The first byte comes only once the whole copy has been taken, so most failures still get their own status. */
export async function* backUp(parts: Parts, request: BackupRequest, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  const { home, assets_dir } = parts.config;
  redeem(home, request.ticket);
  if (isUnderWay) throw new CorralError("too_many_operations", "Another backup is under way. Wait for it to end.");
  // The next server empties this folder if this one dies.
  const dir = mkdtempSync(join(trashOf(home), "backup-"));
  isUnderWay = true;
  try {
    const copiedAt = await stage(parts, dir, signal).catch((cause: unknown) => {
      if (signal.aborted) throw new CorralError("aborted", "The caller went away before the backup was whole.");
      const known = saveFailure(cause);
      throw known.code === "disk_full" ? known : cause;
    });
    const needed = [...recordsIn(dir).flatMap(needsOf), ...(await layersOfBuilds(parts))];
    const assets = assetsAmong(assets_dir, needed, request.with_assets);
    const manifest: Manifest = {
      ...{ format: FORMAT, corral_version: packageVersion, created_at: copiedAt.toISOString() },
      ...{ home, assets_dir, is_rootless: isRootless(), assets },
    };
    const ofAssets = request.with_assets ? assets.map((asset) => partFor(assets_dir, asset)) : [];
    yield* writeBackup(manifest, [{ name: HOME_PART, dir, members: readdirSync(dir) }, ...ofAssets]);
  } finally {
    await removeTree(dir).finally(() => {
      isUnderWay = false;
    });
  }
}
