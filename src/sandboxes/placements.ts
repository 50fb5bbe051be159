/** In a cluster: where sandboxes and volumes are, and what keys call their images. */
import { sql } from "kysely";
import type { Save } from "../contract/nodes.ts";
import { type ImageBook, isOfKind, type Placement, type PlacementBook } from "../contract/placements.ts";
import type { PlacementRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

const fromRow = <Saved>({ id, node, save, ...row }: PlacementRow): Placement<Saved> => ({
  ...{ id, node, save: save && JSON.parse(save), isSaved: row.is_saved === 1 },
  ...{ cutOffAtMs: row.cut_off_at_ms, leasedUntilMs: row.leased_until_ms ?? null },
});

const essenceOf = ({ node, save, isSaved, leasedUntilMs }: Placement) =>
  JSON.stringify([node, save, isSaved, leasedUntilMs]);

async function change(db: Db, ids: string[], changes: Partial<Placement>): Promise<void> {
  const { node, save, isSaved, cutOffAtMs: cut_off_at_ms, leasedUntilMs: leased_until_ms } = changes;
  const is_saved = isSaved === undefined ? undefined : isSaved ? 1 : 0;
  const row = { node, save: save && JSON.stringify(save), is_saved, cut_off_at_ms, leased_until_ms } as const;
  for (const id of ids) await db.updateTable("placements").set(row).where("id", "=", id).execute();
}

export function placementBook(db: Db): PlacementBook {
  const all = db.selectFrom("placements");
  return {
    async find(id) {
      const row = await all.selectAll().where("id", "=", id).executeTakeFirst();
      return row && fromRow(row);
    },
    async add(id, node, save) {
      const row = { id, node, save: save ? JSON.stringify(save) : null, is_saved: 0, cut_off_at_ms: null } as const;
      await db.insertInto("placements").values(row).execute();
    },
    change: (id, changes) => change(db, [id], changes),
    swap: (read, changes) =>
      db.transaction().execute(async (tx) => {
        const ids = read.map(({ id }) => id);
        for (const was of read) {
          const now = await placementBook(tx).find<Save>(was.id);
          if (!now || essenceOf(now) !== essenceOf(was)) return false;
        }
        await change(tx, ids, changes);
        return true;
      }),
    async remove(id) {
      const row = await db.deleteFrom("placements").where("id", "=", id).returningAll().executeTakeFirst();
      return row && fromRow(row);
    },
    ids: async (kind) => (await all.select("id").execute()).map(({ id }) => id).filter(isOfKind[kind]),
    async placed() {
      const rows = await all
        .select(["id", "node", "is_saved", "cut_off_at_ms"])
        .where("node", "is not", null)
        .execute();
      return rows.map((row) => fromRow({ ...row, save: null }));
    },
    async saves() {
      const rows = await all.select(["id", "save"]).where("save", "is not", null).execute();
      return rows.map(({ id, save }) => ({ id, save: JSON.parse(save as string) }));
    },
    async isMoving(id) {
      const row = await db.selectFrom("sandboxes").select("state_reason").where("id", "=", id).executeTakeFirst();
      return row?.state_reason === "moving";
    },
    async setCutOff(node, atMs) {
      const there = db.updateTable("placements").set({ cut_off_at_ms: atMs }).where("node", "=", node);
      await there.where("cut_off_at_ms", "is", null).execute();
    },
  };
}

export function imageBook(db: Db): ImageBook {
  const match = (key_id: string | undefined, name: string | undefined) => ({
    ...(key_id !== undefined && { key_id }),
    ...(name !== undefined && { name }),
  });
  return {
    async list(tenant, name) {
      const users = sql<number>`(select count(*) from sandboxes
        where sandboxes.key_id = images.key_id and template = images.name and ended_at_ms is null)`;
      const found = db.selectFrom("images").where((row) => row.and(match(tenant, name)));
      const rows = await found.selectAll().select(users.as("users")).orderBy("created_at_ms").execute();
      return rows.map(({ name, image_id, size_bytes, layer_id: layerId, users, created_at_ms }) => ({
        ...{ name, image_id, size_bytes, layerId },
        ...{ in_use: users > 0, created_at: new Date(created_at_ms).toISOString() },
      }));
    },
    async put(key_id, { name, layerId: layer_id, image_id, size_bytes, created_at }) {
      const row = { key_id, name, layer_id, image_id, size_bytes, created_at_ms: Date.parse(created_at) };
      const insertion = db.insertInto("images").values(row);
      await insertion.onConflict((known) => known.columns(["key_id", "name"]).doUpdateSet(row)).execute();
    },
    async remove(tenant, name) {
      await db
        .deleteFrom("images")
        .where((row) => row.and(match(tenant, name)))
        .execute();
    },
  };
}
