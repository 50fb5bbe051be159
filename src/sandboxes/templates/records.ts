/** Builds, their logs, and the tags that make templates of them, in the database. */
import { sql } from "kysely";
import type { Command } from "../../contract/commands.ts";
import type { Shape } from "../../contract/computer.ts";
import type { Layer } from "../../contract/layers.ts";
import type { CommandDefaults, Isolation } from "../../contract/sandboxes.ts";
import type { BuildLogRow, BuildRow, TagRow } from "../../store/schema.ts";
import type { Db } from "../../store/store.ts";

export type { BuildLogRow };
export type Build = BuildRow & { key_name: string };

/** In place of a key's id, on the tags of the templates that ship with Corral. */
export const SHIPPED = "";
export const FOR_EVER = Number.MAX_SAFE_INTEGER;

export interface StartUp {
  command: Command;
  readyCommand?: Command | undefined;
  readyTimeoutMs: number;
}

/** A root filesystem, and what commands on it start with. */
export interface Ground {
  layerId: string;
  /** From the bottom up. */
  layers: Layer[];
  /** The image's own, which its provider sets. */
  image: { env: Record<string, string>; workingDir?: string | undefined };
  env: Record<string, string>;
  defaults: CommandDefaults;
  startUp?: StartUp | undefined;
  /** The only one in which its start command works, if there is such. */
  isolation?: Isolation | undefined;
}

/** What a build made. */
export interface Product extends Ground {
  shape: Shape;
  /** Of its warmed memory. */
  memoryBytes?: number | undefined;
}

export const productOf = ({ product }: BuildRow): Product => JSON.parse(product ?? "null");

const selectBuilds = (db: Db) =>
  db
    .selectFrom("builds")
    .selectAll("builds")
    .select(sql<string>`(select name from keys where keys.id = builds.key_id)`.as("key_name"));

export const findBuild = (db: Db, id: string): Promise<Build | undefined> =>
  selectBuilds(db).where("id", "=", id).executeTakeFirst();

export async function insertBuild(db: Db, row: BuildRow): Promise<void> {
  await db.insertInto("builds").values(row).execute();
}

export async function changeBuild(db: Db, id: string, changes: Partial<BuildRow>): Promise<void> {
  await db.updateTable("builds").set(changes).where("id", "=", id).execute();
}

/** Those that run, or still hold files. Newest first. */
export function keptBuilds(db: Db, keyId?: string): Promise<Build[]> {
  const kept = selectBuilds(db).where("keep_until_ms", "is not", null);
  return (keyId ? kept.where("key_id", "=", keyId) : kept).orderBy("id", "desc").execute();
}

export interface BuildQuery {
  limit: number;
  cursor?: string | undefined;
  name?: string | undefined;
}

/** Newest first. With no `keyId`, of every key. */
export function listBuilds(db: Db, keyId: string | undefined, query: BuildQuery): Promise<Build[]> {
  let builds = selectBuilds(db);
  if (keyId) builds = builds.where("key_id", "=", keyId);
  if (query.name) builds = builds.where("name", "=", query.name);
  if (query.cursor) builds = builds.where("id", "<", query.cursor);
  return builds.orderBy("id", "desc").limit(query.limit).execute();
}

/** With their logs. Those that hold files stay. */
export async function forgetBuildsBefore(db: Db, endedBeforeMs: number): Promise<void> {
  const old = db.selectFrom("builds").select("id").where("keep_until_ms", "is", null);
  const ids = old.where("ended_at_ms", "<", endedBeforeMs);
  await db.deleteFrom("build_logs").where("build_id", "in", ids).execute();
  await db.deleteFrom("builds").where("id", "in", ids).execute();
}

export type Tagged = Build & Pick<TagRow, "tag" | "holder_id">;

/** By name and then tag. */
export function findTagged(db: Db, match: Partial<TagRow>): Promise<Tagged[]> {
  let found = selectBuilds(db).innerJoin("tags", "tags.build_id", "builds.id").select(["tag", "holder_id"]);
  for (const [column, value] of Object.entries(match) as [keyof TagRow, string | undefined][]) {
    if (value !== undefined) found = found.where(`tags.${column}`, "=", value);
  }
  return found.orderBy("tags.name").orderBy("tag").execute();
}

export async function putTag(db: Db, row: TagRow): Promise<void> {
  const insertion = db.insertInto("tags").values(row);
  await insertion.onConflict((taken) => taken.columns(["holder_id", "name", "tag"]).doUpdateSet(row)).execute();
}

export async function deleteTag(db: Db, { holder_id, name, tag }: Tagged): Promise<void> {
  await db
    .deleteFrom("tags")
    .where("holder_id", "=", holder_id)
    .where("name", "=", name)
    .where("tag", "=", tag)
    .execute();
}

export async function appendLog(tx: Db, rows: BuildLogRow[]): Promise<void> {
  // One at a time, since each different statement is kept prepared.
  for (const row of rows) await tx.insertInto("build_logs").values(row).execute();
}

export function readLog(db: Db, buildId: string, offset: number, limit: number): Promise<BuildLogRow[]> {
  const lines = db.selectFrom("build_logs").selectAll().where("build_id", "=", buildId);
  return lines.where("position", ">=", offset).orderBy("position").limit(limit).execute();
}
