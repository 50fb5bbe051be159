/** Snapshots in the database. */
import { sql } from "kysely";
import { CorralError } from "../contract/errors.ts";
import type { SnapshotRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

export type Snapshot = SnapshotRow & { key_name: string };

const selectSnapshots = (db: Db) =>
  db
    .selectFrom("snapshots")
    .selectAll()
    .select(sql<string>`(select name from keys where keys.id = snapshots.key_id)`.as("key_name"));

export const nameTaken = (name: string): CorralError =>
  new CorralError("already_exists", `This key already has a snapshot ${name}. Delete it, or choose another name.`);

export async function insertSnapshot(db: Db, row: SnapshotRow): Promise<void> {
  const insertion = db.insertInto("snapshots").values(row);
  const done = await insertion.onConflict((conflict) => conflict.doNothing()).executeTakeFirst();
  if (!done.numInsertedOrUpdatedRows) throw nameTaken(row.name ?? row.id);
}

export function findSnapshot(db: Db, id: string): Promise<Snapshot | undefined> {
  return selectSnapshots(db).where("id", "=", id).executeTakeFirst();
}

export function findNamedSnapshot(db: Db, keyId: string, name: string): Promise<Snapshot | undefined> {
  return selectSnapshots(db).where("key_id", "=", keyId).where("name", "=", name).executeTakeFirst();
}

export interface SnapshotQuery {
  limit: number;
  cursor?: string | undefined;
  sandbox_id?: string | undefined;
}

/** Newest first. With no `keyId`, of every key. */
export function listSnapshots(db: Db, keyId: string | undefined, query: SnapshotQuery): Promise<Snapshot[]> {
  let snapshots = selectSnapshots(db);
  if (keyId) snapshots = snapshots.where("key_id", "=", keyId);
  if (query.sandbox_id) snapshots = snapshots.where("sandbox_id", "=", query.sandbox_id);
  if (query.cursor) snapshots = snapshots.where("id", "<", query.cursor);
  return snapshots.orderBy("id", "desc").limit(query.limit).execute();
}

/** By default all of them, however late they expire. */
export async function snapshotIds(db: Db, expiredByMs = Number.MAX_SAFE_INTEGER): Promise<string[]> {
  const rows = await db.selectFrom("snapshots").select("id").where("expires_at_ms", "<=", expiredByMs).execute();
  return rows.map(({ id }) => id);
}

export async function countSnapshots(db: Db, keyId: string): Promise<number> {
  const counting = db.selectFrom("snapshots").select(sql<number>`count(*)`.as("count"));
  return (await counting.where("key_id", "=", keyId).executeTakeFirstOrThrow()).count;
}

export async function deleteSnapshot(db: Db, id: string): Promise<void> {
  await db.deleteFrom("snapshots").where("id", "=", id).execute();
}
