/** Writing down what became of a payment, and finding out where that is not yet known. */
import pLimit from "p-limit";
import { noteReference, topUp } from "../../billing/index.ts";
import {
  advancePayment,
  type Outcome,
  type PaymentRecord,
  paymentsDue,
  releaseIfClaimed,
} from "../../payments/index.ts";
import { type Context, railsOf } from "../context.ts";

const CHECKS_A_ROUND = 200;
const CHECKS_AT_ONCE = 8;

/** The older a doubt, the less often it is looked into. */
const nextCheckMs = ({ created_at_ms }: PaymentRecord, nowMs: number) =>
  nowMs + Math.round(Math.min(Math.max((nowMs - created_at_ms) / 4, 1000), 60_000));

/**
 * Money that has come in is credited here and nowhere else, once. A refusal is watched until its credential expires,
 * since whoever refused it may be wrong, or may send it after all.
 */
export async function recordOutcome(context: Context, payment: PaymentRecord, outcome: Outcome): Promise<void> {
  const nowMs = context.nowMs();
  if (outcome.state !== "settled") {
    const state = payment.state === "failed" ? "failed" : outcome.state;
    const check_at_ms = outcome.isFinal ? null : nextCheckMs(payment, nowMs);
    await advancePayment(context.store.db, payment.id, { state, check_at_ms });
    return;
  }
  const { reference } = outcome;
  await context.store.transact(async (tx) => {
    if (!(await advancePayment(tx, payment.id, { state: "settled", reference, check_at_ms: null }))) return;
    if (payment.seller === null) await topUp(tx, payment.key_id, payment.amount_micros, nowMs);
    if (payment.call_id) await noteReference(tx, payment.call_id, reference);
  });
  await context.store.flush();
}

export const release = ({ store }: Context, payment: PaymentRecord) =>
  advancePayment(store.db, payment.id, { state: "released", check_at_ms: null });

/** It only looks, and never sends: the call that a doubtful payment was for has been given up. */
export async function reconcilePayments(context: Context): Promise<void> {
  const { db } = context.store;
  const [nowMs, limit] = [context.nowMs(), CHECKS_A_ROUND + context.runningPayments.size];
  const unattended = new Set<string>();
  for (const { id } of await paymentsDue(db, nowMs, limit))
    if (!(await context.runningPayments.has(id))) unattended.add(id);
  if (unattended.size === 0) return;
  // Read again, since a call may have moved its payment on just before it ended.
  const left = (await paymentsDue(db, nowMs, limit)).filter(({ id }) => unattended.has(id));
  await pLimit(CHECKS_AT_ONCE).map(left, async (payment) => {
    if (payment.state === "claimed") await releaseIfClaimed(db, payment.id);
    else await recordOutcome(context, payment, await (await railsOf(context)).look(JSON.parse(payment.trace)));
  });
}
