/** Append-only double entry with holds. Each function must run inside a transaction. */
import { sql } from "kysely";
import { newId } from "../contract/ids.ts";
import type { OpenHoldRow, TransferRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";
import {
  accountOf,
  type Budget,
  budgetsOf,
  type Counter,
  dayOf,
  monthOf,
  OUTSIDE_ACCOUNT,
  OverBudget,
  outsideBudget,
  PREPAID,
  totalsOf,
} from "./budgets.ts";
import { readKey } from "./keys.ts";

const FUNDING_ACCOUNT = "funding";

/** A hold is named by its sandbox and what it is for, so it cannot be placed twice. */
export type HoldName = Omit<OpenHoldRow, "id">;

export interface HoldRequest extends HoldName {
  keyId: string;
  service: string;
  /** Set for a service that someone else runs. */
  outsideLimitMicros: number | undefined;
  amountMicros: number;
  nowMs: number;
}

/** The rows that a hold counts in. They are fixed when it is placed, so the money stays in that day and month. */
function debitedBy({ debit_account: account, day, is_prepaid, is_outside }: TransferRow): Counter[] {
  return [
    ...[monthOf(day), day, ...(is_prepaid ? [PREPAID] : [])].map((period) => ({ account, period })),
    ...(is_outside ? [{ account: OUTSIDE_ACCOUNT, period: monthOf(day) }] : []),
  ];
}

async function debit(tx: Db, { account, period }: Counter, heldMicros: number, postedMicros: number): Promise<void> {
  await sql`update balances set debits_held_micros = debits_held_micros + ${heldMicros},
    debits_posted_micros = debits_posted_micros + ${postedMicros}
    where account = ${account} and period = ${period}`.execute(tx);
}

async function credit(tx: Db, { account, period }: Counter, heldMicros: number, postedMicros: number): Promise<void> {
  await sql`update balances set credits_held_micros = credits_held_micros + ${heldMicros},
    credits_posted_micros = credits_posted_micros + ${postedMicros}
    where account = ${account} and period = ${period}`.execute(tx);
}

async function ensureCounters(tx: Db, counters: Counter[]): Promise<void> {
  const rows = counters.map(({ account, period }) => sql`(${account}, ${period}, 0, 0, 0, 0)`);
  await sql`insert into balances values ${sql.join(rows)} on conflict do nothing`.execute(tx);
}

/** The check and the reservation are one statement, so no two calls can both pass on the same money. */
async function reserve(tx: Db, { account, period, limitMicros }: Budget, amountMicros: number): Promise<boolean> {
  // What costs nothing fits even under a limit that has been lowered below what is spent.
  const room = limitMicros === null || amountMicros === 0 ? Number.MAX_SAFE_INTEGER : limitMicros - amountMicros;
  const reserved = await sql`update balances set debits_held_micros = debits_held_micros + ${amountMicros}
    where account = ${account} and period = ${period} and debits_posted_micros + debits_held_micros <= ${room}`.execute(
    tx,
  );
  return Boolean(reserved.numAffectedRows);
}

/** Reserves the amount in every budget, or throws OverBudget having reserved nothing. */
export async function placeHold(tx: Db, request: HoldRequest): Promise<void> {
  const { keyId, outsideLimitMicros, amountMicros, nowMs, sandbox_id, purpose } = request;
  const day = dayOf(nowMs);
  const key = await readKey(tx, "id", keyId);
  const budgets = await budgetsOf(tx, key, day);
  if (outsideLimitMicros !== undefined) budgets.push(outsideBudget(day, outsideLimitMicros));
  const payee = { account: `service:${request.service}`, period: monthOf(day) };
  await ensureCounters(tx, [...budgets, payee]);
  for (const [index, budget] of budgets.entries()) {
    if (await reserve(tx, budget, amountMicros)) continue;
    for (const earlier of budgets.slice(0, index)) await debit(tx, earlier, -amountMicros, 0);
    throw new OverBudget(budget, await totalsOf(tx, budget), amountMicros);
  }
  await credit(tx, payee, amountMicros, 0);
  const hold: TransferRow = {
    ...{
      id: newId("tr_"),
      kind: "hold",
      hold_id: null,
      debit_account: accountOf(keyId),
      credit_account: payee.account,
    },
    ...{
      amount_micros: amountMicros,
      day,
      is_prepaid: key.is_prepaid,
      is_outside: outsideLimitMicros === undefined ? 0 : 1,
    },
    ...{ sandbox_id, created_at_ms: nowMs },
  };
  await tx.insertInto("transfers").values(hold).execute();
  await tx.insertInto("open_holds").values({ id: hold.id, sandbox_id, purpose }).execute();
}

/**
 * Ends a hold: captures `wantedMicros` of it, never more than was held, and gives the rest back. Returns what was
 * captured, which is 0 if the hold has already ended.
 */
export async function endHold(tx: Db, name: HoldName, wantedMicros: number, nowMs: number): Promise<number> {
  const open = await tx
    .deleteFrom("open_holds")
    .where("sandbox_id", "=", name.sandbox_id)
    .where("purpose", "=", name.purpose)
    .returning("id")
    .executeTakeFirst();
  if (!open) return 0;
  const hold = await tx.selectFrom("transfers").selectAll().where("id", "=", open.id).executeTakeFirstOrThrow();
  const { debit_account, credit_account, day, amount_micros: heldMicros } = hold;
  const capturedMicros = Math.min(wantedMicros, heldMicros);
  const ending = { id: newId("tr_"), hold_id: hold.id, amount_micros: capturedMicros, created_at_ms: nowMs };
  await tx
    .insertInto("transfers")
    .values({ ...hold, ...ending, kind: capturedMicros > 0 ? "capture" : "release" })
    .execute();
  for (const counter of debitedBy(hold)) await debit(tx, counter, -heldMicros, capturedMicros);
  await credit(tx, { account: credit_account, period: monthOf(day) }, -heldMicros, capturedMicros);
  if (capturedMicros > 0) {
    await sql`insert into spending values (${day}, ${debit_account}, ${credit_account}, ${capturedMicros})
      on conflict (day, debit_account, credit_account)
      do update set spent_micros = spending.spent_micros + ${capturedMicros}`.execute(tx);
  }
  return capturedMicros;
}

/**
 * Lets `placeHolds` hold that much more than the key's balance, against a payment that has yet to settle. The room is gone
 * again by the end of the transaction, so no other call can use it.
 */
export async function withAdvance(tx: Db, keyId: string, advanceMicros: number, placeHolds: () => Promise<void>) {
  const counter = { account: accountOf(keyId), period: PREPAID };
  await ensureCounters(tx, [counter]);
  const { spent, held, credited } = await totalsOf(tx, counter);
  const lentMicros = advanceMicros + Math.max(spent + held - credited, 0);
  await credit(tx, counter, 0, lentMicros);
  await placeHolds();
  await credit(tx, counter, 0, -lentMicros);
}

/** Gives all that one prepaid key has left to another. */
export async function moveBalance(tx: Db, fromKeyId: string, toKeyId: string, nowMs: number): Promise<void> {
  const { spent, held, credited } = await totalsOf(tx, { account: accountOf(fromKeyId), period: PREPAID });
  if (credited > spent + held) await topUp(tx, toKeyId, credited - spent - held, nowMs, accountOf(fromKeyId));
}

/** Adds to a key's prepaid balance. */
export async function topUp(
  tx: Db,
  keyId: string,
  amountMicros: number,
  nowMs: number,
  source = FUNDING_ACCOUNT,
): Promise<void> {
  const from = { account: source, period: PREPAID };
  const to = { account: accountOf(keyId), period: PREPAID };
  await ensureCounters(tx, [from, to]);
  await debit(tx, from, 0, amountMicros);
  await credit(tx, to, 0, amountMicros);
  const transfer: TransferRow = {
    ...{ id: newId("tr_"), kind: "top_up", hold_id: null, debit_account: from.account, credit_account: to.account },
    ...{ amount_micros: amountMicros, day: dayOf(nowMs), is_prepaid: 1, is_outside: 0, sandbox_id: null },
    created_at_ms: nowMs,
  };
  await tx.insertInto("transfers").values(transfer).execute();
}
