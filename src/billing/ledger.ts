/** Append-only double entry with holds. Each function must run inside a transaction. */
import { sql } from "kysely";
import { CorralError } from "../contract/errors.ts";
import { newId } from "../contract/ids.ts";
import { toCents } from "../contract/units.ts";
import type { OpenHoldRow, TransferRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

/** A hold is named by its sandbox and what it is for, so it cannot be placed twice. */
export type HoldName = Omit<OpenHoldRow, "id">;

export interface HoldRequest extends HoldName {
  keyId: string;
  service: string;
  amountMicros: number;
  nowMs: number;
}

const accountOf = (keyId: string) => `key:${keyId}`;
export const monthOf = (unixMs: number): string => new Date(unixMs).toISOString().slice(0, 7);

export async function totalsOf(db: Db, keyId: string, month: string): Promise<{ spent: number; held: number }> {
  const totals = await db
    .selectFrom("balances")
    .select(["debits_posted_micros as spent", "debits_held_micros as held"])
    .where("account", "=", accountOf(keyId))
    .where("month", "=", month)
    .executeTakeFirst();
  return totals ?? { spent: 0, held: 0 };
}

type Sides = Pick<TransferRow, "debit_account" | "credit_account" | "month">;

async function credit(tx: Db, { credit_account, month }: Sides, heldMicros: number, postedMicros: number) {
  await sql`update balances set credits_held_micros = credits_held_micros + ${heldMicros},
    credits_posted_micros = credits_posted_micros + ${postedMicros}
    where account = ${credit_account} and month = ${month}`.execute(tx);
}

/** Reserves the amount against the key's limit for this month, or throws `monthly_limit` having reserved nothing. */
export async function placeHold(tx: Db, request: HoldRequest): Promise<void> {
  const { keyId, amountMicros, nowMs, sandbox_id, purpose } = request;
  const sides = {
    debit_account: accountOf(keyId),
    credit_account: `service:${request.service}`,
    month: monthOf(nowMs),
  };
  await sql`insert into balances values (${sides.debit_account}, ${sides.month}, 0, 0, 0, 0),
    (${sides.credit_account}, ${sides.month}, 0, 0, 0, 0) on conflict do nothing`.execute(tx);
  // The check and the reservation are one statement, so no two calls can both pass on the same money.
  const reserved = await sql`update balances set debits_held_micros = debits_held_micros + ${amountMicros}
    where account = ${sides.debit_account} and month = ${sides.month} and not exists (
      select 1 from keys where id = ${keyId}
      and monthly_limit_micros < debits_posted_micros + debits_held_micros + ${amountMicros}
    )`.execute(tx);
  if (!reserved.numAffectedRows) {
    const { spent, held } = await totalsOf(tx, keyId, sides.month);
    const message =
      `This needs ${toCents(amountMicros)} cents, which would pass the key's monthly limit: ${toCents(spent)} are ` +
      `spent and ${toCents(held)} held. Close sandboxes to free holds, or use another key.`;
    throw new CorralError("monthly_limit", message, { priceCents: toCents(amountMicros) });
  }
  await credit(tx, sides, amountMicros, 0);
  const id = newId("tr_");
  await tx
    .insertInto("transfers")
    .values({
      id,
      kind: "hold",
      hold_id: null,
      ...sides,
      amount_micros: amountMicros,
      sandbox_id,
      created_at_ms: nowMs,
    })
    .execute();
  await tx.insertInto("open_holds").values({ id, sandbox_id, purpose }).execute();
}

/**
 * Ends a hold: captures `wantedMicros` of it, never more than was held, and gives the rest back. The money stays
 * in the month of the hold. Returns what was captured, which is 0 if the hold has already ended.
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
  const capturedMicros = Math.min(wantedMicros, hold.amount_micros);
  await tx
    .insertInto("transfers")
    .values({
      ...hold,
      id: newId("tr_"),
      kind: capturedMicros > 0 ? "capture" : "release",
      hold_id: hold.id,
      amount_micros: capturedMicros,
      created_at_ms: nowMs,
    })
    .execute();
  await sql`update balances set debits_held_micros = debits_held_micros - ${hold.amount_micros},
    debits_posted_micros = debits_posted_micros + ${capturedMicros}
    where account = ${hold.debit_account} and month = ${hold.month}`.execute(tx);
  await credit(tx, hold, -hold.amount_micros, capturedMicros);
  return capturedMicros;
}
