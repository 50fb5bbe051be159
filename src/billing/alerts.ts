/** An outbox of the thresholds that budgets have reached. Each is raised once for a budget, its period and its limit. */
import { createHash } from "node:crypto";
import { toCents } from "../contract/units.ts";
import type { AlertRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";
import { type Budget, totalsOf } from "./budgets.ts";

export type Alert = AlertRow;

/**
 * Raises the highest of `percents` that is reached. A budget that has refused a hold counts as used up, but under a name
 * of its own, or one call that was too large would silence the rest of the period.
 */
export async function raiseAlert(
  db: Db,
  subject: { budget: Budget; keyName: string | null; hasRefused: boolean },
  percents: number[],
  nowMs: number,
): Promise<void> {
  const { kind, account, period, limitMicros } = subject.budget;
  if (limitMicros === null) return;
  const { spent, held } = await totalsOf(db, subject.budget);
  const highestFirst = [...percents].sort((a, b) => b - a);
  const reached = highestFirst.filter((percent) => spent > 0 && spent * 100 >= limitMicros * percent);
  const steps = reached.map((percent) => ({ percent, name: `${percent}` }));
  const [top] = highestFirst;
  if (subject.hasRefused && top !== undefined && top !== reached[0]) {
    steps.unshift({ percent: top, name: `refused past ${reached[0] ?? 0}` });
  }
  for (const [index, { percent, name }] of steps.entries()) {
    const id = createHash("sha256").update(`${account} ${period} ${limitMicros} ${name}`).digest("hex").slice(0, 32);
    const data = {
      ...{ key_name: subject.keyName, limit: kind, period, percent, refused: subject.hasRefused },
      ...{ limit_cents: toCents(limitMicros), spent_cents: toCents(spent), held_cents: toCents(held) },
    };
    const body = JSON.stringify({ type: "budget.threshold", timestamp: new Date(nowMs).toISOString(), data });
    // Lower ones that were passed in the same step are marked as told, so that they never arrive after it.
    const due_at_ms = index === 0 ? nowMs : null;
    await db
      .insertInto("alerts")
      .values({ id: `msg_${id}`, body, attempts: 0, due_at_ms })
      .onConflict((conflict) => conflict.column("id").doNothing())
      .execute();
  }
}

export function alertsDue(db: Db, nowMs: number): Promise<Alert[]> {
  return db.selectFrom("alerts").selectAll().where("due_at_ms", "<=", nowMs).orderBy("due_at_ms").limit(20).execute();
}

/** With no `retryAtMs` it is done with. */
export async function noteAttempt(db: Db, { id, attempts }: Alert, retryAtMs: number | null): Promise<void> {
  await db
    .updateTable("alerts")
    .set({ attempts: attempts + 1, due_at_ms: retryAtMs })
    .where("id", "=", id)
    .execute();
}
