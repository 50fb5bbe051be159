import { sql } from "kysely";
import type { HistoryEntry } from "../contract/purchase.ts";
import { toCents } from "../contract/units.ts";
import type { CallRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

export type CallRecord = CallRow;
export type CallEnding = Pick<CallRow, "outcome"> &
  Partial<Pick<CallRow, "error" | "message" | "charged_micros" | "duration_ms">>;

export async function recordCall(db: Db, call: CallRecord): Promise<void> {
  await db.insertInto("calls").values(call).execute();
}

/** A call ends once: a second ending changes nothing. */
export async function finishCall(db: Db, id: string, ending: CallEnding): Promise<void> {
  await db.updateTable("calls").set(ending).where("id", "=", id).where("outcome", "=", "running").execute();
}

export function unfinishedCalls(db: Db): Promise<CallRecord[]> {
  // A literal, because a partial index serves only a query that repeats its condition.
  return db
    .selectFrom("calls")
    .selectAll()
    .where("outcome", "=", sql.lit("running" as const))
    .execute();
}

export interface HistoryQuery {
  limit: number;
  cursor?: string | undefined;
  sandbox_id?: string | undefined;
}

/** Newest first. */
export async function readHistory(db: Db, keyId: string, query: HistoryQuery): Promise<HistoryEntry[]> {
  let calls = db.selectFrom("calls").selectAll().where("key_id", "=", keyId);
  if (query.cursor) calls = calls.where("id", "<", query.cursor);
  if (query.sandbox_id) calls = calls.where("sandbox_id", "=", query.sandbox_id);
  const rows = await calls.orderBy("id", "desc").limit(query.limit).execute();
  return rows.map(({ id, key_id: _, created_at_ms, price_micros, charged_micros, ...rest }) => ({
    transaction_id: id,
    created_at: new Date(created_at_ms).toISOString(),
    ...rest,
    price_cents: price_micros === null ? null : toCents(price_micros),
    charged_cents: toCents(charged_micros),
  }));
}
