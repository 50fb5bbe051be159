/** What a call costs, and the ceilings over it. */
import type { Key } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { toCents, toMicros } from "../contract/units.ts";

export interface Price {
  /** What a quote says: the most that the call commits the caller to. */
  quotedMicros: number;
  /** The lowest ceiling that lets it start. */
  minimumMicros: number;
  /** Held before the call runs, and captured if it succeeds. */
  feeMicros: number;
  /** Held beside the fee, for a later call. */
  alsoHeldMicros?: number;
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
  /** Nothing will run, so no ceiling is needed. */
  isQuote?: boolean;
  /** How long a create waits for a shipped template's first build, where the client would not wait for ever. */
  patienceMs?: number;
  /** A call that repeats an earlier one's key gets its receipt, and does nothing. */
  idempotencyKey?: string | undefined;
}

/** The lower of the caller's ceiling and the key's. Null if there is neither. */
export function ceilingMicros({ terms, key }: { terms: Terms; key: Key }): number | null {
  const ceilings = [terms.max_cost_cents, key.policy.max_call_cents].flatMap((cents) => cents ?? []);
  return ceilings.length > 0 ? toMicros(Math.min(...ceilings)) : null;
}

export function checkCeilings({ minimumMicros, quotedMicros }: Price, terms: Terms, { policy }: Key): void {
  if (minimumMicros === 0) return;
  const [needed, priceCents] = [toCents(minimumMicros), toCents(quotedMicros)];
  if (terms.max_cost_cents === undefined && terms.requireCeiling) {
    const message = `This call costs up to ${priceCents} cents. Give max_cost_cents to say the most that you accept.`;
    throw new CorralError("max_cost_required", message, { priceCents });
  }
  const costs =
    needed === priceCents ? `costs ${needed} cents` : `needs ${needed} cents to start (${priceCents} at most)`;
  const ceilings = [
    ["over_max", terms.max_cost_cents, "your max_cost_cents", "Raise max_cost_cents, or ask for less"],
    ["key_ceiling", policy.max_call_cents, "the key's max_call_cents", "Ask for less, or have the owner raise it"],
  ] as const;
  for (const [code, cents, name, remedy] of ceilings) {
    if (typeof cents !== "number" || minimumMicros <= toMicros(cents)) continue;
    const message = `This call ${costs}, over ${name} of ${cents}. Nothing was started or charged. ${remedy}.`;
    throw new CorralError(code, message, { priceCents });
  }
}
