/** Prices, charges and the history. */

import type { ErrorCode } from "../../contract/errors.ts";
import type { Routing } from "./server.ts";

/** What a call cost, and its entry in the history. */
export interface Charge {
  chargedCents: number;
  transactionId: string;
}

export interface Quote {
  /** For a session, the worst case over its whole lifetime. */
  priceCents: number;
  /** The least `maxCostCents` that is accepted. */
  minimumCents: number;
  terms: string;
  service: string;
  /** On `auto`. */
  routing?: Routing;
}

export interface HistoryEntry extends Charge {
  createdAt: string;
  keyName: string;
  /** The owner made the call, on this key's sandbox. */
  byOwner: boolean;
  service: string;
  action: string;
  sandboxId: string | null;
  intent: string | null;
  /** The command or path. */
  detail: string | null;
  outcome: "running" | "ok" | "refused" | "failed";
  error: ErrorCode | null;
  message: string | null;
  /** The quote. */
  priceCents: number | null;
  durationMs: number | null;
  /** The settlement of a payment for it, in or out. */
  paymentReference: string | null;
}

export interface History {
  /** Newest first. */
  entries: HistoryEntry[];
  /** Pass as `cursor` for the next page. Null on the last. */
  nextCursor: string | null;
}

export interface Usage {
  /** Each has the fields that it was grouped by. */
  rows: { day?: string; keyName?: string; service?: string; spentCents: number }[];
  totalCents: number;
}

export interface Cost {
  sandboxId: string;
  items: { item: string; quantity: number; unit: string; cents: number }[];
  totalCents: number;
  /** What a hosted provider bills the operator for it, by its list price. */
  providerCostCents: number | null;
  /** Storage that no budget covered. It is never charged. */
  unbilledCents: number;
}

export interface Verification {
  balanced: boolean;
  transfers: number;
  openHolds: number;
  spentCents: number;
  heldCents: number;
  faults: string[];
}
