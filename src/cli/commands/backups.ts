import { MIB } from "../../contract/units.ts";
import { snakeKeys } from "../../sdk/casing.ts";
import { Corral, hasCode } from "../../sdk/node.ts";
import type { JsonFlag } from "../flags.ts";
import { note, print, printJson } from "../output.ts";
import { Interrupts } from "../signals.ts";

/** Returns the exit code. Ctrl-C is caught, so that the unfinished file is removed. */
export function exportSnapshot(reference: string, file: string, { json }: JsonFlag): Promise<number> {
  const interrupts = new Interrupts();
  const exportAs = (owner: boolean) =>
    new Corral({ owner }).snapshots.export(reference, file, { signal: interrupts.signal });
  return interrupts.guard(async () => {
    const { sizeBytes } = await exportAs(false).catch((error: unknown) => {
      if (!hasCode(error, "snapshot_not_found")) throw error;
      return exportAs(true);
    });
    if (json) await printJson({ file, size_bytes: sizeBytes });
    else note(`wrote ${file} (${Math.ceil(sizeBytes / MIB)} MiB)`);
    return 0;
  });
}

export async function importSnapshot(
  file: string,
  { name, key, retention, json }: JsonFlag & { name?: string; key?: string; retention?: number },
): Promise<void> {
  const imported = await new Corral().snapshots.import(file, { name, key, retentionMs: retention });
  if (json) return printJson(snakeKeys(imported));
  for (const warning of imported.warnings) note(warning);
  return print(imported.snapshotId);
}
