import { MIB } from "../../contract/units.ts";
import { snakeKeys } from "../../sdk/casing.ts";
import { Corral, hasCode } from "../../sdk/node.ts";
import type { JsonFlag } from "../flags.ts";
import { cents, note, print, printJson, printTable, shortTime } from "../output.ts";
import { connectToAny, jsonOfSandbox, printSandbox } from "./sandboxes.ts";

type Flags = JsonFlag & {
  retention?: number;
  lifetime?: number;
  maxCostCents?: number;
  count?: number;
  toDisk?: boolean;
  filesOnly?: boolean;
};

export const pause = async (id: string, { retention, toDisk, json }: Flags): Promise<void> =>
  printSandbox(await (await connectToAny(id)).pause({ retentionMs: retention, toDisk }), { json });

export const stop = async (id: string, { retention, json }: Flags): Promise<void> =>
  printSandbox(await (await connectToAny(id)).stop({ retentionMs: retention }), { json });

export async function resume(id: string, flags: Flags & { restore?: boolean }): Promise<void> {
  const { lifetime, maxCostCents, restore, json } = flags;
  const sandbox = await connectToAny(id);
  const { crashes } = await sandbox.info();
  const info = await sandbox.resume({ lifetimeMs: lifetime, maxCostCents, restore });
  if (info.crashes > crashes)
    note(restore ? `${info.lastCrash}` : `it started from its files alone, because ${info.lastCrash}`);
  return printSandbox(info, { json });
}

export const rollback = async (id: string, snapshot: string, { filesOnly, json }: Flags): Promise<void> =>
  printSandbox(await (await connectToAny(id)).rollback(snapshot, { filesOnly }), { json });

export const updateImage = async (id: string, flags: JsonFlag): Promise<void> =>
  printSandbox(await (await connectToAny(id)).updateImage(), flags);

export async function fork(id: string, { count, filesOnly, lifetime, maxCostCents, json }: Flags): Promise<void> {
  const children = await (await connectToAny(id)).fork({ count, filesOnly, lifetimeMs: lifetime, maxCostCents });
  if (!json) return print(children.map((child) => child.id).join("\n"));
  return printJson({ sandboxes: (await Promise.all(children.map((child) => child.info()))).map(jsonOfSandbox) });
}

export async function snapshot(
  id: string,
  name: string | undefined,
  { filesOnly, retention, json }: Flags,
): Promise<void> {
  const taken = await (await connectToAny(id)).snapshot({ name, filesOnly, retentionMs: retention });
  return json ? printJson(snakeKeys(taken)) : print(taken.snapshotId);
}

export async function listSnapshots({ key, json }: JsonFlag & { key?: string }): Promise<void> {
  const snapshots = await new Corral({ owner: key !== undefined }).snapshots.list({ key });
  if (json) return printJson({ snapshots: snapshots.map(snakeKeys) });
  const rows = snapshots.map(({ snapshotId, name, keyName, hasMemory, sizeBytes, expiresAt, costCents }) => [
    ...[snapshotId, name ?? "-", keyName, hasMemory ? "memory and files" : "files"],
    ...[`${Math.ceil(sizeBytes / MIB)} MiB`, shortTime(expiresAt), `${costCents}`],
  ]);
  return printTable([["ID", "NAME", "KEY", "HOLDS", "SIZE", "KEPT UNTIL", "CENTS"], ...rows]);
}

export async function removeSnapshot(reference: string, flags: JsonFlag): Promise<void> {
  const removed = await new Corral().snapshots.remove(reference).catch((error: unknown) => {
    // Only an id reaches another key's snapshot. A name would find one that the list does not show.
    if (!hasCode(error, "snapshot_not_found") || !reference.startsWith("snap_")) throw error;
    return new Corral({ owner: true }).snapshots.remove(reference);
  });
  if (flags.json) return printJson(snakeKeys(removed));
  note(`removed ${removed.snapshotId}, whose storage cost ${cents(removed.costCents)}`);
}
