/** Snapshots, volumes and templates are each billed as a session that is always paused. All runs in a transaction. */
import { closeTab, type Db, type Key, openTab, renewSlice, requireFunds } from "../billing/index.ts";
import { DAY_MS } from "../contract/units.ts";
import { storageMicros, tariffFor } from "../pricing/prices.ts";
import { type Context, momentFor, serviceOf } from "./context.ts";

export interface Stored {
  /** Its tab's too. */
  id: string;
  service: string;
  sizeBytes: number;
}

const storageTariff = (context: Context, service: string) =>
  tariffFor(serviceOf(context, service).prices, { vcpus: 0, memoryMib: 0, diskMib: 0 });

function readingOf(context: Context, { service, sizeBytes }: Stored) {
  return { ...momentFor(context, service), cpuUs: 0, awakeMs: 0, diskBytes: sizeBytes };
}

/** Storage that does not fit a budget goes unbilled, so the key must have room for the first day's. */
export async function requireFirstDay(context: Context, tx: Db, key: Key, service: string, sizeMib: number) {
  const micros = storageMicros(storageTariff(context, service), sizeMib * DAY_MS);
  if (micros > 0) await requireFunds(tx, key, micros, context.nowMs());
}

export async function startStorageMeter(context: Context, tx: Db, keyId: string, stored: Stored): Promise<void> {
  const { id: sandboxId, service } = stored;
  const tariff = storageTariff(context, service);
  await openTab(tx, { sandboxId, keyId, service, tariff, maxCostMicros: null }, context.nowMs());
  await tickStorageMeter(context, tx, stored);
}

export async function tickStorageMeter(context: Context, tx: Db, stored: Stored): Promise<void> {
  await renewSlice(tx, stored.id, readingOf(context, stored), { expiresAtMs: Number.MAX_SAFE_INTEGER, mayRun: false });
}

/** Returns what its storage came to. */
export function stopStorageMeter(context: Context, tx: Db, stored: Stored): Promise<number> {
  return closeTab(tx, stored.id, readingOf(context, stored));
}
