import { findKey, type Key } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { noteRequest } from "../contract/telemetry.ts";
import type { Context } from "./context.ts";
import { requireActive } from "./path.ts";
import { hasNeverPaid } from "./payments/payers.ts";

/** A payer's key can only read and pay until its first payment has settled. */
export async function authenticate(context: Context, secret: string | undefined, mayBeUnpaid = false): Promise<Key> {
  const key = secret && (await findKey(context.store.db, secret));
  if (!key) {
    const fault = secret ? "This server does not know that API key" : "No API key was sent";
    throw new CorralError("unauthorized", `${fault}. Send "Authorization: Bearer KEY"; \`corral env\` prints one.`);
  }
  noteRequest({ keyName: key.name });
  if (!mayBeUnpaid && (await hasNeverPaid(context, key))) {
    const message = "None of this key's payments has settled. Pay at POST /api/v1/top-ups first.";
    throw new CorralError("credits_required", message);
  }
  return requireActive(context, key);
}
