import { z } from "zod";
import { cents, errorCode, purchaseFields, timestamp } from "./fields.ts";
import { Routing, serviceRef } from "./hosted.ts";
import { PaymentReceipt } from "./payments.ts";

export const RunRequest = z
  .strictObject({
    service: serviceRef.describe("`local`, a hosted one, a seller, or `auto` for the cheapest that will do."),
    action: z
      .string()
      .max(100)
      .describe(
        "One-off: `sandbox-create`, `sandbox-exec`, `sandbox-status`, `sandbox-terminate`. " +
          "Session: `create_session`, `session`, `close`, `pause`, `resume`, `stop`, `update_image`, `snapshot`, `rollback`, `fork`. " +
          "And `template-build`. A seller has its own.",
      ),
    params: z
      .record(z.string(), z.unknown())
      .optional()
      .describe("All actions but the creates and the build need `sandbox_id`."),
    ...purchaseFields,
  })
  .meta({ id: "RunRequest" });
export type RunRequest = z.infer<typeof RunRequest>;

export interface Receipt<Data> {
  ok: true;
  data: Data;
  charged_cents: number;
  transaction_id: string;
  /** Set when this is the receipt of an earlier call with the same idempotency key. */
  replayed?: true;
}

export function receiptOf<Data extends z.ZodType>(data: Data) {
  return z.object({
    ok: z.literal(true),
    data,
    charged_cents: cents,
    transaction_id: z.string(),
    replayed: z.literal(true).optional(),
  });
}

const paymentFields = {
  payment: PaymentReceipt.optional(),
  key: z.string().optional().describe("For a payer that sent no key: its own, shown only this once."),
};

export function paidReceiptOf<Data extends z.ZodType>(data: Data) {
  return receiptOf(data).extend(paymentFields);
}

export const Quote = z
  .object({
    ok: z.literal(true),
    price_cents: cents.describe("For a session, the worst case over its whole lifetime."),
    minimum_cents: cents.describe("The least `max_cost_cents` that is accepted: for a session, its first slice."),
    terms: z.string(),
    service: z.string(),
    routing: Routing.optional(),
  })
  .meta({ id: "Quote" });
export type Quote = z.infer<typeof Quote>;

export const ErrorReply = z
  .object({
    ok: z.literal(false),
    error: errorCode,
    message: z.string(),
    price_cents: cents.optional(),
    ...paymentFields,
  })
  .meta({ id: "Error" });

/** Any event stream may carry these lines too. An `error` is the last line. */
export const StreamNotice = z
  .union([z.object({ type: z.literal("ping") }), ErrorReply.extend({ type: z.literal("error") })])
  .meta({ id: "StreamNotice" });
export type StreamNotice = z.infer<typeof StreamNotice>;

export const HistoryEntry = z
  .object({
    transaction_id: z.string(),
    created_at: timestamp,
    key_name: z.string(),
    by_owner: z.boolean().describe("The owner made the call, on this key's sandbox."),
    service: z.string(),
    action: z.string(),
    sandbox_id: z.string().nullable(),
    intent: z.string().nullable(),
    detail: z.string().nullable().describe("The command or path, cut after 1,000 characters."),
    outcome: z.enum(["running", "ok", "refused", "failed"]),
    error: errorCode.nullable(),
    message: z.string().nullable(),
    price_cents: cents.nullable().describe("The quote."),
    charged_cents: cents,
    duration_ms: z.int().nullable(),
    payment_reference: z.string().nullable().describe("The settlement of a payment for it, in or out."),
  })
  .meta({ id: "HistoryEntry" });
export type HistoryEntry = z.infer<typeof HistoryEntry>;

export const History = z.object({ entries: z.array(HistoryEntry), next_cursor: z.string().nullable() });
export type History = z.infer<typeof History>;

export const Health = z.object({
  ok: z.literal(true),
  version: z.string(),
  instance: z.string().describe("New at each start of the server."),
  pool_ready: z.int().describe("Sandboxes booted and waiting for a create."),
  previews_url: z.string().describe("Each preview is at this URL, with `PORT-ID.` before the host."),
  is_stopping: z.literal(true).optional().describe("It is finishing the calls under way, and takes no new ones."),
});
export type Health = z.infer<typeof Health>;

export const Readiness = z.object({ ok: z.literal(true) });
