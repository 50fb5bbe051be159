/** Moving an installation's records from one database to another. */
import { sql } from "kysely";
import { CorralError } from "../contract/errors.ts";
import { isPostgres } from "./migrations.ts";
import type { Schema } from "./schema.ts";
import type { Db, Store } from "./store.ts";

type Table = keyof Schema;
type Row = Record<string, unknown>;

/** Each table's primary key. A table comes after those that it refers to. */
const KEYS: { [Name in Table]: (keyof Schema[Name] & string)[] } = {
  ...{ keys: ["id"], sign_ins: ["hash"], transfers: ["id"], balances: ["account", "period"] },
  ...{ spending: ["day", "debit_account", "credit_account"], open_holds: ["sandbox_id", "purpose"] },
  ...{ tabs: ["sandbox_id"], sandboxes: ["id"], snapshots: ["id"], volumes: ["id"], builds: ["id"] },
  ...{ build_logs: ["build_id", "position"], tags: ["holder_id", "name", "tag"], calls: ["id"], payments: ["id"] },
  ...{ receipts: ["key_id", "idempotency_key"], alerts: ["id"], secrets: ["name"], logins: ["service"] },
  ...{ remotes: ["id"], key_secrets: ["id"], connections: ["id"], events: ["id"] },
  ...{ build_drafts: ["key_id", "id"] },
  ...{ call_totals: ["sandbox_id", "action"], placements: ["id"], images: ["key_id", "name"] },
};

export const TABLES = Object.keys(KEYS) as Table[];

const BATCH_ROWS = 500;
/** A receipt may hold 16 MiB of output. */
const BATCH_RECEIPTS = 10;
/** A server makes these as it starts. */
const FIRST_KEYS = ["owner", "default"];

async function countRows(db: Db, table: Table, condition = sql`true`): Promise<number> {
  const counting = sql<{ count: number }>`select count(*) as count from ${sql.table(table)} where ${condition}`;
  return (await counting.execute(db)).rows[0]?.count ?? 0;
}

export async function requireUnused(tx: Db): Promise<void> {
  for (const table of TABLES.filter((name) => name !== "sign_ins")) {
    const count = await countRows(tx, table, table === "keys" ? sql`name not in (${sql.join(FIRST_KEYS)})` : undefined);
    if (count === 0) continue;
    throw new CorralError(
      "already_exists",
      `The target database is in use: its table ${table} has ${count} rows. To empty it, stop its servers, ` +
        "drop the database and create it again, and run `corral cluster migrate`.",
    );
  }
}

async function copyRows(source: Db, target: Db, table: Table, condition = sql`true`): Promise<void> {
  const key = sql.join(KEYS[table].map((column) => sql.ref(column)));
  const limit = table === "receipts" ? BATCH_RECEIPTS : BATCH_ROWS;
  for (let after = sql`true`; ; ) {
    const { rows } = await sql<Row>`select * from ${sql.table(table)} where ${condition} and ${after}
      order by ${key} limit ${limit}`.execute(source);
    const last = rows.at(-1);
    if (!last) return;
    await target
      .insertInto(table)
      .values(rows as never)
      .execute();
    after = sql`(${key}) > (${sql.join(KEYS[table].map((column) => last[column]))})`;
  }
}

/**
 * All or nothing, into a database that has never been used, whose first keys are replaced. `finish` runs last in the
 * same transaction. Returns the number of rows in each table.
 */
export function copyDatabase(from: Store, to: Store, finish?: (tx: Db) => Promise<void>) {
  return to.transact(async (target) => {
    // Reading the source, or `finish`, may take longer than a server is allowed to.
    if (isPostgres(target)) await sql`set local idle_in_transaction_session_timeout = '1h'`.execute(target);
    await requireUnused(target);
    for (const table of ["sign_ins", "keys"] as const) await target.deleteFrom(table).execute();
    const counts = {} as Record<Table, number>;
    await from.read(async (source) => {
      for (const table of TABLES) {
        // A hold must be there before its ending, whose id is the smaller if the clock was set back.
        const parts = table === "transfers" ? [sql`hold_id is null`, sql`hold_id is not null`] : [undefined];
        for (const part of parts) await copyRows(source, target, table, part);
        const [wanted, copied] = [await countRows(source, table), await countRows(target, table)];
        if (copied !== wanted) {
          const message = `Only ${copied} of the ${wanted} rows of ${table} arrived, so nothing was kept. Try again.`;
          throw new CorralError("internal", message);
        }
        counts[table] = copied;
      }
    });
    await finish?.(target);
    return counts;
  });
}
