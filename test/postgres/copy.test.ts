import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sql } from "kysely";
import { expect, onTestFinished, test } from "vitest";
import { ensureKey, listKeys, newSecret, OWNER_POLICY } from "../../src/billing/index.ts";
import { copyDatabase, TABLES } from "../../src/store/copy.ts";
import { Store } from "../../src/store/store.ts";
import { usePostgres } from "../support/stores.ts";

const { migrated, connect } = await usePostgres();
const MANY = { transfers: 1100, build_logs: 1100, receipts: 25 };

/** Rows in every table that SQLite says it has. Each hold's id is greater than its ending's. */
async function filledSource() {
  const folder = mkdtempSync(join(tmpdir(), "corral-copy-"));
  const store = await Store.open(join(folder, "corral.db"));
  onTestFinished(() => store.close().then(() => rmSync(folder, { recursive: true })));
  const tables = await store.db.introspection.getTables();
  expect(tables.map(({ name }) => name).sort()).toEqual(TABLES.toSorted());
  await store.transact(async (tx) => {
    for (const table of TABLES) {
      const { columns } = tables.find(({ name }) => name === table);
      for (let index = 0; index < (MANY[table] ?? 2); index++) {
        const idOf = (number) => `é${9999 - number}`;
        const sampleOf = ({ name, dataType }) => {
          if (name === "key_id" || name === "build_id") return idOf(0);
          if (name === "hold_id") return index < 550 ? null : idOf(index - 550);
          return /int/i.test(dataType) ? 2 ** 52 + index : idOf(index);
        };
        const row = Object.fromEntries(columns.map((column) => [column.name, sampleOf(column)]));
        await tx.insertInto(table).values(row).execute();
      }
    }
  });
  return store;
}

const rowsOf = async ({ db }, table) =>
  (await sql`select * from ${sql.table(table)}`.execute(db)).rows.map((row) => JSON.stringify(row)).sort();

async function unusedTarget() {
  const store = await connect(await migrated());
  await ensureKey(store.db, { name: "owner", secret: newSecret(), isOwner: true, policy: OWNER_POLICY });
  return store;
}

test("every row of every table arrives as it was, and only once", async () => {
  const [source, target] = [await filledSource(), await unusedTarget()];
  expect(await copyDatabase(source, target)).toMatchObject({ keys: 2, ...MANY });
  for (const table of TABLES) expect(await rowsOf(target, table)).toEqual(await rowsOf(source, table));
  await expect(copyDatabase(source, target)).rejects.toThrow(/in use.*drop the database/);
});

test("if the last step fails, the target is as it was", async () => {
  const [source, target] = [await filledSource(), await unusedTarget()];
  const finish = async (db) => Promise.reject(new Error(`saw ${(await rowsOf({ db }, "images")).length}`));
  await expect(copyDatabase(source, target, finish)).rejects.toThrow("saw 2");
  expect(await listKeys(target.db)).toMatchObject([{ name: "owner" }]);
  expect(await rowsOf(target, "transfers")).toEqual([]);
});
