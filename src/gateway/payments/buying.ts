/** A call to a seller, paid from the server's wallet and charged to the caller's key. */
import { type Db, dayOf, type Key } from "../../billing/index.ts";
import { CorralError, type ErrorCode } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import { PAYER_PREFIX } from "../../contract/payments.ts";
import type { RunRequest } from "../../contract/purchase.ts";
import { toCents } from "../../contract/units.ts";
import {
  askSeller,
  type Demand,
  insertPayment,
  lossesAt,
  networkOf,
  type PaymentRecord,
  type Seller,
  type SellerAction,
  type SellerReply,
  type SellerRequest,
  urlFor,
} from "../../payments/index.ts";
import { patienceOf, type Request } from "../calls.ts";
import { type Context, railsOf } from "../context.ts";
import type { Call, Plan } from "../path.ts";
import { ceilingMicros, checkCeilings, FREE, flatPrice } from "../price.ts";
import { recordOutcome } from "./outcomes.ts";
import { walletKey } from "./wallet.ts";

const PAYMENT_REQUIRED = 402;
/** Of another Corral's errors, those that are about the request and so the caller's to mend. */
const PASSED_ON: ErrorCode[] = [
  ...(["invalid_request", "unsupported", "template_not_found", "sandbox_not_found", "sandbox_ended"] as const),
  ...(["sandbox_crashed", "network_not_allowed", "isolation_not_allowed", "quota_exceeded", "at_capacity"] as const),
];

interface Purchase {
  seller: Seller;
  name: string;
  action: SellerAction;
  params: Record<string, unknown>;
  request: Request;
}

interface Bought {
  data: object;
  paidMicros: number;
}

function requestFor(context: Context, { seller, name, action, params, request }: Purchase): SellerRequest {
  if (!seller.isCorral) return { action, params, headers: {} };
  // Each key has its own at the seller, so none reaches another's sandboxes there.
  const secret = PAYER_PREFIX + context.vault.sign(`seller ${seller.name} ${action.url} ${request.key.id}`);
  const envelope = { service: "local", action: name, params, max_cost_cents: toCents(action.capMicros) };
  return { action, params: envelope, headers: { authorization: `Bearer ${secret}` } };
}

function dataOf({ name, isCorral }: Seller, { status, body }: SellerReply): object {
  const { data, error, message } = (isCorral ? Object(body) : {}) as Record<string, unknown>;
  if (status >= 200 && status < 300) return typeof data === "object" && data !== null ? data : { result: body };
  if (isCorral && error === "unauthorized")
    throw new CorralError("sandbox_not_found", `This key has no such sandbox at ${name}. Check its id.`);
  const said = message ?? body;
  const words = (typeof said === "string" ? said : JSON.stringify(said)).replace(/\s+/g, " ").slice(0, 300);
  const code = PASSED_ON.find((known) => known === error) ?? "provider_failed";
  throw new CorralError(
    code,
    `${name} answered ${status}, and this key was not charged. It said: ${words || "nothing"}`,
  );
}

/** A failed call is free to its caller, so without this limit one key could empty the wallet. */
async function requireFewLosses(context: Context, tx: Db, seller: Seller, key: Key): Promise<void> {
  const { micros, keyMicros } = await lossesAt(tx, seller.name, key.id, Date.parse(dayOf(context.nowMs())));
  if (micros === 0 || Math.max(micros, 2 * keyMicros) < seller.dailyLossMicros) return;
  const message =
    `${seller.name} has been paid ${toCents(micros)} cents today for calls that failed or are under way, ${toCents(keyMicros)} of them for ` +
    "this key's. Wait for them or for the next UTC day, or have the operator raise its daily_loss_cents.";
  throw new CorralError("outside_limit", message);
}

function requireAffordable({ seller, name, action, request }: Purchase, { amountMicros }: Demand): void {
  const priceCents = toCents(amountMicros);
  if (amountMicros > action.capMicros) {
    const message = `${seller.name} asks ${priceCents} cents for ${name}, over the operator's cap of ${toCents(action.capMicros)}. Nothing was signed or charged. Have the operator raise max_cents.`;
    throw new CorralError("over_max", message, { priceCents });
  }
  checkCeilings(flatPrice(amountMicros, ""), request.terms, request.key);
}

/** The credential is recorded before it leaves, and is sent once, whatever the seller answers. */
async function payOnce(context: Context, purchase: Purchase, demand: Demand, callId: string): Promise<SellerReply> {
  const { seller, request } = purchase;
  const { headers, trace } = await demand.sign(await walletKey(context));
  const [id, nowMs] = [newId("pay_"), context.nowMs()];
  const payment: PaymentRecord = {
    ...{ id, claim: id, protocol: seller.protocol === "x402" ? "x402" : "mpp", network: networkOf(seller.chainId) },
    ...{ payer: trace.payer, seller: seller.name, amount_micros: demand.amountMicros, key_id: request.key.id },
    ...{ call_id: callId, state: "settling", reference: null, trace: JSON.stringify(trace), is_unattended: 0 },
    ...{ check_at_ms: nowMs, created_at_ms: nowMs },
  };
  await context.runningPayments.add(id);
  using _mark = { [Symbol.dispose]: () => context.runningPayments.delete(id) };
  await context.store.transact(async (tx) => {
    await requireFewLosses(context, tx, seller, request.key);
    await insertPayment(tx, payment);
  });
  await context.store.flush();
  const asked = requestFor(context, purchase);
  try {
    return await askSeller(seller, { ...asked, headers: { ...asked.headers, ...headers } });
  } finally {
    // The seller's own receipt proves nothing. What the chain does not show yet is left to reconciliation.
    await recordOutcome(context, payment, await (await railsOf(context)).look(trace));
  }
}

function planPurchase(context: Context, purchase: Purchase): Plan<Bought, object> {
  const { seller, name, action, params, request } = purchase;
  urlFor(purchase);
  const terms = `${seller.name} names its price when it is called. That is charged, up to this and your ceiling, if the call succeeds.`;
  const feeMicros = Math.min(action.capMicros, ceilingMicros(request) ?? Number.POSITIVE_INFINITY);
  let callId = "";

  async function run(): Promise<Bought> {
    const first = await askSeller(seller, requestFor(context, purchase));
    if (first.status !== PAYMENT_REQUIRED) return { data: dataOf(seller, first), paidMicros: 0 };
    const demand = await (await railsOf(context)).readDemand(seller, first.headers);
    requireAffordable(purchase, demand);
    if (patienceOf(request).aborted) throw new CorralError("aborted", "The caller went away before anything was paid.");
    return { data: dataOf(seller, await payOnce(context, purchase, demand, callId)), paidMicros: demand.amountMicros };
  }

  return {
    service: seller.name,
    // The seller's price is not known yet, so any ceiling above nothing may try.
    price: action.capMicros === 0 ? FREE : { quotedMicros: action.capMicros, minimumMicros: 1, feeMicros, terms },
    ...(seller.isCorral && name === "sandbox-terminate" && { isEnding: false }),
    detail: JSON.stringify(params),
    isIrreversible: true,
    async reserve(_tx: Db, id) {
      callId = id;
    },
    run,
    feeOf: ({ paidMicros }) => paidMicros,
    commit: async (_tx, { data }) => ({ data }),
  };
}

export function sellerCall(context: Context, request: Request, seller: Seller, run: RunRequest): Call<Bought, object> {
  const { action: name, params = {} } = run;
  async function plan() {
    const action = seller.actions.get(name);
    if (action) return planPurchase(context, { seller, name, action, params, request });
    const known = [...seller.actions.keys()].join(", ");
    throw new CorralError(
      "unknown_action",
      `${seller.name} has no action ${JSON.stringify(name)}. Use one of: ${known}.`,
    );
  }
  const { key: caller, terms } = request;
  return {
    caller,
    terms,
    service: seller.name,
    action: name,
    sandboxId: undefined,
    input: [seller.name, params],
    plan,
  };
}
