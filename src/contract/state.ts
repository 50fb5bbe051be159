/** Pausing, snapshots and forks. */
import { z } from "zod";
import { cents, sandboxId, snapshotRef, timestamp } from "./fields.ts";
import { CreateParams, durationMs, Isolation, SandboxInfo } from "./sandboxes.ts";

const filesOnly = z.boolean().optional().describe("Leave the memory out: processes and `/tmp` are not carried over.");

export const PauseRequest = z.strictObject({
  retention_ms: durationMs.optional().describe("How long it is kept from now. By default its own `retention_ms`."),
  to_disk: z.boolean().optional().describe("Save it to the disk before replying, rather than later."),
});
export type PauseRequest = z.infer<typeof PauseRequest>;

const StopRequest = PauseRequest.pick({ retention_ms: true });

export const ResumeRequest = z.strictObject({
  lifetime_ms: durationMs.optional().describe("From now. By default what it had left."),
  max_cost_cents: cents.optional().describe("A new cap for the whole session."),
  restore: z
    .boolean()
    .optional()
    .describe("If its node is lost, go back to its last save. All since `saved_at` is lost."),
});
export type ResumeRequest = z.infer<typeof ResumeRequest>;

export const SnapshotRequest = z.strictObject({
  name: snapshotRef.optional().describe("Unique among the key's snapshots."),
  replace: z.boolean().optional().describe("Delete the snapshot that has this name, once the new one is whole."),
  files_only: filesOnly,
  retention_ms: durationMs.optional().describe("How long it is kept. By default the sandbox's `retention_ms`."),
});
export type SnapshotRequest = z.infer<typeof SnapshotRequest>;

export const SnapshotInfo = z
  .object({
    snapshot_id: z.string(),
    name: z.string().nullable(),
    key_name: z.string(),
    sandbox_id: sandboxId.describe("What it was taken from."),
    has_memory: z.boolean(),
    size_bytes: z.int(),
    template: z.string(),
    isolation: Isolation,
    vcpus: z.int(),
    memory_mib: z.int(),
    disk_mib: z.int(),
    created_at: timestamp,
    expires_at: timestamp,
    cost_cents: cents.describe("For its storage so far."),
    unbilled_cents: cents,
  })
  .meta({ id: "Snapshot" });
export type SnapshotInfo = z.infer<typeof SnapshotInfo>;

export const SnapshotList = z.object({ snapshots: z.array(SnapshotInfo), next_cursor: z.string().nullable() });
export type SnapshotList = z.infer<typeof SnapshotList>;

export const RollbackRequest = z.strictObject({ snapshot: snapshotRef, files_only: filesOnly });
export type RollbackRequest = z.infer<typeof RollbackRequest>;

export const ForkRequest = CreateParams.pick({
  lifetime_ms: true,
  metadata: true,
  network: true,
  public_ports: true,
}).extend({
  count: z.int().min(1).max(100).optional().describe("1 by default. Either all are made, or none."),
  files_only: filesOnly,
});
export type ForkRequest = z.infer<typeof ForkRequest>;

export const Forks = z.object({ sandboxes: z.array(SandboxInfo) });
export type Forks = z.infer<typeof Forks>;

/** What each action on a session's state takes, besides the sandbox. */
export const STATE_REQUESTS = {
  pause: PauseRequest,
  resume: ResumeRequest,
  stop: StopRequest,
  update_image: z.strictObject({}),
  snapshot: SnapshotRequest,
  rollback: RollbackRequest,
  fork: ForkRequest,
};
export type StateAction = keyof typeof STATE_REQUESTS;
