/** A call that its caller may pay for: policy, verify, claim, run, settle, record. */
import { type Db, describeKey, findReceipt, fingerprintOf, type Key, OverBudget } from "../../billing/index.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import type { Account } from "../../contract/keys.ts";
import { PaymentError, type PaymentReceipt } from "../../contract/payments.ts";
import type { Receipt } from "../../contract/purchase.ts";
import { toCents, toMicros } from "../../contract/units.ts";
import type { Bill, Proof } from "../../payments/index.ts";
import { closeCall, type Request } from "../calls.ts";
import { type Context, railsOf } from "../context.ts";
import { asCorralError, type Call, claimFor, keepPace, perform, requirePolicy } from "../path.ts";
import { ceilingMicros, checkCeilings, FREE, type Price } from "../price.ts";
import { Collection } from "./collection.ts";
import { isStranger } from "./payers.ts";

/** What came with a request besides its key. */
export interface Visit {
  proof: Proof | undefined;
  url: string;
}

export interface Sale<Data> {
  receipt: Receipt<Data> & { payment?: PaymentReceipt; key?: string };
  headers: Record<string, string>;
}

type CallFor<Data> = (request: Request) => Call<unknown, Data>;

const NEEDS_KEY = 'This call needs the key that came with the first payment. Send it as "Authorization: Bearer KEY".';

async function demand(context: Context, bill: Bill, cause: CorralError | undefined): Promise<never> {
  const headers = await (await railsOf(context)).challenge(bill);
  const priceCents = toCents(bill.amountMicros);
  if (Object.keys(headers).length === 0) {
    const message = `This costs ${priceCents} cents, and this server takes only cards. Top up 50 whole cents or more at POST /api/v1/top-ups.`;
    throw new CorralError("credits_required", message, { priceCents });
  }
  const message =
    cause?.message ??
    `This costs ${priceCents} cents. Repeat it with a payment over x402 or MPP; the headers have the terms.`;
  throw new PaymentError(cause?.code ?? "payment_required", message, { priceCents, headers });
}

async function collect<Data>(context: Context, request: Request, proof: Proof, bill: Bill, callFor: CallFor<Data>) {
  const collection = await Collection.open(context, request.key, proof, bill).catch((error: unknown) =>
    hasCode(error, "payment_invalid") ? demand(context, bill, error) : Promise.reject(error),
  );
  try {
    // The signature is the caller's consent to the price.
    const paid = { ...request, key: collection.key, terms: { ...request.terms, requireCeiling: false } };
    const call = callFor(paid);
    // A command cannot be taken back, but all that it did ends with its sandbox.
    const { sandboxId } = call;
    const takeBack = async () => sandboxId && perform(context, closeCall(context, { ...paid, terms: {} }, sandboxId));
    const receipt = await perform(context, {
      ...call,
      plan: async () => collection.cover(await call.plan(), request.signal, takeBack),
    });
    if (!receipt.replayed) return { receipt: { ...receipt, ...collection.details }, headers: collection.headers };
    await collection.abandon();
    return { receipt, headers: {} };
  } catch (error) {
    throw await collection.explain(asCorralError(context, error), !request.signal.aborted);
  } finally {
    collection.close();
  }
}

/** A session is paid up to its cap, and what it does not use stays as balance. */
function dueMicros({ quotedMicros, alsoHeldMicros = 0 }: Price, request: Request): number {
  return Math.min(quotedMicros, ceilingMicros(request) ?? quotedMicros) + alsoHeldMicros;
}

/** Policy and ceilings, before any credential is looked at. Free where nothing is held. */
async function priceOf(context: Context, call: Call<unknown, unknown>): Promise<Price> {
  const plan = await call.plan();
  requirePolicy(context, call.caller, plan);
  checkCeilings(plan.price, { ...call.terms, requireCeiling: false }, call.caller);
  return plan.price.minimumMicros > 0 ? plan.price : FREE;
}

/** For a prepaid key or a stranger. A credential is used if there is one, and the balance if not. */
export async function sell<Data>(
  context: Context,
  request: Request,
  visit: Visit,
  callFor: CallFor<Data>,
): Promise<Sale<Data>> {
  const { key, terms } = request;
  const call = callFor(request);
  const fromBalance = async () => ({ receipt: await perform(context, call), headers: {} });
  if (await isRepeat(context, call)) return fromBalance();

  let price = FREE;
  try {
    price = await priceOf(context, callFor({ ...request, terms: { ...terms, isQuote: true } }));
  } catch (error) {
    // A key's own refusal is met again on the one path, which records it.
    if (isStranger(key) && !hasCode(error, "sandbox_not_found")) throw error;
  }
  if (price === FREE)
    return isStranger(key) ? Promise.reject(new CorralError("unauthorized", NEEDS_KEY)) : fromBalance();

  const scope = fingerprintOf([call.action, call.creates ? null : call.sandboxId, call.input]);
  const bill = { amountMicros: dueMicros(price, request), scope, url: visit.url, isTopUp: false };
  if (visit.proof) return collect(context, request, visit.proof, bill, callFor);
  const neededMicros = price.minimumMicros + (price.alsoHeldMicros ?? 0);
  if ((await balanceMicros(context, key)) < neededMicros) {
    await keepPace(context, key);
    return demand(context, bill, undefined);
  }
  return fromBalance().catch((error: unknown) =>
    error instanceof OverBudget && error.budget.kind === "prepaid"
      ? demand(context, bill, undefined)
      : Promise.reject(error),
  );
}

async function balanceMicros({ store, nowMs }: Context, key: Key): Promise<number> {
  return toMicros((await describeKey(store.db, key, nowMs())).balance_cents ?? 0);
}

/** A call that has a receipt under its idempotency key, or soon will, is not paid for again. */
async function isRepeat(context: Context, call: Call<unknown, unknown>): Promise<boolean> {
  const claim = claimFor(call);
  if (!claim) return false;
  return findReceipt(context.store.db, claim).then(Boolean, (error: unknown) =>
    error instanceof CorralError ? true : Promise.reject(error),
  );
}

export async function sellBalance(context: Context, request: Request, visit: Visit, amountCents: number) {
  const callFor = ({ key, terms }: Request) => {
    const commit = async (tx: Db) => ({ data: await describeKey(tx, key, context.nowMs()) });
    const plan = async () => ({
      service: "",
      price: FREE,
      detail: `${amountCents} cents`,
      isIrreversible: true,
      run: async () => {},
      commit,
    });
    return { caller: key, action: "top-up", sandboxId: undefined, terms, input: amountCents, plan };
  };
  const call = callFor(request);
  const bill = { amountMicros: toMicros(amountCents), scope: "top-up", url: visit.url, isTopUp: true };
  // If its twin fails, this one has paid nothing.
  const repeat = { ...call, plan: () => demand(context, bill, undefined) };
  if (await isRepeat(context, call)) return { receipt: await perform<never, Account>(context, repeat), headers: {} };
  if (visit.proof) return collect(context, request, visit.proof, bill, callFor);
  await keepPace(context, request.key);
  return demand(context, bill, undefined);
}
