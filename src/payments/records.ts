/** The record of every credential that was accepted or signed. */
import { sql } from "kysely";
import type { Payment, PaymentList, PaymentReceipt } from "../contract/payments.ts";
import { toCents } from "../contract/units.ts";
import type { PaymentRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

export type PaymentRecord = PaymentRow;

export async function isClaimed(db: Db, claim: string): Promise<boolean> {
  return Boolean(await db.selectFrom("payments").select("id").where("claim", "=", claim).executeTakeFirst());
}

/** False if its claim is taken. Of any number of attempts at once, one succeeds. */
export async function insertPayment(db: Db, payment: PaymentRecord): Promise<boolean> {
  const insertion = db.insertInto("payments").values(payment);
  const done = await insertion.onConflict((conflict) => conflict.column("claim").doNothing()).executeTakeFirst();
  return Boolean(done.numInsertedOrUpdatedRows);
}

/** False if it has settled already, which nothing takes back. */
export async function advancePayment(db: Db, id: string, changes: Partial<PaymentRecord>): Promise<boolean> {
  const update = db.updateTable("payments").set(changes).where("id", "=", id).where("state", "!=", "settled");
  return Boolean((await update.executeTakeFirst()).numUpdatedRows);
}

/** Gives up one that was never sent, unless it is being sent after all. */
export async function releaseIfClaimed(db: Db, id: string): Promise<void> {
  const claimed = db.updateTable("payments").where("id", "=", id).where("state", "=", "claimed");
  await claimed.set({ state: "released", check_at_ms: null }).execute();
}

export async function markPayment(db: Db, id: string, mark: Partial<Pick<PaymentRow, "is_unattended">>): Promise<void> {
  await db.updateTable("payments").set(mark).where("id", "=", id).execute();
}

export async function deletePayment(db: Db, id: string): Promise<void> {
  await db.deleteFrom("payments").where("id", "=", id).execute();
}

/** Those whose end is not yet certain. */
export function paymentsDue(db: Db, nowMs: number, limit: number): Promise<PaymentRecord[]> {
  const due = db.selectFrom("payments").selectAll().where("check_at_ms", "<=", nowMs);
  return due.orderBy("check_at_ms").limit(limit).execute();
}

const sumOfAmounts = sql<number>`coalesce(sum(amount_micros), 0)`.as("micros");

/** What a wallet has promised for work that is under way. */
export async function promisedMicros(db: Db, { network, payer }: PaymentRecord): Promise<number> {
  const promised = db
    .selectFrom("payments")
    .select(sumOfAmounts)
    .where("state", "=", sql.lit("claimed" as const));
  return (await promised.where("payer", "=", payer).where("network", "=", network).executeTakeFirstOrThrow()).micros;
}

/** A wallet's settled payments that went to keys which it was never told of. */
export function unattendedPayments(db: Db, { network, payer }: PaymentRecord): Promise<PaymentRecord[]> {
  const unattended = db
    .selectFrom("payments")
    .selectAll()
    .where("is_unattended", "=", sql.lit(1 as const));
  return unattended.where("payer", "=", payer).where("network", "=", network).where("state", "=", "settled").execute();
}

const outcomeOfCall = sql<string>`(select outcome from calls where calls.id = payments.call_id)`;

/** What a seller took, or may yet take, for calls that failed or still could: in all, and for one key's. */
export function lossesAt(db: Db, seller: string, keyId: string, sinceMs: number) {
  const ofKey = sql<number>`coalesce(sum(case when key_id = ${keyId} then amount_micros end), 0)`.as("keyMicros");
  return db
    .selectFrom("payments")
    .select([sumOfAmounts, ofKey])
    .where("seller", "=", seller)
    .where("created_at_ms", ">=", sinceMs)
    .where("state", "!=", "failed")
    .where(outcomeOfCall, "!=", "ok")
    .executeTakeFirstOrThrow();
}

export function receiptOfPayment({
  id,
  protocol,
  network,
  payer,
  amount_micros,
  reference,
}: PaymentRecord): PaymentReceipt {
  return { payment_id: id, protocol, network, payer, amount_cents: toCents(amount_micros), reference };
}

export interface PaymentQuery {
  limit: number;
  cursor?: string | undefined;
  state?: Payment["state"] | undefined;
}

/** Newest first. With no `keyId`, of every key. */
export async function listPayments(db: Db, keyId: string | undefined, query: PaymentQuery): Promise<Payment[]> {
  const keyName = sql<string>`(select name from keys where keys.id = payments.key_id)`;
  let payments = db.selectFrom("payments").selectAll().select(keyName.as("key_name"));
  if (keyId) payments = payments.where("key_id", "=", keyId);
  if (query.state) payments = payments.where("state", "=", query.state);
  if (query.cursor) payments = payments.where("id", "<", query.cursor);
  return (await payments.orderBy("id", "desc").limit(query.limit).execute()).map((row) => ({
    ...receiptOfPayment(row),
    ...{ direction: row.seller === null ? "in" : "out", state: row.state, key_name: row.key_name, seller: row.seller },
    ...{ transaction_id: row.call_id, created_at: new Date(row.created_at_ms).toISOString() },
  }));
}

export async function paymentTotals(
  db: Db,
  keyId: string | undefined,
): Promise<Omit<PaymentList, "payments" | "next_cursor">> {
  let settled = db.selectFrom("payments").select(sumOfAmounts).where("state", "=", "settled");
  if (keyId) settled = settled.where("key_id", "=", keyId);
  const outgoing = settled.where("seller", "is not", null);
  const centsOf = async (query: typeof settled) => toCents((await query.executeTakeFirstOrThrow()).micros);
  return {
    received_cents: await centsOf(settled.where("seller", "is", null)),
    paid_cents: await centsOf(outgoing),
    own_cost_cents: await centsOf(outgoing.where(outcomeOfCall, "=", "failed")),
  };
}
