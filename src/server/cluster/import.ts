/**
 * Moves an embedded installation into a cluster: its files to the bucket, then its records to the database in one
 * transaction. Until that commits the home can be served as before, and its data stays either way.
 */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { sql } from "kysely";
import { CorralError } from "../../contract/errors.ts";
import { LOCAL } from "../../contract/hosted.ts";
import { imageBook, keptBuilds, listSandboxes, moveSandbox, placementBook } from "../../sandboxes/index.ts";
import { copyDatabase, requireUnused } from "../../store/copy.ts";
import { connectStore, migrateStore, nameOf } from "../../store/postgres.ts";
import { type Db, Store } from "../../store/store.ts";
import { type Cargo, type Shipment, ship } from "../../worker/node/shipment.ts";
import type { Config } from "../config-schema.ts";
import { DATABASE_FILE } from "../home-names.ts";
import { beginLife } from "../life.ts";
import { requireAssets, startWorker } from "../parts.ts";
import { claimHome } from "../rootless.ts";
import { type Report, setup } from "../setup/index.ts";
import { importedInto, markImported, markOf, refuseIfImported } from "./imported.ts";
import { bucketOf } from "./worker.ts";

async function localSandboxes(db: Db) {
  const live = await listSandboxes(db, undefined, { state: "live", limit: Number.MAX_SAFE_INTEGER });
  return live.filter(({ service, state }) => service === LOCAL && state !== "creating");
}

async function cargoOf(db: Db): Promise<Cargo> {
  const builds = await keptBuilds(db);
  const snapshots = await db.selectFrom("snapshots").select("id").where("service", "=", LOCAL).execute();
  return {
    sandboxIds: (await localSandboxes(db)).map(({ id }) => id),
    volumeIds: (await db.selectFrom("volumes").select("id").execute()).map(({ id }) => id),
    snapshotIds: [...snapshots.map(({ id }) => id), ...builds.flatMap(({ snapshot_id }) => snapshot_id ?? [])],
    layerIds: [...new Set(builds.flatMap(({ layer_ids }): string[] => JSON.parse(layer_ids)))],
  };
}

async function record(tx: Db, { saves, snapshots, images, layerIds }: Shipment): Promise<void> {
  const book = placementBook(tx);
  for (const [id, save] of saves) {
    await book.add(id, null);
    await book.change(id, { save, isSaved: true });
  }
  for (const [id, save] of snapshots) await book.add(id, null, save);
  const keyIds = new Set((await tx.selectFrom("keys").select("id").execute()).map(({ id }) => id));
  for (const [tenant, image] of images) if (keyIds.has(tenant)) await imageBook(tx).put(tenant, image);
  // A cluster names an asset by its build.
  for (const [own, shared] of layerIds) {
    if (own === shared) continue;
    const [from, to] = [JSON.stringify(own), JSON.stringify(shared)];
    await sql`update builds set layer_ids = replace(layer_ids, ${from}, ${to}), product = replace(product, ${from}, ${to})`.execute(
      tx,
    );
  }
  // The leading replica wakes these.
  for (const sandbox of await localSandboxes(tx)) {
    if (sandbox.state !== "running" || !saves.has(sandbox.id)) continue;
    const clock = { nowMs: Date.now(), expiresAtMs: sandbox.expires_at_ms, leftMs: null };
    await moveSandbox(tx, sandbox, { state: "paused", reason: "moving", ...clock });
  }
}

async function haveSameOwner(...stores: Store[]): Promise<boolean> {
  const ownerOf = ({ db }: Store) => db.selectFrom("keys").select("id").where("name", "=", "owner").executeTakeFirst();
  const [first, second] = await Promise.all(stores.map(ownerOf));
  return first !== undefined && first.id === second?.id;
}

export async function importInstallation(config: Config, report: Report): Promise<void> {
  const { home, database } = config;
  const { url } = database;
  if (!url) throw new CorralError("invalid_config", "There is no database to import into. Set CORRAL_DATABASE_URL.");
  const bucket = bucketOf(config);
  if (!existsSync(join(home, DATABASE_FILE))) {
    throw new CorralError("invalid_config", `${home} has no installation. Set CORRAL_HOME to the server's home.`);
  }
  claimHome(home, undefined);
  using life = beginLife(config, () => {});
  if (!life) throw new CorralError("invalid_config", `A server is running in ${home}. Stop it with \`corral down\`.`);
  const { log } = life;
  // A mark that names this database may be from a run whose commit failed.
  const isMarked = importedInto(home) === nameOf(url);
  if (!isMarked) refuseIfImported(home);

  await migrateStore(url);
  const to = await connectStore({ url, maxConnections: 2, log });
  await using _closeTarget = { [Symbol.asyncDispose]: () => to.close() };
  const from = await Store.open(join(home, DATABASE_FILE));
  await using _closeSource = { [Symbol.asyncDispose]: () => from.close() };
  if (isMarked && (await haveSameOwner(from, to))) return report(`${home} is already in ${nameOf(url)}.`);
  await requireUnused(to.db);

  await setup(config, { templates: [], report });
  const worker = await startWorker({ ...config, pool: { ...config.pool, size: 0 } }, requireAssets(config), log);
  await using _stopWorker = { [Symbol.asyncDispose]: () => worker.stop() };
  const interruption = new AbortController();
  void life.stopped.then(() => interruption.abort());
  const shipment = await ship(worker, bucket, await cargoOf(from.db), { report, signal: interruption.signal });

  const counts = await copyDatabase(from, to, async (tx) => {
    await record(tx, shipment);
    // Before the commit, so that no failure leaves both copies in use.
    markImported(home, nameOf(url));
  });
  const rows = Object.values(counts).reduce((sum, count) => sum + count, 0);
  report(`Copied ${rows} records to ${nameOf(url)}. Start the cluster with \`corral cluster secrets --from-home\`.`);
  report(`${home} keeps its data, and is not served again while ${markOf(home)} is there.`);
}
