/** EIP-3009 authorisations, which both x402's `exact` and MPP's `evm` carry. A facilitator checks and sends them. */
import { HTTPFacilitatorClient } from "@x402/core/http";
import { type PaymentPayload, type PaymentRequirements, SettleError, VerifyError } from "@x402/core/types";
import pLimit from "p-limit";
import { z } from "zod";
import { address } from "../../contract/payments.ts";
import { type ChainTrace, claimOf, networkOf, type Outcome, type RailSettings, type Tender } from "../rails.ts";
import type { Chains } from "./chains.ts";
import { invalid, isSameAddress, requireValidity, unreachable, wordsOf } from "./faults.ts";

/** A facilitator will not send one that has less than this left. */
const LEAST_VALIDITY_MS = 6000;
const SETTLE_AHEAD_MS = 20_000;
const RETRIES = 2;

const whole = z.string().regex(/^\d{1,78}$/);
const Authorization = z.object({
  ...{ from: address, to: address, value: whole, validAfter: whole, validBefore: whole },
  nonce: z.string().regex(/^0x[0-9a-fA-F]{64}$/),
});
export const SignedAuthorization = z.object({
  authorization: Authorization,
  signature: z.string().regex(/^0x[0-9a-fA-F]{2,8192}$/),
});
export type SignedAuthorization = z.infer<typeof SignedAuthorization>;

/** MPP has the signature among the authorisation's own fields. */
export const asSigned = (payload: unknown) =>
  SignedAuthorization.parse({ authorization: payload, signature: (payload as { signature?: unknown }).signature });

type Settings = NonNullable<RailSettings["evm"]>;

export function traceOf(
  { chainId, asset }: Pick<Settings, "chainId" | "asset">,
  { from, to, value, nonce, validBefore }: SignedAuthorization["authorization"],
  fromBlock: number,
): ChainTrace {
  const transfer = { payer: from.toLowerCase(), payTo: to, amountMicros: Number(value), mark: nonce };
  return { kind: "authorization", chainId, asset, ...transfer, fromBlock, validBeforeMs: Number(validBefore) * 1000 };
}

export class Authorizations {
  readonly #facilitator: HTTPFacilitatorClient;
  readonly #retries = pLimit(1);

  constructor(
    readonly settings: Settings,
    readonly rails: Pick<RailSettings, "validityMs" | "settleTimeoutMs">,
    readonly chains: Chains,
  ) {
    const { facilitatorUrl: url, facilitatorSecret } = settings;
    const headers: Record<string, string> = facilitatorSecret ? { Authorization: `Bearer ${facilitatorSecret}` } : {};
    const createAuthHeaders = async () => ({ verify: headers, settle: headers, supported: headers });
    this.#facilitator = new HTTPFacilitatorClient({ url, createAuthHeaders, timeoutMs: rails.settleTimeoutMs });
  }

  requirementsFor(amountMicros: number): PaymentRequirements {
    const { chainId, asset, payTo, domain } = this.settings;
    const terms = { amount: String(amountMicros), maxTimeoutSeconds: Math.ceil(this.rails.validityMs / 1000) };
    return { scheme: "exact", network: networkOf(chainId), asset, payTo, ...terms, extra: { ...domain } };
  }

  /** The facilitator hears only our own terms, never the payer's account of them. */
  tender(signed: SignedAuthorization, amountMicros: number): Omit<Tender, "receiptHeaders"> {
    const { settings, chains } = this;
    const { authorization } = signed;
    const known = traceOf(settings, authorization, 0);
    if (!isSameAddress(known.payTo, settings.payTo)) throw invalid(`it is made out to ${known.payTo}`);
    if (authorization.value !== String(amountMicros)) {
      throw invalid(`it is for ${authorization.value} units, and the price is ${amountMicros}`);
    }
    requireValidity(known.validBeforeMs, LEAST_VALIDITY_MS);
    const payload = { x402Version: 2, accepted: this.requirementsFor(amountMicros), payload: signed };
    return {
      ...{ claim: claimOf(known), network: networkOf(settings.chainId), payer: known.payer },
      settleByMs: known.validBeforeMs - SETTLE_AHEAD_MS,
      verify: async () => {
        // Before the check that it is unspent, so that its use cannot lie before this block.
        const fromBlock = await chains.startOf(settings);
        const fundsMicros = await chains.fundsMicros(settings, known.payer);
        if (fundsMicros < amountMicros) throw invalid(`${known.payer} has only ${fundsMicros} units`);
        const fault = await this.#faultOf(payload);
        if (fault) throw invalid(fault);
        return { trace: { ...known, fromBlock }, fundsMicros };
      },
      settle: () => this.#settle(payload),
    };
  }

  async #faultOf(payload: PaymentPayload): Promise<string | undefined> {
    const answer = await this.#facilitator.verify(payload, payload.accepted).catch((error: unknown) => {
      if (error instanceof VerifyError && error.statusCode < 500) return { ...error, isValid: false };
      throw unreachable("The facilitator", error);
    });
    return answer.isValid ? undefined : `the facilitator says ${wordsOf(answer.invalidReason ?? "no")}`;
  }

  /** A facilitator's own transactions can collide. A nonce is spent at most once, so sending it again is safe. */
  async #settle(payload: PaymentPayload): Promise<Outcome> {
    let outcome = await this.#send(payload);
    for (let retry = 0; retry < RETRIES && outcome.state === "failed"; retry++) {
      if (await this.#faultOf(payload).catch(wordsOf)) break;
      outcome = await this.#retries(() => this.#send(payload));
    }
    return outcome;
  }

  async #send(payload: PaymentPayload): Promise<Outcome> {
    try {
      const answer = await this.#facilitator.settle(payload, payload.accepted).catch((error: unknown) => {
        if (error instanceof SettleError) return { ...error, success: false };
        throw error;
      });
      if (answer.success && /^0x[0-9a-f]{64}$/i.test(answer.transaction))
        return { state: "settled", reference: answer.transaction };
      const state = answer.success || answer.errorReason === "settlement_pending" ? "unknown" : "failed";
      return { state, because: `the facilitator says ${wordsOf(answer.errorReason ?? "nothing")}` };
    } catch (error) {
      return { state: "unknown", because: `the facilitator did not answer: ${wordsOf(error)}` };
    }
  }
}
