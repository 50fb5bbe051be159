import type { Key } from "../billing/index.ts";
import { LOCAL } from "../contract/hosted.ts";
import type { DiskUsage } from "../contract/space.ts";
import { findVolumes, keptBuilds, listSandboxes, listSnapshots } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { performFree } from "./free-call.ts";
import { requireOwner } from "./lookup.ts";
import { sweepTemplates } from "./templates/keeping.ts";

const ALL = { limit: Number.MAX_SAFE_INTEGER };

/** The owner sees the whole machine, and any other key its own sandboxes, snapshots, volumes and templates. */
export async function diskUsage(context: Context, key: Key): Promise<DiskUsage> {
  const { db } = context.store;
  const keyId = key.is_owner ? undefined : key.id;
  const sandboxes = await listSandboxes(db, keyId, { ...ALL, state: "live" });
  const volumes = await findVolumes(db, keyId ? { key_id: keyId } : {});
  const ofBuilds = (await keptBuilds(db, keyId)).flatMap(({ layer_ids, snapshot_id, key_name }) => {
    const ids: string[] = [...JSON.parse(layer_ids), ...(snapshot_id ? [snapshot_id] : [])];
    return ids.map((id) => ({ id, key_name }));
  });
  const owned = [...sandboxes, ...volumes, ...ofBuilds, ...(await listSnapshots(db, keyId, ALL))];
  const keyNames = new Map(owned.map(({ id, key_name }) => [id, key_name]));
  const { provider } = serviceOf(context, LOCAL);
  const { items, freeBytes } = await provider.measureSpace(key.is_owner ? undefined : [...keyNames.keys()]);
  return {
    total_bytes: items.reduce((sum, item) => sum + item.size_bytes, 0),
    free_bytes: key.is_owner ? freeBytes : null,
    items: items.map((item) => ({ ...item, key_name: keyNames.get(item.name) ?? null })),
  };
}

/** Deletes the assets that no home needs. Its data is what is left. */
export function pruneAssets(context: Context, caller: Key) {
  async function run(): Promise<DiskUsage> {
    // Brings up to date what this home is noted as needing.
    await sweepTemplates(context);
    await serviceOf(context, LOCAL).provider.pruneAssets?.();
    return diskUsage(context, caller);
  }
  return performFree<DiskUsage>(context, caller, "prune", async () => {
    requireOwner(caller);
    return { run };
  });
}
