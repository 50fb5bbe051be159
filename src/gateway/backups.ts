/** Exporting a snapshot, and importing one. */

import { type Key, readKey, stateOf } from "../billing/index.ts";
import type { Admission, ImportedSnapshot, Unpacked } from "../contract/backups.ts";
import type { Bytes } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { LOCAL } from "../contract/hosted.ts";
import { newId } from "../contract/ids.ts";
import { DEFAULT_SHAPE } from "../contract/limits.ts";
import { HOUR_MS, MIB } from "../contract/units.ts";
import { requireAtMost, resolveSpec } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { type FreePlan, performFree } from "./free-call.ts";
import { requirePolicy } from "./path.ts";
import { requireStorage } from "./policy.ts";
import { ownSnapshot, recordSnapshot, requirePlace } from "./snapshots.ts";
import { requireFirstDay } from "./storage-meter.ts";
import { layerOf } from "./templates/use.ts";

export interface ImportRequest {
  name?: string | undefined;
  /** The name of the key that gets it. */
  key?: string | undefined;
  retention_ms?: number | undefined;
}

export type Sender = (bytes: AsyncIterable<Uint8Array>) => Promise<void>;

/** The call lasts as long as `send`, so the history shows how the transfer ended. */
export function exportSnapshot(context: Context, caller: Key, reference: string, send: Sender) {
  return performFree<void>(context, caller, "snapshot-export", async () => {
    const { id, name, key_id, service, sandbox_id, heritage } = await ownSnapshot(context, caller, reference);
    const { backups } = serviceOf(context, service).provider;
    const run = () => send(backups.pack(id, { name, sandbox_id, heritage: JSON.parse(heritage) }));
    return { service, keyId: key_id, detail: name ?? id, run };
  });
}

async function receivingKey(context: Context, caller: Key, name = caller.name): Promise<Key> {
  if (!caller.is_owner) {
    const message =
      "Only the owner's key may import a backup, because the host mounts its disk. " +
      `Ask the owner to run: corral snapshots import FILE --key ${caller.name}`;
    throw new CorralError("forbidden", message);
  }
  const key = await readKey(context.store.db, "name", name);
  const state = stateOf(key, context.nowMs());
  if (state !== "active") throw new CorralError("invalid_request", `The key ${name} is ${state}. Name another key.`);
  requirePolicy(context, key, { service: LOCAL });
  return key;
}

async function planImport(context: Context, caller: Key, request: ImportRequest, backup: Bytes) {
  const key = await receivingKey(context, caller, request.key);
  const { provider } = serviceOf(context, LOCAL);
  const { db } = context.store;
  const { maxRetentionMs } = provider.capabilities;
  const { retention_ms = Math.min(context.sleep.retentionMs, maxRetentionMs) } = request;
  requireAtMost("retention_ms", retention_ms, maxRetentionMs);
  await requirePlace(db, key.id, request.name ?? null);
  const id = newId("snap_");
  const forget = async () => void context.unrecorded.delete(id);
  const admit: Admission = async ({ name, heritage: { template, isolation, disk_mib } }, sizeBytes) => {
    // What a sandbox made from it could not change must be something that this server provides.
    const usual = { ...DEFAULT_SHAPE, ...context.sleep, lifetimeMs: HOUR_MS };
    resolveSpec({ template, isolation, disk_mib }, provider.capabilities, usual);
    await requirePlace(db, key.id, request.name ?? name);
    const sizeMib = Math.ceil(sizeBytes / MIB);
    await requireStorage(context, db, key, sizeMib);
    await context.store.transact((tx) => requireFirstDay(context, tx, key, LOCAL, sizeMib));
    return { tenant: key.id, template, layerId: await layerOf(context, key, template) };
  };
  return {
    ...{ service: LOCAL, keyId: key.id, detail: request.name ?? id },
    async run() {
      await context.unrecorded.add(id);
      return provider.backups.unpack(id, backup, admit);
    },
    async commit(tx, { label, warnings, ...files }) {
      const { name = label.name } = request;
      const row = {
        id,
        name,
        service: LOCAL,
        sandbox_id: label.sandbox_id,
        heritage: JSON.stringify(label.heritage),
      };
      // An upload takes as long as it likes, and the key's quota may have changed meanwhile.
      const current = await readKey(tx, "id", key.id);
      return { data: { ...(await recordSnapshot(context, tx, current, row, files, retention_ms)), warnings } };
    },
    follow: () => forget().then(() => context.store.flush()),
    undo: () => provider.removeSnapshot(id).finally(forget),
  } satisfies FreePlan<Unpacked, ImportedSnapshot>;
}

export function importSnapshot(context: Context, caller: Key, request: ImportRequest, backup: Bytes) {
  return performFree<Unpacked, ImportedSnapshot>(context, caller, "snapshot-import", () =>
    planImport(context, caller, request, backup),
  );
}
