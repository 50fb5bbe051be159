/** Receipts kept for a day under their caller's Idempotency-Key, so that repeating a call does not repeat its work. */
import { createHash } from "node:crypto";
import { CorralError } from "../contract/errors.ts";
import type { Receipt } from "../contract/purchase.ts";
import { HOUR_MS, KIB, MIB } from "../contract/units.ts";
import type { ReceiptRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

const KEPT_MS = 24 * HOUR_MS;
const SMALL_BYTES = 16 * KIB;
/** For each API key. Past it, large receipts are kept without their command's or cell's output. */
const KEPT_BYTES = 256 * MIB;

export type Claim = Pick<ReceiptRow, "key_id" | "idempotency_key" | "fingerprint">;

/** The same for requests that differ only in the order of their fields. */
export function fingerprintOf(request: unknown): string {
  const sorted = (_name: string, value: unknown) =>
    value && typeof value === "object" && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return createHash("sha256").update(JSON.stringify(request, sorted)).digest("hex");
}

const inProgress = () =>
  new CorralError("idempotency_in_progress", "A call with that Idempotency-Key is under way. Repeat this later.");

export async function findReceipt<Data>(db: Db, claim: Claim): Promise<Receipt<Data> | undefined> {
  const row = await db
    .selectFrom("receipts")
    .selectAll()
    .where("key_id", "=", claim.key_id)
    .where("idempotency_key", "=", claim.idempotency_key)
    .executeTakeFirst();
  if (!row) return undefined;
  if (row.fingerprint !== claim.fingerprint) {
    throw new CorralError("idempotency_mismatch", "That Idempotency-Key was used for another request. Use a new one.");
  }
  if (row.receipt !== null) return { ...JSON.parse(row.receipt), replayed: true };
  throw inProgress();
}

/** In the transaction that holds the call's money. */
export async function claimReceipt(tx: Db, claim: Claim, callId: string, nowMs: number): Promise<void> {
  const row = { ...claim, call_id: callId, receipt: null, size_bytes: 0, created_at_ms: nowMs };
  const insertion = tx.insertInto("receipts").values(row);
  const done = await insertion.onConflict((conflict) => conflict.doNothing()).executeTakeFirst();
  // Another server has claimed it since this one looked.
  if (!done.numInsertedOrUpdatedRows) throw inProgress();
}

async function hasRoom(tx: Db, keyId: string, sizeBytes: number): Promise<boolean> {
  if (sizeBytes <= SMALL_BYTES) return true;
  const { used } = await tx
    .selectFrom("receipts")
    .select(({ fn }) => fn.sum<number>("size_bytes").as("used"))
    .where("key_id", "=", keyId)
    .executeTakeFirstOrThrow();
  return used + sizeBytes <= KEPT_BYTES;
}

/** In the transaction that charges the call. */
export async function keepReceipt(tx: Db, keyId: string, whole: Receipt<unknown>): Promise<void> {
  let receipt = JSON.stringify(whole);
  const data = whole.data as object;
  if ("stdout" in data && !(await hasRoom(tx, keyId, receipt.length))) {
    const ofCell = "results" in data && { results: [], text: null };
    receipt = JSON.stringify({
      ...whole,
      data: { ...data, stdout: "", stderr: "", outputs: undefined, ...ofCell, truncated: true },
    });
  }
  const kept = { receipt, size_bytes: receipt.length };
  await tx.updateTable("receipts").set(kept).where("call_id", "=", whole.transaction_id).execute();
}

/** A call that failed was free, so it may be made again. */
export async function dropClaim(tx: Db, callId: string): Promise<void> {
  await tx.deleteFrom("receipts").where("call_id", "=", callId).where("receipt", "is", null).execute();
}

export async function forgetOldReceipts(db: Db, nowMs: number): Promise<void> {
  await db
    .deleteFrom("receipts")
    .where("created_at_ms", "<", nowMs - KEPT_MS)
    .where("receipt", "is not", null)
    .execute();
}
