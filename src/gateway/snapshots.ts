import { type Db, type Key, readKey, readTab } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { newId } from "../contract/ids.ts";
import type { RollbackRequest, SnapshotInfo, SnapshotRequest } from "../contract/state.ts";
import { MIB, toCents } from "../contract/units.ts";
import {
  attachmentsOf,
  countSnapshots,
  deleteSnapshot,
  findNamedSnapshot,
  findSnapshot,
  type Heritage,
  habitsOf,
  heritageOf,
  insertSnapshot,
  keptBuilds,
  nameTaken,
  requireAtMost,
  requireNoVolumes,
  type Sandbox,
  type Snapshot,
  snapshotIds,
} from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { performFree } from "./free-call.ts";
import { callerForTimers, requireLive, requireSession } from "./lookup.ts";
import type { Plan } from "./path.ts";
import { planReplacement } from "./pausing.ts";
import { requireStorage } from "./policy.ts";
import { FREE } from "./price.ts";
import {
  requireFirstDay,
  type Stored,
  startStorageMeter,
  stopStorageMeter,
  tickStorageMeter,
} from "./storage-meter.ts";

const MAX_SNAPSHOTS = 1000;

/** By its id, or by its name among `namedBy`'s. To all but the owner, another key's looks like one that never was. */
export async function ownSnapshot(context: Context, key: Key, reference: string, namedBy = key.id): Promise<Snapshot> {
  const { db } = context.store;
  const byId = await findSnapshot(db, reference);
  const snapshot =
    byId && (byId.key_id === key.id || key.is_owner) ? byId : await findNamedSnapshot(db, namedBy, reference);
  if (snapshot && context.nowMs() < snapshot.expires_at_ms) return snapshot;
  throw new CorralError(
    "snapshot_not_found",
    `This key has no snapshot ${reference}. List the snapshots to see what it has.`,
  );
}

export async function describeSnapshot(db: Db, snapshot: Snapshot): Promise<SnapshotInfo> {
  const { id, name, key_name, sandbox_id, size_bytes } = snapshot;
  const { template, isolation, vcpus, memory_mib, disk_mib }: Heritage = JSON.parse(snapshot.heritage);
  const tab = await readTab(db, id);
  return {
    ...{ snapshot_id: id, name, key_name, sandbox_id, has_memory: snapshot.has_memory === 1, size_bytes },
    ...{ template, isolation, vcpus, memory_mib, disk_mib },
    created_at: new Date(snapshot.created_at_ms).toISOString(),
    expires_at: new Date(snapshot.expires_at_ms).toISOString(),
    ...{ cost_cents: toCents(tab.charged_micros), unbilled_cents: toCents(tab.unbilled_micros) },
  };
}

const storedOf = ({ id, service, size_bytes }: Snapshot): Stored => ({ id, service, sizeBytes: size_bytes });

export async function requirePlace(db: Db, keyId: string, name: string | null): Promise<void> {
  if (name !== null && (await findNamedSnapshot(db, keyId, name))) throw nameTaken(name);
  if ((await countSnapshots(db, keyId)) >= MAX_SNAPSHOTS) {
    throw new CorralError("quota_exceeded", `A key keeps at most ${MAX_SNAPSHOTS} snapshots. Delete one first.`);
  }
}

/** Makes a snapshot's files the key's, within its quota, and starts their meter. */
export async function recordSnapshot(
  context: Context,
  tx: Db,
  key: Key,
  fields: Pick<Snapshot, "id" | "name" | "service" | "sandbox_id" | "heritage">,
  { hasMemory, sizeBytes }: { hasMemory: boolean; sizeBytes: number },
  retentionMs: number,
): Promise<SnapshotInfo> {
  const { id, service } = fields;
  await requireStorage(context, tx, key, Math.ceil(sizeBytes / MIB));
  const nowMs = context.nowMs();
  const row = {
    ...{ ...fields, key_id: key.id, has_memory: hasMemory ? 1 : 0, size_bytes: sizeBytes },
    ...{ created_at_ms: nowMs, expires_at_ms: nowMs + retentionMs },
  };
  await insertSnapshot(tx, row);
  await startStorageMeter(context, tx, key.id, { id, service, sizeBytes });
  return describeSnapshot(tx, { ...row, key_name: key.name });
}

export async function planSnapshot(context: Context, sandbox: Sandbox, request: SnapshotRequest) {
  requireSession(requireLive(context, sandbox));
  if (!request.files_only) requireNoVolumes(attachmentsOf(sandbox));
  const { key_id, service } = sandbox;
  const { provider, prices } = serviceOf(context, service);
  const { db } = context.store;
  const { maxRetentionMs } = provider.capabilities;
  const { name = null, retention_ms = Math.min(habitsOf(sandbox).retention_ms, maxRetentionMs) } = request;
  requireAtMost("retention_ms", retention_ms, maxRetentionMs);
  await requirePlace(db, key_id, request.replace ? null : name);
  const key = await readKey(db, "id", key_id);
  const diskMib = Math.ceil((await provider.meter(sandbox.id)).diskBytes / MIB);
  await requireStorage(context, db, key, diskMib);
  const id = newId("snap_");
  const forget = async () => void context.unrecorded.delete(id);
  let replacing: Plan<void, SnapshotInfo> | undefined;
  return {
    service,
    price: { ...FREE, terms: `Then ${toCents(prices.storageGibMonthMicros)} cents per GiB-month while it is kept.` },
    detail: name ?? id,
    reserve: (tx) => requireFirstDay(context, tx, key, service, diskMib),
    async run() {
      await context.unrecorded.add(id);
      return provider.snapshot(sandbox.id, { id, withMemory: !request.files_only, toKeep: true });
    },
    async commit(tx, files) {
      const older = request.replace && name !== null && (await findNamedSnapshot(tx, key_id, name));
      replacing = older ? planDeletion(context, older) : undefined;
      await replacing?.commit?.(tx);
      const row = { id, name, service, sandbox_id: sandbox.id, heritage: JSON.stringify(heritageOf(sandbox)) };
      return { data: await recordSnapshot(context, tx, key, row, files, retention_ms) };
    },
    async follow() {
      await forget();
      await context.store.flush();
      await replacing?.follow?.();
    },
    undo: () => provider.removeSnapshot(id).finally(forget),
  } satisfies Plan<{ hasMemory: boolean; sizeBytes: number }, SnapshotInfo>;
}

export function planDeletion(context: Context, snapshot: Snapshot): Plan<void, SnapshotInfo> {
  const { id, service, key_id, name } = snapshot;
  return {
    ...{ service, keyId: key_id, isEnding: true, price: FREE, detail: name ?? id, run: async () => {} },
    async commit(tx) {
      const isThere = await findSnapshot(tx, id);
      const settledMicros = isThere ? await stopStorageMeter(context, tx, storedOf(snapshot)) : 0;
      await deleteSnapshot(tx, id);
      return { data: await describeSnapshot(tx, snapshot), settledMicros };
    },
    // Its record goes first, so that a loss of power never leaves a record without files.
    follow: () => context.store.flush().then(() => serviceOf(context, service).provider.removeSnapshot(id)),
  };
}

export async function planRollback(context: Context, caller: Key, sandbox: Sandbox, request: RollbackRequest) {
  // A snapshot belongs to its sandbox's key even where the owner took it.
  const snapshot = await ownSnapshot(context, caller, request.snapshot, sandbox.key_id);
  const { template, vcpus, memory_mib, disk_mib, isolation }: Heritage = JSON.parse(snapshot.heritage);
  const differs = Object.entries({ template, vcpus, memory_mib, disk_mib, isolation }).find(
    ([field, value]) => sandbox[field as keyof Sandbox] !== value,
  );
  if (differs) {
    const message = `The snapshot has ${differs[0]} ${differs[1]}, unlike this sandbox. Create a new one from it instead.`;
    throw new CorralError("invalid_request", message);
  }
  const from = { id: snapshot.id, withMemory: !request.files_only && sandbox.state_reason !== "stopped" };
  if (from.withMemory && snapshot.has_memory) requireNoVolumes(attachmentsOf(sandbox));
  const { provider } = serviceOf(context, sandbox.service);
  return { ...planReplacement(context, sandbox, () => provider.rollBack(sandbox.id, from)), detail: request.snapshot };
}

/** Of `dueIds`, those of snapshots get a tick of their meter. Those past their time are deleted. */
export async function attendToSnapshots(context: Context, dueIds: string[]): Promise<void> {
  const { db } = context.store;
  for (const id of new Set([
    ...dueIds.filter((each) => each.startsWith("snap_")),
    ...(await snapshotIds(db, context.nowMs())),
  ])) {
    const snapshot = await findSnapshot(db, id);
    if (!snapshot) continue;
    if (context.nowMs() < snapshot.expires_at_ms) {
      await context.store.transact(async (tx) => {
        if (await findSnapshot(tx, id)) await tickStorageMeter(context, tx, storedOf(snapshot));
      });
    } else {
      const caller = await callerForTimers(context, snapshot.key_id);
      await performFree(context, caller, "snapshot-expire", async () => planDeletion(context, snapshot));
    }
  }
}

/** Removes the files of those that a dead server left unrecorded. */
export async function sweepSnapshots(context: Context): Promise<void> {
  const { db } = context.store;
  for (const { provider } of context.services.values()) {
    for (const id of await provider.snapshotIds()) {
      const isWanted = (await context.unrecorded.has(id)) || (await findSnapshot(db, id));
      if (!isWanted && !(await keptBuilds(db)).some(({ snapshot_id }) => snapshot_id === id))
        await provider.removeSnapshot(id);
    }
  }
}
