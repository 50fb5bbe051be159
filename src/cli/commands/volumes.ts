import { snakeKeys } from "../../sdk/casing.ts";
import { Corral, hasCode, type VolumeInfo } from "../../sdk/node.ts";
import type { JsonFlag } from "../flags.ts";
import { cents, note, printJson, printTable } from "../output.ts";

function printVolumes(volumes: VolumeInfo[]): Promise<void> {
  const rows = volumes.map(({ name, volumeId, keyName, sizeMib, mountedBy, costCents }) => [
    ...[name, volumeId, keyName, `${sizeMib} MiB`, `${costCents}`, mountedBy.join(" ") || "-"],
  ]);
  return printTable([["NAME", "ID", "KEY", "SIZE", "CENTS", "MOUNTED BY"], ...rows]);
}

export async function create(name: string, { sizeMib, json }: JsonFlag & { sizeMib: number }): Promise<void> {
  const volume = await new Corral().volumes.create(name, { sizeMib });
  return json ? printJson(snakeKeys(volume)) : printVolumes([volume]);
}

export async function list({ key, json }: JsonFlag & { key?: string }): Promise<void> {
  const volumes = await new Corral({ owner: key !== undefined }).volumes.list({ key });
  return json ? printJson({ volumes: volumes.map(snakeKeys) }) : printVolumes(volumes);
}

export async function remove(reference: string, { json }: JsonFlag): Promise<void> {
  const removed = await new Corral().volumes.remove(reference).catch((error: unknown) => {
    // Only an id reaches another key's volume. A name would find one that the list does not show.
    if (!hasCode(error, "volume_not_found") || !reference.startsWith("vol_")) throw error;
    return new Corral({ owner: true }).volumes.remove(reference);
  });
  if (json) return printJson(snakeKeys(removed));
  note(`removed ${removed.name}, whose storage cost ${cents(removed.costCents)}`);
}
