/** Lifecycle events. Each is written in the transaction that makes it true, so none is lost and none is early. */
import { sql } from "kysely";
import type { SandboxEvent } from "../contract/events.ts";
import type { SandboxState } from "../contract/sandboxes.ts";
import type { SandboxRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

type Standing = Pick<SandboxRow, "id" | "key_id" | "state" | "state_reason">;

export const shownState = ({ state, state_reason }: Pick<Standing, "state" | "state_reason">): SandboxState =>
  state_reason === "stopped" ? "stopped" : state;

async function insertEvent(tx: Db, type: SandboxEvent["type"], sandbox: Standing, nowMs: number, detail?: string) {
  const { id: sandbox_id, key_id, state_reason: reason } = sandbox;
  const row = { type, key_id, sandbox_id, state: shownState(sandbox), reason, detail: detail ?? null };
  // A sequence would leave a hole at each rollback.
  const id = sql<number>`(select coalesce(max(id), 0) + 1 from events)`;
  await tx
    .insertInto("events")
    .values({ id, ...row, created_at_ms: nowMs })
    .execute();
}

function typeOfMove(from: SandboxState, to: SandboxState): SandboxEvent["type"] {
  if (to === "paused" || to === "stopped" || to === "ended") return `sandbox.${to}`;
  if (from === "creating") return "sandbox.created";
  return from === "stopped" ? "sandbox.started" : "sandbox.resumed";
}

/** A tick of the meter moves a sandbox to the state that it is in, and is no event. */
export async function recordMove(tx: Db, before: Standing, after: Standing, nowMs: number): Promise<void> {
  if (before.state === after.state && before.state_reason === after.state_reason) return;
  await insertEvent(tx, typeOfMove(shownState(before), shownState(after)), after, nowMs);
}

/** `crashes` is the provider's count. Those that came since the last look make one event. */
export async function recordCrashes(
  tx: Db,
  sandbox: Standing,
  { crashes, lastCrash }: { crashes: number; lastCrash: string | null },
  nowMs: number,
): Promise<void> {
  if (crashes === 0) return;
  const behind = tx.updateTable("sandboxes").where("id", "=", sandbox.id).where("recorded_crashes", "<", crashes);
  const { numUpdatedRows } = await behind.set({ recorded_crashes: crashes }).executeTakeFirst();
  if (numUpdatedRows) await insertEvent(tx, "sandbox.crashed", sandbox, nowMs, lastCrash ?? undefined);
}

/** Ids have no holes, and the newest event is never deleted. Both are 0 while there is none. */
export async function eventBounds(db: Db): Promise<{ oldest: number; newest: number }> {
  const { rows } = await sql<{ oldest: number; newest: number }>`select
    coalesce((select min(id) from events), 0) as oldest, coalesce((select max(id) from events), 0) as newest`.execute(
    db,
  );
  return rows[0] ?? { oldest: 0, newest: 0 };
}

export interface EventRange {
  after: number;
  through: number;
  keyId: string | undefined;
  sandboxId: string | undefined;
}

/** Oldest first. */
export async function readEvents(db: Db, { after, through, keyId, sandboxId }: EventRange): Promise<SandboxEvent[]> {
  const keyName = sql<string>`(select name from keys where keys.id = events.key_id)`.as("key_name");
  let events = db.selectFrom("events").selectAll().select(keyName).where("id", ">", after).where("id", "<=", through);
  if (keyId) events = events.where("key_id", "=", keyId);
  if (sandboxId) events = events.where("sandbox_id", "=", sandboxId);
  return (await events.orderBy("id").execute()).map(({ id, type, key_id: _, created_at_ms, ...rest }) => ({
    ...{ type, cursor: String(id), created_at: new Date(created_at_ms).toISOString() },
    ...rest,
  }));
}

/** Only ever from the start, whatever the clock has done, so that a reader can tell what it has missed. */
export async function forgetOldEvents(db: Db, beforeMs: number, limit: number): Promise<number> {
  const first = await db
    .selectFrom("events")
    .select(["id", "created_at_ms"])
    .orderBy("id")
    .limit(limit + 1)
    .execute();
  const kept = first.find(({ created_at_ms }) => created_at_ms >= beforeMs) ?? first.at(-1);
  if (!kept || kept === first[0]) return 0;
  return Number((await db.deleteFrom("events").where("id", "<", kept.id).executeTakeFirst()).numDeletedRows);
}
