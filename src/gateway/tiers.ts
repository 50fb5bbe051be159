/** What an isolation cannot do is refused before anything is changed or spent. */
import { CorralError } from "../contract/errors.ts";
import type { Isolation } from "../contract/sandboxes.ts";
import type { PauseRequest, SnapshotRequest, StateAction } from "../contract/state.ts";
import type { Tier } from "../contract/tiers.ts";
import { type Context, serviceOf } from "./context.ts";

interface Placed {
  service: string;
  isolation: Isolation;
}

/** Undefined at a hosted provider. */
const tierOf = (context: Context, { service, isolation }: Placed): Tier | undefined =>
  serviceOf(context, service).provider.capabilities.tiers?.[isolation];

function cannot({ isolation }: Placed, doing: string, instead: string): CorralError {
  return new CorralError("unsupported", `A sandbox with ${isolation} isolation cannot ${doing}. ${instead}.`);
}

export function requireMountable(context: Context, sandbox: Placed, volumes: unknown[] = []): void {
  if (volumes.length === 0 || (tierOf(context, sandbox)?.mountsVolumes ?? true)) return;
  throw cannot(sandbox, "mount a volume", "Copy the files in, or use gvisor isolation");
}

export function requireSavable(
  context: Context,
  sandbox: Placed,
  action: StateAction,
  { files_only, to_disk }: SnapshotRequest & PauseRequest,
): void {
  if (tierOf(context, sandbox)?.savesMemory ?? true) return;
  if (action === "pause" && to_disk) {
    throw cannot(sandbox, "move its memory to the disk", "Pause it in memory, or stop it, which keeps its files");
  }
  if ((action === "snapshot" || action === "fork") && !files_only) {
    throw cannot(sandbox, "have its memory copied", "Give files_only, or use gvisor isolation");
  }
}
