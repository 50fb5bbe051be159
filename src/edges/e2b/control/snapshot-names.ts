/** E2B calls a snapshot `name:tag`. Corral's names have no colon, so there it is `name.tag`, or `name` for the default tag. */
import { hasCode } from "../../../contract/errors.ts";
import { snapshotRef } from "../../../contract/fields.ts";
import type { SnapshotInfo } from "../../../contract/state.ts";
import type { Call } from "./route.ts";

export const toCorralName = (name: string): string => name.replace(/:default$/, "").replace(":", ".");

const toE2bName = (name: string) => (name.includes(".") ? name.replace(".", ":") : `${name}:default`);

export function describeSnapshot({ key }: Call, { snapshot_id, name, key_name }: SnapshotInfo) {
  const names = name === null ? [] : [toE2bName(name)];
  // A name stands for the snapshot only where it leads back to it.
  const usable = names.find((shown) => key_name === key.name && toCorralName(shown) === name);
  return { snapshotID: usable ?? toE2bName(snapshot_id), names };
}

/** Undefined if the key has no such snapshot, as when `reference` is a template's. */
export async function findSnapshot({ gateway, key }: Call, reference: string): Promise<SnapshotInfo | undefined> {
  const { data: name } = snapshotRef.safeParse(toCorralName(reference));
  if (name === undefined) return undefined;
  return gateway.snapshots.get(key, name).catch((error: unknown) => {
    if (hasCode(error, "snapshot_not_found")) return undefined;
    throw error;
  });
}
