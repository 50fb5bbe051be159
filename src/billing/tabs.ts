/** A sandbox's running bill: the calls charged to it and, for a session, its meter. Each runs in a transaction. */
import { CorralError, hasCode } from "../contract/errors.ts";
import { toCents } from "../contract/units.ts";
import { billableUse, costMicros, type Tariff, worstCaseMicros } from "../pricing/prices.ts";
import type { TabRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";
import { endHold, placeHold } from "./ledger.ts";

export type Tab = TabRow;

const SLICE = "slice";
const TERMINATE_FEE = "terminate";
/** How soon a session paused by its key's limit tries again: a hold may have ended, or the month. */
const RETRY_MS = 5000;

export interface Reading {
  nowMs: number;
  /** The sandbox's CPU counter. */
  cpuUs: number;
  /** Corral kept it frozen through no wish of the caller's, so the time since the last reading is free. */
  waived?: boolean;
}

export interface NewTab {
  sandboxId: string;
  keyId: string;
  service: string;
  nowMs: number;
}

const tariffOf = (tab: Tab): Tariff | undefined => (tab.tariff === null ? undefined : JSON.parse(tab.tariff));

export function readTab(db: Db, sandboxId: string): Promise<Tab> {
  return db.selectFrom("tabs").selectAll().where("sandbox_id", "=", sandboxId).executeTakeFirstOrThrow();
}

async function change(tx: Db, tab: Tab, changes: Partial<Tab>): Promise<Tab> {
  await tx.updateTable("tabs").set(changes).where("sandbox_id", "=", tab.sandbox_id).execute();
  return { ...tab, ...changes };
}

function hold(tx: Db, tab: Tab, purpose: string, amountMicros: number, nowMs: number): Promise<void> {
  const { sandbox_id, key_id: keyId, service } = tab;
  return placeHold(tx, { sandbox_id, purpose, keyId, service, amountMicros, nowMs });
}

async function insert(tx: Db, { sandboxId, keyId, service, nowMs }: NewTab, terms: Partial<Tab>): Promise<Tab> {
  const tab: Tab = {
    ...{ sandbox_id: sandboxId, key_id: keyId, service, tariff: null, max_cost_micros: null, charged_micros: 0 },
    ...{ billed_ms: 0, billed_cpu_us: 0, read_at_ms: nowMs, read_cpu_us: 0, lease_until_ms: nowMs, renew_at_ms: null },
    ...terms,
  };
  await tx.insertInto("tabs").values(tab).execute();
  return tab;
}

/** The fee is held from the start, so that ending is never refused for money. */
export async function openOneOffTab(tx: Db, opening: NewTab, terminateMicros: number): Promise<Tab> {
  const tab = await insert(tx, opening, {});
  await hold(tx, tab, TERMINATE_FEE, terminateMicros, opening.nowMs);
  return tab;
}

/** Holds the first slice. Nothing is metered until `startMeter`. */
export async function openSessionTab(
  tx: Db,
  opening: NewTab,
  session: { tariff: Tariff; maxCostMicros: number | null; firstSliceMs: number },
): Promise<Tab> {
  const terms = { tariff: JSON.stringify(session.tariff), max_cost_micros: session.maxCostMicros };
  const tab = await insert(tx, opening, terms);
  await hold(tx, tab, SLICE, worstCaseMicros(session.tariff, session.firstSliceMs), opening.nowMs);
  return tab;
}

function leaseFrom(nowMs: number, sliceMs: number, expiresAtMs: number): Partial<Tab> {
  const isLast = nowMs + sliceMs >= expiresAtMs;
  // Renewing halfway leaves a busy server half a slice before the keeper freezes a sandbox that could pay.
  return { lease_until_ms: nowMs + sliceMs, renew_at_ms: isLast ? null : nowMs + Math.floor(sliceMs / 2) };
}

export function startMeter(tx: Db, tab: Tab, reading: Reading, leaseMs: number, expiresAtMs: number): Promise<Tab> {
  const start = { read_at_ms: reading.nowMs, read_cpu_us: reading.cpuUs };
  return change(tx, tab, { ...start, ...leaseFrom(reading.nowMs, leaseMs, expiresAtMs) });
}

export async function holdForCall(tx: Db, sandboxId: string, callId: string, micros: number, nowMs: number) {
  await hold(tx, await readTab(tx, sandboxId), callId, micros, nowMs);
}

/** Ends a call's hold, charging `micros` of it. Returns what was charged. */
export async function chargeCall(tx: Db, sandboxId: string, callId: string, micros: number, nowMs: number) {
  const chargedMicros = await endHold(tx, { sandbox_id: sandboxId, purpose: callId }, micros, nowMs);
  await tx
    .updateTable("tabs")
    .set((eb) => ({ charged_micros: eb("charged_micros", "+", chargedMicros) }))
    .where("sandbox_id", "=", sandboxId)
    .execute();
  return chargedMicros;
}

/** Charges the use since the last reading to the slice that was held for it, and ends the lease. */
async function settleSlice(tx: Db, tab: Tab, tariff: Tariff, { nowMs, cpuUs, waived }: Reading): Promise<Tab> {
  // Past its lease the sandbox was frozen, so time without a server is billed only that far.
  const ranMs = waived ? 0 : Math.max(Math.min(nowMs, tab.lease_until_ms) - tab.read_at_ms, 0);
  const use = billableUse(tariff, ranMs, cpuUs - tab.read_cpu_us);
  const before = { ms: tab.billed_ms, cpuUs: tab.billed_cpu_us };
  const after = { ms: before.ms + use.ms, cpuUs: before.cpuUs + use.cpuUs };
  const dueMicros = costMicros(tariff, after) - costMicros(tariff, before);
  const chargedMicros = await endHold(tx, { sandbox_id: tab.sandbox_id, purpose: SLICE }, dueMicros, nowMs);
  return change(tx, tab, {
    charged_micros: tab.charged_micros + chargedMicros,
    ...{ billed_ms: after.ms, billed_cpu_us: after.cpuUs, read_at_ms: nowMs, read_cpu_us: cpuUs },
    ...{ lease_until_ms: nowMs, renew_at_ms: null },
  });
}

export type Renewal = { tab: Tab; refusal?: "over_max" | "monthly_limit" };

/** Settles a session's slice and holds the next. With a `refusal`, nothing is held and the session must pause. */
export async function renewSlice(
  tx: Db,
  sandboxId: string,
  reading: Reading,
  terms: { expiresAtMs: number; maxCostMicros?: number | undefined },
): Promise<Renewal> {
  let tab = await readTab(tx, sandboxId);
  const tariff = tariffOf(tab);
  if (!tariff) throw new Error(`${sandboxId} is not a session`);
  tab = await settleSlice(tx, tab, tariff, reading);
  if (terms.maxCostMicros !== undefined) {
    if (terms.maxCostMicros < tab.charged_micros) {
      const spent = toCents(tab.charged_micros);
      const message = `The session has already cost ${spent} cents, so its cap cannot be lower. Close it to stop it.`;
      throw new CorralError("over_max", message, { priceCents: spent });
    }
    tab = await change(tx, tab, { max_cost_micros: terms.maxCostMicros });
  }

  const sliceMs = Math.max(Math.min(tariff.sliceMs, terms.expiresAtMs - reading.nowMs), 0);
  const sliceMicros = worstCaseMicros(tariff, sliceMs);
  if (tab.charged_micros + sliceMicros > (tab.max_cost_micros ?? Number.POSITIVE_INFINITY)) {
    return { tab, refusal: "over_max" };
  }
  try {
    await hold(tx, tab, SLICE, sliceMicros, reading.nowMs);
  } catch (error) {
    if (!hasCode(error, "monthly_limit")) throw error;
    return { tab: await change(tx, tab, { renew_at_ms: reading.nowMs + RETRY_MS }), refusal: "monthly_limit" };
  }
  return { tab: await change(tx, tab, leaseFrom(reading.nowMs, sliceMs, terms.expiresAtMs)) };
}

/** Returns what the closing receipt shows: a session's whole cost, or a one-off's terminate fee. */
export async function closeTab(tx: Db, sandboxId: string, reading: Reading): Promise<number> {
  const tab = await readTab(tx, sandboxId);
  const tariff = tariffOf(tab);
  if (tariff) return (await settleSlice(tx, tab, tariff, reading)).charged_micros;
  return chargeCall(tx, sandboxId, TERMINATE_FEE, Number.MAX_SAFE_INTEGER, reading.nowMs);
}

/** For a sandbox that never started: gives its standing holds back. */
export async function voidTab(tx: Db, sandboxId: string, nowMs: number): Promise<void> {
  for (const purpose of [SLICE, TERMINATE_FEE]) await endHold(tx, { sandbox_id: sandboxId, purpose }, 0, nowMs);
}

export async function tabsDue(db: Db, nowMs: number): Promise<string[]> {
  const due = await db.selectFrom("tabs").select("sandbox_id").where("renew_at_ms", "<=", nowMs).execute();
  return due.map((tab) => tab.sandbox_id);
}
