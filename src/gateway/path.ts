/** The one path: check policy, quote, hold, run, capture or release, record. */
import { setTimeout as sleep } from "node:timers/promises";
import {
  type CallRecord,
  type Claim,
  CommitInDoubt,
  chargeTab,
  claimReceipt,
  type Db,
  dropClaim,
  findReceipt,
  fingerprintOf,
  finishCall,
  holdOnTab,
  type Key,
  keepReceipt,
  OverBudget,
  openTab,
  readKey,
  readTab,
  recordCall,
  stateOf,
  withAdvance,
} from "../billing/index.ts";
import { CorralError, hasCode } from "../contract/errors.ts";
import { newId } from "../contract/ids.ts";
import { ALONE } from "../contract/peers.ts";
import type { Receipt } from "../contract/purchase.ts";
import { type CallReport, noteRequest } from "../contract/telemetry.ts";
import { toCents } from "../contract/units.ts";
import { type Context, kindOf, momentFor } from "./context.ts";
import { serviceRefusal } from "./policy.ts";
import { checkCeilings, type Price, type Terms } from "./price.ts";
import { alertOnRefusal } from "./webhook.ts";

const DETAIL_CHARACTERS = 1000;
const SETTLE_POLL_MS = 250;

type Ending = Pick<CallReport, "outcome" | "error" | "chargedCents">;

/** A call that has a price. Making a plan changes nothing, so a quote is a plan not run. */
export interface Plan<Result, Data = Result> {
  /** Empty for a call on the server itself. */
  service: string;
  /** The action's name for this kind of sandbox, which is the same on every route. */
  action?: string;
  /** Whose sandbox it is, and so whose history and budget, where the owner acts on another key's. */
  keyId?: string;
  /** Set on a close or a pause, which no policy refuses. False if that is done already, and then the rate applies. */
  isEnding?: boolean;
  price: Price;
  detail?: string | undefined;
  /** A payment that comes with the call. Its holds may pass the key's balance by this much. */
  advanceMicros?: number;
  /** Nothing can take it back, so a payment for it is settled first. */
  isIrreversible?: boolean;
  /** In the transaction that records the intent. */
  reserve?(tx: Db, callId: string): Promise<void>;
  run(): Promise<Result>;
  /** How much of the fee is charged, where only the result can say. */
  feeOf?(result: Result): number;
  /** In the transaction that records the result. `settledMicros` is shown on the receipt beside the fee. */
  commit?(tx: Db, result: Result): Promise<{ data: Data; settledMicros?: number }>;
  /** Once the result is recorded. */
  follow?(): Promise<void>;
  /** The data once more, where `follow` has changed what it describes. */
  revise?(): Promise<Data>;
  /** Last, when the call has given up its turns, for what may take long. */
  finish?(): Promise<void>;
  /** After a failure of `run` or `commit`. */
  undo?(): Promise<void>;
}

export interface Call<Result, Data = Result> {
  caller: Key;
  /** As the caller named it, if it did. */
  service?: string;
  action: string;
  sandboxId: string | undefined;
  /** The sandbox does not exist yet, and a refusal must not name it. */
  creates?: boolean;
  /** It changes the sandbox's state, so it waits for other such calls. */
  takesTurn?: boolean;
  /** Further sandboxes that it creates. It has their turns, which tells the timers that it is alive. */
  childIds?: string[];
  terms: Terms;
  /** What was asked, to tell a repeat from another call under the same idempotency key. */
  input?: unknown;
  plan(): Promise<Plan<Result, Data>>;
}

export function asCorralError(context: Pick<Context, "log">, error: unknown): CorralError {
  const isDiskFull = /^(ENOSPC|SQLITE_FULL)$/.test((error as NodeJS.ErrnoException | undefined)?.code ?? "");
  noteRequest({ error: error instanceof CorralError ? error.code : isDiskFull ? "disk_full" : "internal" });
  if (error instanceof CorralError) return error;
  context.log.error({ err: error }, "a call failed");
  if (isDiskFull) {
    const message = "The server's own disk is full, so the call failed and was free. Its operator must make room.";
    return new CorralError("disk_full", message, { cause: error });
  }
  const message = "Corral failed to carry the call out, and charged nothing for it. Try again; its log has the cause.";
  return new CorralError("internal", message, { cause: error });
}

/** A paid call that has no sandbox has a tab of its own. */
const tabIdOf = (call: CallRecord) => call.sandbox_id ?? call.id;

/** Ends a call that did not succeed, and gives its hold back. */
export function failCall(context: Context, call: CallRecord, error: CorralError): Promise<void> {
  const nowMs = context.nowMs();
  return context.store.transact(async (tx) => {
    if (call.price_micros) await chargeTab(tx, tabIdOf(call), call.id, 0, nowMs);
    await dropClaim(tx, call.id);
    const duration_ms = nowMs - call.created_at_ms;
    // A seller's price is known only once its call has begun.
    const outcome =
      hasCode(error, "over_max", "key_ceiling", "outside_limit") && !call.sandbox_id ? "refused" : "failed";
    await finishCall(tx, call.id, { outcome, error: error.code, message: error.message, duration_ms });
  });
}

export function requirePolicy(context: Context, caller: Key, plan: Pick<Plan<unknown>, "service" | "isEnding">): void {
  if (plan.isEnding !== undefined || plan.service === "") return;
  const refusal = serviceRefusal(caller, plan.service, kindOf(context, plan.service).category);
  if (refusal) throw refusal;
}

function newRecord(
  context: Context,
  call: Pick<Call<unknown>, "caller" | "service" | "action" | "sandboxId" | "terms">,
): CallRecord {
  return {
    ...{ id: newId("tx_"), key_id: call.caller.id, service: call.service ?? "", action: call.action },
    ...{ by_owner: 0, sandbox_id: call.sandboxId ?? null, intent: call.terms.intent ?? null, detail: null },
    ...{ outcome: "running", error: null, message: null, price_micros: null, charged_micros: 0 },
    ...{ created_at_ms: context.nowMs(), duration_ms: null, payment_reference: null },
    server_id: context.store.peers.id,
  };
}

function recordRefusal(context: Context, record: CallRecord, { code, message }: CorralError): Promise<void> {
  return recordCall(context.store.db, { ...record, outcome: "refused", error: code, message, duration_ms: 0 });
}

/** Refuses a request before it has become a call. */
export async function turnAway(context: Context, caller: Key, error: CorralError): Promise<never> {
  const record = newRecord(context, { caller, action: "request", sandboxId: undefined, terms: {} });
  if (context.pace.shouldRecord(caller.id, record.created_at_ms)) await recordRefusal(context, record, error);
  throw error;
}

export async function requireActive(context: Context, key: Key): Promise<Key> {
  const state = stateOf(key, context.nowMs());
  if (state === "active") return key;
  const message = `The key ${key.name} ${state === "revoked" ? "has been revoked" : "has expired"}. Ask the owner for another.`;
  return turnAway(context, key, new CorralError(`key_${state}`, message));
}

/** For a call that has waited. Its plan shares `caller`, so that is changed in place. */
export async function refreshCaller(context: Context, caller: Key): Promise<void> {
  const current = await readKey(context.store.db, "id", caller.id);
  if (current.hash !== caller.hash)
    throw new CorralError("unauthorized", "That API key has been rotated. Use the new one.");
  Object.assign(caller, await requireActive(context, current));
}

/** For requests that only read, and so are not calls. */
export async function keepPace(context: Context, caller: Key): Promise<void> {
  const tooFast = context.pace.take(caller, context.nowMs());
  if (tooFast) await turnAway(context, caller, tooFast);
}

async function placeHolds<Result, Data>(context: Context, tx: Db, plan: Plan<Result, Data>, record: CallRecord) {
  const { id, sandbox_id, key_id: keyId, service } = record;
  await plan.reserve?.(tx, id);
  if (plan.price.feeMicros === 0) return;
  const moment = momentFor(context, service);
  const tab = await (sandbox_id
    ? readTab(tx, sandbox_id)
    : openTab(tx, { sandboxId: id, keyId, service, tariff: null, maxCostMicros: null }, moment.nowMs));
  await holdOnTab(tx, tab, id, plan.price.feeMicros, moment);
}

async function admit<Result, Data>(context: Context, call: Call<Result, Data>, record: CallRecord, claim?: Claim) {
  const { caller } = call;
  const tooFast = context.pace.take(caller, record.created_at_ms);
  try {
    const plan = await call.plan();
    if (tooFast && !plan.isEnding) throw tooFast;
    if (plan.keyId && plan.keyId !== caller.id) Object.assign(record, { key_id: plan.keyId, by_owner: 1 });
    record.service = plan.service;
    record.action = plan.action ?? record.action;
    record.detail = plan.detail?.slice(0, DETAIL_CHARACTERS) ?? null;
    record.price_micros = plan.price.quotedMicros;
    requirePolicy(context, caller, plan);
    checkCeilings(plan.price, call.terms, caller);
    await context.store.transact(async (tx) => {
      await recordCall(tx, record);
      if (claim) await claimReceipt(tx, claim, record.id, record.created_at_ms);
      const hold = () => placeHolds(context, tx, plan, record);
      await (plan.advanceMicros ? withAdvance(tx, record.key_id, plan.advanceMicros, hold) : hold());
    });
    return plan;
  } catch (cause) {
    if (tooFast) return turnAway(context, caller, tooFast);
    const error = asCorralError(context, cause);
    // Its record may be there after all, and then reconciliation ends it.
    if (error.code === "database_unavailable") throw error;
    await recordRefusal(context, { ...record, sandbox_id: call.creates ? null : record.sandbox_id }, error);
    if (error instanceof OverBudget) await alertOnRefusal(context, record.key_id, error.budget);
    throw error;
  }
}

async function carryOut<Result, Data>(context: Context, plan: Plan<Result, Data>, record: CallRecord, claim?: Claim) {
  try {
    const result = await plan.run();
    const nowMs = context.nowMs();
    return await context.store.transact(async (tx) => {
      const { feeMicros } = plan.price;
      const dueMicros = plan.feeOf?.(result) ?? feeMicros;
      const paidMicros = feeMicros > 0 ? await chargeTab(tx, tabIdOf(record), record.id, dueMicros, nowMs) : 0;
      // Without a commit step, a plan's result is its data.
      const { data, settledMicros = 0 } = (await plan.commit?.(tx, result)) ?? { data: result as unknown as Data };
      const charged_micros = paidMicros + settledMicros;
      await finishCall(tx, record.id, { outcome: "ok", charged_micros, duration_ms: nowMs - record.created_at_ms });
      const receipt: Receipt<Data> = {
        ok: true,
        data,
        charged_cents: toCents(charged_micros),
        transaction_id: record.id,
      };
      if (claim) await keepReceipt(tx, claim.key_id, receipt);
      return receipt;
    });
  } catch (cause) {
    const error = asCorralError(context, cause);
    // If the database cannot be written now, reconciliation finishes the job.
    const report = (err: unknown) => context.log.error({ err, call: record.id }, "cannot undo a failed call");
    const undo = async () => {
      await plan.undo?.().catch(report);
      await failCall(context, record, error).catch(report);
    };
    if (error instanceof CommitInDoubt) {
      // To undo it now could destroy what has been paid for.
      const followLate = async () => {
        // No turn can be taken until this server has its own locks again.
        while (!context.store.peers.isSettled) await sleep(SETTLE_POLL_MS, undefined, { ref: false });
        await context.turns.take(tabIdOf(record), async () => plan.follow?.());
      };
      error.isCommitted.then((isCommitted) => (isCommitted ? followLate() : undo())).catch(report);
    } else await undo();
    throw error;
  }
}

/** A refused call may name any action and service, and must not make a metric of each. */
function reportCall(context: Context, caller: Key, record: CallRecord, ending: Ending): void {
  const { id, sandbox_id: sandboxId, created_at_ms: startedAtMs } = record;
  const isKnown = context.services.has(record.service) || context.payments?.sellers.has(record.service);
  const isPlanned = record.price_micros !== null;
  noteRequest({ transactionId: id, ...(sandboxId && isPlanned && { sandboxId }) });
  context.onCall?.({
    ...{ id, keyName: caller.name, sandboxId: isPlanned ? sandboxId : null, ...ending },
    ...{ service: isKnown ? record.service : "", action: isPlanned ? record.action : "unplanned" },
    ...{ startedAtMs, durationMs: context.nowMs() - startedAtMs },
  });
}

async function performInTurn<Result, Data>(
  context: Context,
  call: Call<Result, Data>,
  claim?: Claim,
): Promise<Receipt<Data>> {
  let finish: Plan<Result, Data>["finish"];
  async function performNow(): Promise<Receipt<Data>> {
    const record = newRecord(context, call);
    context.runningCalls.add(record.id);
    const ending: Ending = { outcome: "refused", error: undefined, chargedCents: 0 };
    try {
      const plan = await admit(context, call, record, claim);
      ending.outcome = "failed";
      const receipt = await carryOut(context, plan, record, claim);
      Object.assign(ending, { outcome: "ok", chargedCents: receipt.charged_cents });
      await plan.follow?.();
      finish = plan.finish;
      // A receipt for money outlives a loss of power.
      if (receipt.charged_cents > 0) await context.store.flush();
      return plan.revise ? { ...receipt, data: await plan.revise() } : receipt;
    } catch (error) {
      ending.error = error instanceof CorralError ? error.code : "internal";
      throw error;
    } finally {
      context.runningCalls.delete(record.id);
      reportCall(context, call.caller, record, ending);
    }
  }
  const ids = [...(call.takesTurn && call.sandboxId ? [call.sandboxId] : []), ...(call.childIds ?? [])];
  const receipt = await ids.reduce((inner, id) => () => context.turns.take(id, inner), performNow)();
  await finish?.();
  return receipt;
}

/** Undefined for a call that has no idempotency key. */
export function claimFor<Result, Data>(call: Call<Result, Data>): Claim | undefined {
  const { caller, terms, action, input } = call;
  if (terms.idempotencyKey === undefined) return undefined;
  const fingerprint = fingerprintOf([action, call.creates ? null : call.sandboxId, input, terms.max_cost_cents]);
  return { key_id: caller.id, idempotency_key: terms.idempotencyKey, fingerprint };
}

export function perform<Result, Data>(context: Context, call: Call<Result, Data>): Promise<Receipt<Data>> {
  const { caller, terms } = call;
  const claim = claimFor(call);
  if (!claim) return performInTurn(context, call);
  const turn = `${caller.id} ${terms.idempotencyKey}`;
  const isTwin = context.turns.isBusy(turn) || context.store.peers !== ALONE;
  // A twin that arrives meanwhile waits its turn, and then finds the receipt.
  return context.turns.take(turn, async () => {
    if (isTwin) await refreshCaller(context, caller);
    let earlier: Receipt<Data> | undefined;
    try {
      earlier = await findReceipt<Data>(context.store.db, claim);
    } catch (error) {
      // As a call, so that it is recorded like any other refusal.
      return performInTurn(context, { ...call, takesTurn: false, plan: () => Promise.reject(error) });
    }
    if (!earlier) return performInTurn(context, call, claim);
    await keepPace(context, caller);
    return earlier;
  });
}
