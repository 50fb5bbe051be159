/** The one path: check policy, quote, hold, run, capture or release, record. */
import { type CallRecord, chargeCall, type Db, finishCall, holdForCall, recordCall } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { newId } from "../contract/ids.ts";
import type { Receipt } from "../contract/purchase.ts";
import { toCents, toMicros } from "../contract/units.ts";
import type { Context } from "./context.ts";

const DETAIL_CHARACTERS = 1000;

export interface Price {
  /** What a quote says: the most that the call commits the caller to. */
  quotedMicros: number;
  /** The lowest ceiling that lets it start. */
  minimumMicros: number;
  /** Held before the call runs, and captured if it succeeds. */
  feeMicros: number;
  terms: string;
}

export const flatPrice = (micros: number, terms: string): Price => ({
  quotedMicros: micros,
  minimumMicros: micros,
  feeMicros: micros,
  terms,
});
export const FREE = flatPrice(0, "Free.");

/** What the caller said about a call's price. */
export interface Terms {
  max_cost_cents?: number | undefined;
  intent?: string | undefined;
  /** The purchase call must state a ceiling. On other routes the key's own limit stands in. */
  requireCeiling?: boolean;
}

/** A call that has passed policy and has a price. Making a plan changes nothing, so a quote is a plan not run. */
export interface Plan<Result, Data = Result> {
  service: string;
  /** The action's name for this kind of sandbox, which is the same on every route. */
  action?: string;
  price: Price;
  detail?: string;
  /** In the transaction that records the intent. */
  reserve?(tx: Db): Promise<void>;
  run(): Promise<Result>;
  /** In the transaction that records the result. `settledMicros` is shown on the receipt beside the fee. */
  commit?(tx: Db, result: Result): Promise<{ data: Data; settledMicros?: number }>;
  /** Once the result is recorded. */
  follow?(): Promise<void>;
  /** After a failure of `run` or `commit`. */
  undo?(): Promise<void>;
}

export interface Call<Result, Data = Result> {
  keyId: string;
  /** As the caller named it, if it did. */
  service?: string;
  action: string;
  sandboxId: string | undefined;
  /** The sandbox does not exist yet, and a refusal must not name it. */
  creates?: boolean;
  /** It changes the sandbox's state, so it waits for other such calls. */
  takesTurn?: boolean;
  terms: Terms;
  plan(): Promise<Plan<Result, Data>>;
}

function checkCeiling({ minimumMicros, quotedMicros }: Price, terms: Terms): void {
  if (minimumMicros === 0) return;
  const priceCents = toCents(quotedMicros);
  if (terms.max_cost_cents === undefined) {
    if (!terms.requireCeiling) return;
    const message = `This call costs up to ${priceCents} cents. Give max_cost_cents to say the most that you accept.`;
    throw new CorralError("max_cost_required", message, { priceCents });
  }
  if (minimumMicros <= toMicros(terms.max_cost_cents)) return;
  const needed = toCents(minimumMicros);
  const costs =
    needed === priceCents ? `costs ${needed} cents` : `needs ${needed} cents to start (${priceCents} at most)`;
  const message =
    `This call ${costs}, over your max_cost_cents of ${terms.max_cost_cents}. ` +
    "Nothing was started or charged. Raise max_cost_cents, or ask for less.";
  throw new CorralError("over_max", message, { priceCents });
}

export function asCorralError(context: Pick<Context, "log">, error: unknown): CorralError {
  if (error instanceof CorralError) return error;
  context.log.error({ err: error }, "a call failed");
  const message = "Corral failed to carry the call out, and charged nothing for it. Try again; its log has the cause.";
  return new CorralError("internal", message, { cause: error });
}

/** Ends a call that did not succeed, and gives its hold back. */
export function failCall(context: Context, call: CallRecord, error: CorralError): Promise<void> {
  const nowMs = context.nowMs();
  return context.store.transact(async (tx) => {
    if (call.sandbox_id && call.price_micros) await chargeCall(tx, call.sandbox_id, call.id, 0, nowMs);
    const duration_ms = nowMs - call.created_at_ms;
    await finishCall(tx, call.id, { outcome: "failed", error: error.code, message: error.message, duration_ms });
  });
}

async function admit<Result, Data>(context: Context, call: Call<Result, Data>, record: CallRecord) {
  try {
    const plan = await call.plan();
    record.service = plan.service;
    record.action = plan.action ?? record.action;
    record.detail = plan.detail?.slice(0, DETAIL_CHARACTERS) ?? null;
    record.price_micros = plan.price.quotedMicros;
    checkCeiling(plan.price, call.terms);
    await context.store.transact(async (tx) => {
      await recordCall(tx, record);
      await plan.reserve?.(tx);
      if (record.sandbox_id && plan.price.feeMicros > 0) {
        await holdForCall(tx, record.sandbox_id, record.id, plan.price.feeMicros, record.created_at_ms);
      }
    });
    return plan;
  } catch (cause) {
    const error = asCorralError(context, cause);
    const refusal = { outcome: "refused", error: error.code, message: error.message, duration_ms: 0 } as const;
    await recordCall(context.store.db, { ...record, ...refusal, sandbox_id: call.creates ? null : record.sandbox_id });
    throw error;
  }
}

async function carryOut<Result, Data>(context: Context, plan: Plan<Result, Data>, record: CallRecord) {
  try {
    const result = await plan.run();
    const nowMs = context.nowMs();
    return await context.store.transact(async (tx) => {
      const { feeMicros } = plan.price;
      const paidMicros =
        record.sandbox_id && feeMicros > 0 ? await chargeCall(tx, record.sandbox_id, record.id, feeMicros, nowMs) : 0;
      // Without a commit step, a plan's result is its data.
      const { data, settledMicros = 0 } = (await plan.commit?.(tx, result)) ?? { data: result as unknown as Data };
      const charged_micros = paidMicros + settledMicros;
      await finishCall(tx, record.id, { outcome: "ok", charged_micros, duration_ms: nowMs - record.created_at_ms });
      return { data, chargedMicros: charged_micros };
    });
  } catch (cause) {
    const error = asCorralError(context, cause);
    // If the database cannot be written now, reconciliation finishes the job.
    const report = (err: unknown) => context.log.error({ err, call: record.id }, "cannot undo a failed call");
    await plan.undo?.().catch(report);
    await failCall(context, record, error).catch(report);
    throw error;
  }
}

async function performNow<Result, Data>(context: Context, call: Call<Result, Data>): Promise<Receipt<Data>> {
  const record: CallRecord = {
    ...{ id: newId("tx_"), key_id: call.keyId, service: call.service ?? "", action: call.action },
    ...{ sandbox_id: call.sandboxId ?? null, intent: call.terms.intent ?? null, detail: null },
    ...{ outcome: "running", error: null, message: null, price_micros: null, charged_micros: 0 },
    ...{ created_at_ms: context.nowMs(), duration_ms: null },
  };
  context.runningCalls.add(record.id);
  try {
    const plan = await admit(context, call, record);
    const { data, chargedMicros } = await carryOut(context, plan, record);
    await plan.follow?.();
    // A receipt for money outlives a loss of power.
    if (chargedMicros > 0) await context.store.flush();
    return { ok: true, data, charged_cents: toCents(chargedMicros), transaction_id: record.id };
  } finally {
    context.runningCalls.delete(record.id);
  }
}

export function perform<Result, Data>(context: Context, call: Call<Result, Data>): Promise<Receipt<Data>> {
  if (!call.takesTurn || !call.sandboxId) return performNow(context, call);
  return context.turns.take(call.sandboxId, () => performNow(context, call));
}
