import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sql } from "kysely";
import { afterAll, expect, test } from "vitest";
import { Store } from "../../src/store/store.ts";

const folder = mkdtempSync(join(tmpdir(), "corral-store-"));
afterAll(() => rmSync(folder, { recursive: true }));

test("a database from a newer release is refused, not altered", async () => {
  const path = join(folder, "newer.db");
  const store = await Store.open(path);
  await sql`insert into kysely_migration values ('9999-from-the-future', '2999-01-01')`.execute(store.db);
  await store.close();
  await expect(Store.open(path)).rejects.toThrow("A newer Corral wrote it");
});

test("a file that is no database is named, with what to do", async () => {
  const path = join(folder, "damaged.db");
  writeFileSync(path, "not a database ".repeat(100));
  await expect(Store.open(path)).rejects.toThrow(/damaged\.db.*backup/);
});
