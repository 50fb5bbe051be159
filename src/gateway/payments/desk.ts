/** What an edge can ask about payments. */

import type { Key } from "../../billing/index.ts";
import { CorralError } from "../../contract/errors.ts";
import { AUTO } from "../../contract/hosted.ts";
import type { Account } from "../../contract/keys.ts";
import type { PaymentList } from "../../contract/payments.ts";
import type { RunRequest } from "../../contract/purchase.ts";
import { toCents, toMicros } from "../../contract/units.ts";
import { listPayments, type PaymentQuery, paymentTotals } from "../../payments/index.ts";
import { purchaseCall, routedCreate } from "../actions.ts";
import { createCall, type Request } from "../calls.ts";
import type { Context } from "../context.ts";
import { quoteAnywhere } from "../hosted/routing.ts";
import { pageOf, type Scope, scopeOf } from "../lookup.ts";
import { type Call, keepPace } from "../path.ts";
import { purchase } from "../purchase.ts";
import { reconcilePayments } from "./outcomes.ts";
import { ensurePayerPolicy, isStranger, strangerFor } from "./payers.ts";
import { type Sale, sell, sellBalance, type Visit } from "./selling.ts";
import { readWallet, storeWallet } from "./wallet.ts";

export type { Sale, Visit };

/** Checking a credential asks a chain and a facilitator, and anyone can send one. */
const MAX_PAYMENTS_AT_ONCE = 256;

export class PaymentDesk {
  readonly #context: Context;
  #atOnce = 0;

  constructor(context: Context) {
    this.#context = context;
  }

  get isSelling(): boolean {
    return this.#context.payments?.isSelling ?? false;
  }

  async start(): Promise<void> {
    if (this.isSelling) await ensurePayerPolicy(this.#context);
  }

  /** A stand-in key for a caller who has none and could pay for one. It is good only for `run`, `topUp` and prices. */
  async stranger(secret: string | undefined): Promise<Key | undefined> {
    return this.isSelling ? strangerFor(this.#context, secret) : undefined;
  }

  isStranger(key: Key): boolean {
    return isStranger(key);
  }

  /** The purchase call, which asks for a payment where a balance does not cover it. */
  async run(request: Request, visit: Visit, run: RunRequest): Promise<Sale<unknown>> {
    const context = this.#context;
    if (!visit.proof && !(this.isSelling && request.key.is_prepaid))
      return { receipt: await purchase(context, request, run), headers: {} };
    this.#requirePayable(request.key);
    const routed = routedCreate(run);
    let callFor = (asked: Request) => purchaseCall(context, asked, run);
    if (routed) {
      if (!visit.proof && !isStranger(request.key)) {
        const receipt = await purchase(context, request, run).catch((error: CorralError) =>
          error.code === "credits_required" ? undefined : Promise.reject(error),
        );
        if (receipt) return { receipt, headers: {} };
      }
      // A payment is for one price, so it cannot move on to the next service.
      const { service, routing } = await quoteAnywhere(context, { ...request, terms: { isQuote: true } }, ...routed);
      callFor = (asked) =>
        ({ ...createCall(context, asked, service, ...routed, routing), input: [AUTO, routed[1]] }) as Call<unknown>;
    }
    return this.#counted(visit, () => sell(context, request, visit, callFor));
  }

  topUp(request: Request, visit: Visit, amountCents: number): Promise<Sale<Account>> {
    this.#requirePayable(request.key);
    const maxMicros = this.#context.payments?.maxTopUpMicros ?? 0;
    if (toMicros(amountCents) > maxMicros) {
      throw new CorralError("invalid_request", `One top-up may be at most ${toCents(maxMicros)} cents. Ask for less.`);
    }
    return this.#counted(visit, () => sellBalance(this.#context, request, visit, amountCents));
  }

  async list(key: Key, query: PaymentQuery & Scope): Promise<PaymentList> {
    await keepPace(this.#context, key);
    const { db } = this.#context.store;
    const keyId = await scopeOf(this.#context, key, query);
    const found = await listPayments(db, keyId, { ...query, limit: query.limit + 1 });
    const [payments, next_cursor] = pageOf(found, query.limit, (payment) => payment.payment_id);
    return { payments, next_cursor, ...(await paymentTotals(db, keyId)) };
  }

  wallet(key: Key) {
    return readWallet(this.#context, key);
  }

  setWallet(key: Key, privateKey: string | undefined) {
    return storeWallet(this.#context, key, privateKey);
  }

  reconcile(): Promise<void> {
    return reconcilePayments(this.#context);
  }

  #requirePayable(key: Key): void {
    if (!this.isSelling) {
      throw new CorralError(
        "unsupported",
        "This server takes no payments, and no money moved. Ask its owner for a budget.",
      );
    }
    if (key.is_prepaid) return;
    const message = `The key ${key.name} is not prepaid, so it takes no payments, and no money moved. Leave out the key or the payment.`;
    throw new CorralError("invalid_request", message);
  }

  async #counted<Result>({ proof }: Visit, work: () => Promise<Result>): Promise<Result> {
    if (!proof) return work();
    if (this.#atOnce >= MAX_PAYMENTS_AT_ONCE) {
      const message = `${MAX_PAYMENTS_AT_ONCE} paid calls are under way. No money moved; try again shortly.`;
      throw new CorralError("too_many_operations", message, { retryAfterS: 1 });
    }
    this.#atOnce++;
    return work().finally(() => this.#atOnce--);
  }
}
