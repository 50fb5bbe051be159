/** One payment from a caller: verified, claimed, settled around its work, and recorded. */
import { type Db, forgetKey, type Key, moveBalance } from "../../billing/index.ts";
import { CorralError } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import { PaymentError, type PaymentReceipt } from "../../contract/payments.ts";
import {
  advancePayment,
  type Bill,
  deletePayment,
  insertPayment,
  isClaimed,
  markPayment,
  type Outcome,
  type PaymentRecord,
  type Proof,
  promisedMicros,
  receiptOfPayment,
  type Tender,
  unattendedPayments,
} from "../../payments/index.ts";
import { type Context, railsOf } from "../context.ts";
import type { Plan } from "../path.ts";
import { recordOutcome, release } from "./outcomes.ts";
import { type Enrolment, enrol, hasNeverPaid } from "./payers.ts";

/** For each wallet, since a call that fails is free and each can have a new key. */
const WALLET_REQUESTS_PER_MINUTE = 600;

const replayed = () =>
  new CorralError("payment_replayed", "That payment has been presented before, and nothing ran. Sign a new one.");

export class Collection {
  readonly #context: Context;
  readonly #tender: Tender;
  readonly #record: PaymentRecord;
  readonly #payer: Enrolment;
  #settling: Promise<Outcome> | undefined;
  #outcome: Outcome | undefined;

  private constructor(context: Context, tender: Tender, record: PaymentRecord, payer: Enrolment) {
    this.#context = context;
    this.#tender = tender;
    this.#record = record;
    this.#payer = payer;
  }

  /** Nothing is stored for a credential that fails. `close` must follow. */
  static async open(context: Context, caller: Key, proof: Proof, bill: Bill): Promise<Collection> {
    const tender = await (await railsOf(context)).read(proof, bill);
    const { claim, network, payer } = tender;
    if (await isClaimed(context.store.db, claim)) throw replayed();
    const { trace, fundsMicros } = await tender.verify();
    const policy = { ...caller.policy, max_requests_per_minute: WALLET_REQUESTS_PER_MINUTE };
    // Anybody can make a card up, so that must not shut out those who have paid before.
    const bucket = payer ?? ((await hasNeverPaid(context, caller)) ? "cards" : caller.id);
    const tooFast = context.pace.take({ ...caller, id: `wallet ${bucket}`, policy }, context.nowMs());
    if (tooFast) throw tooFast;

    const [id, nowMs] = [newId("pay_"), context.nowMs()];
    await context.runningPayments.add(id);
    try {
      return await context.store.transact(async (tx) => {
        const enrolment = await enrol(context, tx, caller);
        const record: PaymentRecord = {
          ...{ id, claim, protocol: proof.protocol, network, payer, seller: null, amount_micros: bill.amountMicros },
          ...{
            key_id: enrolment.key.id,
            call_id: null,
            state: "claimed",
            reference: null,
            trace: JSON.stringify(trace),
          },
          ...{ is_unattended: enrolment.mintedSecret ? 1 : 0, check_at_ms: nowMs, created_at_ms: nowMs },
        };
        if (!(await insertPayment(tx, record))) throw replayed();
        if (fundsMicros !== undefined && (await promisedMicros(tx, record)) > fundsMicros) {
          const message = `${payer} has promised all that it has for calls that are under way. Fund it, or wait for them.`;
          throw new CorralError("payment_invalid", message);
        }
        return new Collection(context, tender, record, enrolment);
      });
    } catch (error) {
      context.runningPayments.delete(id);
      throw error;
    }
  }

  get key(): Key {
    return this.#payer.key;
  }

  /** What the payer is told, on a receipt or an error. */
  get details(): { payment: PaymentReceipt; key?: string } {
    const { mintedSecret } = this.#payer;
    return { payment: receiptOfPayment(this.#record), ...(mintedSecret && { key: mintedSecret }) };
  }

  get headers(): Record<string, string> {
    const { reference } = this.#record;
    return reference ? this.#tender.receiptHeaders(reference) : {};
  }

  /** The plan, paid for by this. `takeBack` is for one that has no `undo`. */
  cover<Result, Data>(
    plan: Plan<Result, Data>,
    signal: AbortSignal,
    takeBack: () => Promise<unknown>,
  ): Plan<Result, Data> {
    return {
      ...plan,
      advanceMicros: this.#record.amount_micros,
      reserve: async (tx, callId) => {
        this.#record.call_id = callId;
        await advancePayment(tx, this.#record.id, { call_id: callId });
        await plan.reserve?.(tx, callId);
      },
      run: () =>
        plan.isIrreversible
          ? this.#requireSettled().then(plan.run)
          : this.#runThenSettle(plan.run, plan.undo ? undefined : takeBack),
      commit: async (tx, result) => {
        if (signal.aborted && this.#payer.mintedSecret)
          throw new CorralError("aborted", "The payer went away before it could be told its key.");
        await this.#handOver(tx);
        return (await plan.commit?.(tx, result)) ?? { data: result as unknown as Data };
      },
    };
  }

  /** Returns the error as the payer should hear it. `isHeard` is false if it has gone away. */
  async explain(error: CorralError, isHeard: boolean): Promise<CorralError> {
    const outcome = this.#outcome;
    if (!outcome) return this.abandon().then(() => error);
    if (outcome.state === "failed") {
      if (outcome.isFinal && this.#record.payer === null) await this.#forget();
      return error;
    }
    if (isHeard) await markPayment(this.#context.store.db, this.#record.id, { is_unattended: 0 });
    const kept = outcome.state === "settled" ? " The payment had been settled, and is kept as the key's balance." : "";
    const { priceCents } = error;
    return new PaymentError(error.code, error.message + kept, {
      priceCents,
      headers: this.headers,
      details: this.details,
    });
  }

  /** For a payment that was never sent. It stays claimed. */
  async abandon(): Promise<void> {
    await release(this.#context, this.#record);
  }

  close(): void {
    this.#context.runningPayments.delete(this.#record.id);
  }

  /** Work that would outlast the credential has it settled into the balance meanwhile. */
  async #runThenSettle<Result>(run: () => Promise<Result>, takeBack?: () => Promise<unknown>): Promise<Result> {
    const settleOrTakeBack = async () => {
      if ((await this.#settle()).state === "failed") await takeBack?.();
    };
    const report = (err: unknown) => this.#context.log.error({ err, payment: this.#record.id }, "cannot settle");
    const timer = setTimeout(() => settleOrTakeBack().catch(report), Math.max(this.#tender.settleByMs - Date.now(), 0));
    let result: Result;
    try {
      result = await run().finally(() => clearTimeout(timer));
    } catch (error) {
      if ((await this.#settling)?.state === "failed") await this.#requireSettled();
      throw error;
    }
    await settleOrTakeBack();
    await this.#requireSettled();
    return result;
  }

  async #requireSettled(): Promise<void> {
    const outcome = await this.#settle();
    if (outcome.state === "settled") return;
    if (outcome.state === "failed") {
      const message = `The payment could not be settled (${outcome.because}), so the work was undone. Check the funds, and pay again.`;
      throw new CorralError("payment_failed", message);
    }
    const message =
      `Whether the payment settled is not yet known (${outcome.because}), so the call was given up. ` +
      "If it did, it becomes the key's balance; GET /api/v1/payments tells. Look there before you pay again.";
    throw new CorralError("payment_pending", message);
  }

  #settle(): Promise<Outcome> {
    this.#settling ??= (async () => {
      const context = this.#context;
      const trace = JSON.parse(this.#record.trace);
      // On the disk before anything is sent, so that the next server knows to look.
      // Another server may have given it up, if this one was out of the database's reach.
      const { id, check_at_ms } = this.#record;
      await advancePayment(context.store.db, id, { state: "settling", check_at_ms });
      await context.store.flush();
      this.#outcome = { state: "unknown", because: "it could not be recorded" };
      let outcome = await this.#tender.settle(trace);
      if (outcome.state !== "settled" && !outcome.isFinal) {
        const seen = await (await railsOf(context)).look(trace);
        if (seen.state !== "unknown") outcome = seen;
      }
      await recordOutcome(context, this.#record, outcome);
      if (outcome.state === "settled") this.#record.reference = outcome.reference;
      this.#outcome = outcome;
      return outcome;
    })();
    return this.#settling;
  }

  /** The payer is about to learn its key, which also takes over what earlier crashes left it on keys that it never got. */
  async #handOver(tx: Db): Promise<void> {
    const { nowMs } = this.#context;
    await markPayment(tx, this.#record.id, { is_unattended: 0 });
    for (const { id, key_id } of await unattendedPayments(tx, this.#record)) {
      if (await this.#context.runningPayments.has(id)) continue;
      await moveBalance(tx, key_id, this.key.id, nowMs());
      await markPayment(tx, id, { is_unattended: 0 });
    }
  }

  /** A card proves nothing before it is charged, so made-up ones would fill the database. */
  #forget(): Promise<void> {
    return this.#context.store.transact(async (tx) => {
      await deletePayment(tx, this.#record.id);
      if (this.#payer.isNew) await forgetKey(tx, this.key.id);
    });
  }
}
