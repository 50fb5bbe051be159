import { sql } from "kysely";
import type { HistoryEntry } from "../contract/purchase.ts";
import { HOUR_MS, toCents } from "../contract/units.ts";
import type { CallRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

export type CallRecord = CallRow;
export type CallEnding = Pick<CallRow, "outcome"> &
  Partial<Pick<CallRow, "error" | "message" | "charged_micros" | "duration_ms">>;

/** A refused call may name anything, and an entry in an index of PostgreSQL's holds about 2,700 bytes. */
const indexable = (name: string) => name.slice(0, 256);

export async function recordCall(db: Db, call: CallRecord): Promise<void> {
  const [service, action] = [indexable(call.service), indexable(call.action)];
  const row = { ...call, service, action, sandbox_id: call.sandbox_id && indexable(call.sandbox_id) };
  await db.insertInto("calls").values(row).execute();
}

/** A second ending changes nothing, unless it is the success of a call that another server had taken for dead. */
export async function finishCall(db: Db, id: string, ending: CallEnding): Promise<void> {
  const call = db.updateTable("calls").where("id", "=", id);
  if (ending.outcome === "ok") await call.set({ error: null, message: null, ...ending }).execute();
  else await call.set(ending).where("outcome", "=", "running").execute();
}

export async function noteReference(db: Db, id: string, payment_reference: string): Promise<void> {
  await db.updateTable("calls").set({ payment_reference }).where("id", "=", id).execute();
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
  order?: "asc" | "desc" | undefined;
  sandbox_id?: string | undefined;
  service?: string | undefined;
  action?: string | undefined;
  outcome?: CallRow["outcome"] | undefined;
  /** Unix milliseconds. */
  since?: number | undefined;
  until?: number | undefined;
}

/** Ids follow time, except where the clock has been set back. */
const CLOCK_SLACK_MS = 2 * HOUR_MS;

/** Turns a time into a place in the order of ids, so that a search by date reads only its own stretch. */
function idBeside(atMs: number, side: "before" | "after") {
  return side === "before"
    ? sql<string>`coalesce((select id from calls where created_at_ms < ${atMs} order by created_at_ms desc limit 1), '')`
    : sql<string>`coalesce((select id from calls where created_at_ms > ${atMs} order by created_at_ms limit 1), 'z')`;
}

/** By default newest first. With no `keyId`, of every key. */
export async function readHistory(db: Db, keyId: string | undefined, query: HistoryQuery): Promise<HistoryEntry[]> {
  const keyName = sql<string>`(select name from keys where keys.id = calls.key_id)`;
  let calls = db.selectFrom("calls").selectAll().select(keyName.as("key_name"));
  const { sandbox_id, service, action, outcome, since, until } = query;
  // Likely narrowest first. An expression keeps the planner off the indexes of the rest.
  const filters = { sandbox_id, ...(outcome !== "ok" && { outcome }), action, key_id: keyId, service };
  const given = Object.entries({ ...filters, outcome }).filter(([, value]) => value !== undefined);
  for (const [index, [field, value]] of given.entries()) {
    const column = index === 0 ? sql.ref(field) : sql`(${sql.ref(field)} || '')`;
    calls = calls.where(column, "=", field === "outcome" ? sql.lit(value) : value);
  }
  if (query.cursor) calls = calls.where("id", query.order === "asc" ? ">" : "<", query.cursor);
  const time = sql<number>`(created_at_ms + 0)`;
  if (since !== undefined)
    calls = calls.where(time, ">=", since).where("id", ">", idBeside(since - CLOCK_SLACK_MS, "before"));
  if (until !== undefined)
    calls = calls.where(time, "<", until).where("id", "<", idBeside(until + CLOCK_SLACK_MS, "after"));
  const rows = await calls
    .orderBy("id", query.order ?? "desc")
    .limit(query.limit)
    .execute();
  return rows.map(
    ({ id, key_id: _, server_id: _server, by_owner, created_at_ms, price_micros, charged_micros, ...rest }) => ({
      transaction_id: id,
      created_at: new Date(created_at_ms).toISOString(),
      ...rest,
      by_owner: by_owner === 1,
      price_cents: price_micros === null ? null : toCents(price_micros),
      charged_cents: toCents(charged_micros),
    }),
  );
}
