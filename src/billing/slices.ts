/** A session's meter: it holds its worst case a slice ahead, and is charged what it used. Each runs in a transaction. */
import type { Meter } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { MIB, toCents } from "../contract/units.ts";
import {
  activeCpuUs,
  billableUse,
  costMicros,
  storageMicros,
  type Tariff,
  worstCaseMicros,
} from "../pricing/prices.ts";
import type { Db } from "../store/store.ts";
import { OverBudget } from "./budgets.ts";
import { endHold } from "./ledger.ts";
import {
  changeTab,
  chargeTab,
  holdOnTab,
  type Moment,
  readTab,
  SLICE,
  type Tab,
  TERMINATE_FEE,
  tariffOf,
} from "./tabs.ts";

const STORAGE = "storage";
/** How soon a session paused by its key's limit tries again: a hold may have ended, or the day. */
const RETRY_MS = 5000;
const DORMANT_MARGIN_MS = 2500;
const PAUSED_TICK_MS = 60_000;
/** A cluster has very many of these, and their size does not change. */
const SHELVED_TICK_MS = 3_600_000;

export interface Reading extends Meter, Moment {
  /** Corral kept it frozen through no wish of the caller's, so the time since the last reading is free. */
  waived?: boolean;
  /** Nothing runs in it, so its lease is renewed late. */
  isDormant?: boolean | undefined;
  /** It is only in the bucket. */
  isShelved?: boolean | undefined;
}

const marksOf = ({ nowMs, cpuUs, awakeMs }: Reading) => ({
  read_at_ms: nowMs,
  read_cpu_us: cpuUs,
  read_awake_ms: awakeMs,
});

function leaseFrom(tab: Tab, { nowMs, isDormant }: Reading, sliceMs: number, expiresAtMs: number): Partial<Tab> {
  const isLast = nowMs + sliceMs >= expiresAtMs;
  const { tickMs } = tariffOf(tab) ?? {};
  if (tickMs) return { lease_until_ms: nowMs + sliceMs, renew_at_ms: nowMs + tickMs };
  // Renewing halfway leaves a busy server half a slice before the keeper freezes a sandbox that could pay.
  const halfwayMs = nowMs + Math.floor(sliceMs / 2);
  // Many at one moment cost less than each by itself.
  const lateMs = Math.floor((nowMs + sliceMs - DORMANT_MARGIN_MS) / DORMANT_MARGIN_MS) * DORMANT_MARGIN_MS;
  const renewAtMs = isDormant ? Math.max(halfwayMs, lateMs) : halfwayMs;
  return { lease_until_ms: nowMs + sliceMs, renew_at_ms: isLast ? null : renewAtMs };
}

export function startMeter(tx: Db, tab: Tab, reading: Reading, leaseMs: number, expiresAtMs: number): Promise<Tab> {
  return changeTab(tx, tab, { ...marksOf(reading), ...leaseFrom(tab, reading, leaseMs, expiresAtMs) });
}

/** Holds the amount if the session's cap and every budget have room. Otherwise says which has not. */
async function tryHold(tx: Db, tab: Tab, purpose: string, micros: number, moment: Moment) {
  if (tab.charged_micros + micros > (tab.max_cost_micros ?? Number.POSITIVE_INFINITY)) return "cap";
  try {
    return void (await holdOnTab(tx, tab, purpose, micros, moment));
  } catch (error) {
    if (error instanceof OverBudget) return error;
    throw error;
  }
}

async function settleRunning(tx: Db, tab: Tab, tariff: Tariff, reading: Reading): Promise<Partial<Tab>> {
  const { nowMs, cpuUs, awakeMs, waived } = reading;
  // Past its lease the sandbox was frozen, so time without a server is billed only that far.
  const ranMs = waived ? 0 : Math.max(Math.min(nowMs, tab.lease_until_ms) - tab.read_at_ms, 0);
  // A new server counts from 0 again, and the doubt goes to the caller.
  const wasAwakeMs = awakeMs >= tab.read_awake_ms ? Math.min(awakeMs - tab.read_awake_ms, ranMs) : ranMs;
  const use = billableUse(tariff, ranMs, activeCpuUs(tariff, cpuUs - tab.read_cpu_us, wasAwakeMs));
  const before = { ms: tab.billed_ms, cpuUs: tab.billed_cpu_us };
  const after = { ms: before.ms + use.ms, cpuUs: before.cpuUs + use.cpuUs };
  const dueMicros = costMicros(tariff, after) - costMicros(tariff, before);
  const chargedMicros = await endHold(tx, { sandbox_id: tab.sandbox_id, purpose: SLICE }, dueMicros, nowMs);
  return { charged_micros: tab.charged_micros + chargedMicros, billed_ms: after.ms, billed_cpu_us: after.cpuUs };
}

/** Storage is charged afterwards, if it fits. What does not is only counted: it is no debt, and no reason to delete. */
async function settlePaused(tx: Db, tab: Tab, tariff: Tariff, reading: Reading): Promise<Partial<Tab>> {
  // A longer time between readings means that the server was down, and the rest of it is free.
  const longestMs = 2 * Math.max((tab.renew_at_ms ?? 0) - tab.read_at_ms, PAUSED_TICK_MS);
  const storedMs = Math.min(Math.max(reading.nowMs - tab.read_at_ms, 0), longestMs);
  const stored_mib_ms = tab.stored_mib_ms + Math.floor(reading.diskBytes / MIB) * storedMs;
  const dueMicros = storageMicros(tariff, stored_mib_ms) - storageMicros(tariff, tab.stored_mib_ms);
  if (dueMicros === 0 || (await tryHold(tx, tab, STORAGE, dueMicros, reading))) {
    return { stored_mib_ms, unbilled_micros: tab.unbilled_micros + dueMicros };
  }
  await endHold(tx, { sandbox_id: tab.sandbox_id, purpose: STORAGE }, dueMicros, reading.nowMs);
  return {
    stored_mib_ms,
    charged_micros: tab.charged_micros + dueMicros,
    storage_micros: tab.storage_micros + dueMicros,
  };
}

/** Charges the time since the last reading, and ends the lease. */
async function settle(tx: Db, tab: Tab, tariff: Tariff, reading: Reading, renew_at_ms: number | null): Promise<Tab> {
  const wasPaused = tab.lease_until_ms <= tab.read_at_ms;
  const charges = await (wasPaused ? settlePaused : settleRunning)(tx, tab, tariff, reading);
  // A paused session may still hold the nothing that its last instant of life was worth.
  if (wasPaused) await endHold(tx, { sandbox_id: tab.sandbox_id, purpose: SLICE }, 0, reading.nowMs);
  return changeTab(tx, tab, { ...charges, ...marksOf(reading), lease_until_ms: reading.nowMs, renew_at_ms });
}

export interface RenewalTerms {
  expiresAtMs: number;
  maxCostMicros?: number | undefined;
  /** False to settle and pause, whatever the budget. */
  mayRun: boolean;
}

/** Settles a session's slice and holds the next. With a `refusal`, nothing is held and the session must pause. */
export async function renewSlice(
  tx: Db,
  sandboxId: string,
  reading: Reading,
  terms: RenewalTerms,
): Promise<{ tab: Tab; refusal?: "key" | "cap" | OverBudget }> {
  let tab = await readTab(tx, sandboxId);
  const tariff = tariffOf(tab);
  if (!tariff) throw new Error(`${sandboxId} is not a session`);
  tab = await settle(tx, tab, tariff, reading, reading.nowMs + (reading.isShelved ? SHELVED_TICK_MS : PAUSED_TICK_MS));
  if (terms.maxCostMicros !== undefined) {
    if (terms.maxCostMicros < tab.charged_micros) {
      const spent = toCents(tab.charged_micros);
      const message = `The session has already cost ${spent} cents, so its cap cannot be lower. Close it to stop it.`;
      throw new CorralError("over_max", message, { priceCents: spent });
    }
    tab = await changeTab(tx, tab, { max_cost_micros: terms.maxCostMicros });
  }
  if (!terms.mayRun) return { tab, refusal: "key" };

  const sliceMs = Math.max(Math.min(tariff.sliceMs, terms.expiresAtMs - reading.nowMs), 0);
  const refusal = await tryHold(tx, tab, SLICE, worstCaseMicros(tariff, sliceMs), reading);
  if (refusal === "cap") return { tab, refusal };
  const next = refusal
    ? { renew_at_ms: reading.nowMs + RETRY_MS }
    : leaseFrom(tab, reading, sliceMs, terms.expiresAtMs);
  return { tab: await changeTab(tx, tab, next), refusal };
}

/** Returns what the closing receipt shows: a session's whole cost, or a one-off's terminate fee. */
export async function closeTab(tx: Db, sandboxId: string, reading: Reading): Promise<number> {
  const tab = await readTab(tx, sandboxId);
  const tariff = tariffOf(tab);
  if (tariff) return (await settle(tx, tab, tariff, reading, null)).charged_micros;
  return chargeTab(tx, sandboxId, TERMINATE_FEE, Number.MAX_SAFE_INTEGER, reading.nowMs);
}
