import { z } from "zod";
import { cents, guestPath, plainText, sandboxId, snapshotRef, timestamp, userName, variables } from "./fields.ts";
import { InlineFiles } from "./files.ts";
import type { HeaderRule } from "./header-rules.ts";
import { Need, Routing } from "./hosted.ts";
import { imageName, imageSecret } from "./images.ts";
import { Network } from "./network.ts";
import { PreviewSettings } from "./previews.ts";
import { ruleForUrl } from "./rules.ts";
import { secretName } from "./secrets.ts";
import { VolumeMount } from "./volumes.ts";

export const Isolation = z.enum(["gvisor", "container", "vm"]);
export type Isolation = z.infer<typeof Isolation>;

const WEAKEST_FIRST: Isolation[] = ["container", "gvisor", "vm"];
export const isAsStrong = (isolation: Isolation, as: Isolation): boolean =>
  WEAKEST_FIRST.indexOf(isolation) >= WEAKEST_FIRST.indexOf(as);

function isCloneable(text: string): boolean {
  try {
    const url = new URL(text);
    return /^(https?|git):$/.test(url.protocol) && !url.hostname.includes("*") && Boolean(ruleForUrl(url));
  } catch {
    return false;
  }
}

export const GitSource = z
  .strictObject({
    type: z.literal("git"),
    url: plainText(2000)
      .trim()
      .refine(isCloneable, "must be an https, http or git URL")
      .refine((url) => !/^[^/]*\/\/[^/]*@/.test(url), "must not hold credentials. Store them, and name source.secret")
      .overwrite((url) => (isCloneable(url) ? new URL(url).href : url)),
    revision: plainText(256)
      .trim()
      .regex(/^[^\s:*?[+-][^\s:*?[]*$/, "must be a branch, a tag, a ref or a commit")
      .optional(),
    depth: z.int().min(1).max(1e9).optional(),
    path: guestPath.optional().describe("The folder to clone into: the home itself by default."),
    secret: secretName.optional().describe("The password for a private repository. It is lent for the clone alone."),
    username: plainText(256).optional().describe("`x-access-token` by default."),
  })
  .meta({ id: "GitSource" });
export type GitSource = z.infer<typeof GitSource>;

export const Billing = z.enum(["one_off", "session"]);
export type Billing = z.infer<typeof Billing>;

export const durationMs = z.int().min(1000).max(Number.MAX_SAFE_INTEGER);

const autoSleepMs = z
  .union([z.literal(0), durationMs], { error: "must be 0, or at least 1000" })
  .describe("A session with nothing happening for this long is paused until its next request. 0 is never.");
const OnTimeout = z.enum(["kill", "pause"]);

export const CreateParams = z.strictObject({
  template: z.string().trim().max(200).optional().describe("NAME or NAME:TAG; `base` by default."),
  image: imageName.optional(),
  image_secret: imageSecret.optional(),
  isolation: Isolation.optional().describe("`gvisor` by default."),
  vcpus: z.int().min(1).max(1024).optional().describe("2 by default."),
  memory_mib: z
    .int()
    .min(128)
    .max(2 ** 24)
    .optional()
    .describe("4096 by default."),
  disk_mib: z
    .int()
    .min(64)
    .max(2 ** 24)
    .optional()
    .describe("10240 by default."),
  gpu: z.string().max(100).optional().describe("At a hosted service: a name such as H100, or H100:2."),
  needs: z
    .array(Need)
    .max(10)
    .optional()
    .describe("What the service must offer. `local` keeps the data on this machine."),
  lifetime_ms: durationMs.optional().describe("By default 5 minutes for a one-off and an hour for a session."),
  on_timeout: OnTimeout.optional().describe("What the end of a session's lifetime does: `kill` by default."),
  auto_sleep_ms: autoSleepMs.optional(),
  retention_ms: durationMs.optional().describe("How long it is kept once paused or stopped: 7 days by default."),
  snapshot: snapshotRef
    .optional()
    .describe("Start from this snapshot, by id or name, whose settings become the defaults."),
  files_only: z.boolean().optional().describe("Take only the snapshot's files, not its memory."),
  env: variables.optional(),
  metadata: z
    .record(plainText(256).min(1), plainText(4096))
    .refine((labels) => Object.keys(labels).length <= 64, "must have at most 64 entries")
    .optional(),
  secrets: z.array(secretName).max(100).optional().describe("Each becomes a variable that holds its placeholder."),
  volumes: z.array(VolumeMount).max(8).optional(),
  source: GitSource.optional(),
  files: InlineFiles.optional(),
  network: Network.optional().describe('`"none"` by default.'),
  ...PreviewSettings.partial().shape,
});
export type CreateParams = z.infer<typeof CreateParams>;

/** What a template's USER and WORKDIR set. */
export const CommandDefaults = z.object({ user: userName.optional(), cwd: guestPath.optional() });
export type CommandDefaults = z.infer<typeof CommandDefaults>;

/** What an edge may ask of a session beyond Corral's own API. A fork inherits it all. */
export interface SessionExtras {
  /** A call inside it resumes it from a pause that was asked for or that its timeout made. */
  auto_resume?: boolean | undefined;
  /** With `on_timeout: "pause"`, it is stopped instead, and only its files are kept. */
  stops_on_timeout?: boolean | undefined;
  /** JSON that Corral keeps for the edge and never reads. An update replaces the entries that it names. */
  annotations?: Record<string, unknown> | undefined;
  /** An update replaces them all. A fork has them too, and a snapshot does not. */
  header_rules?: HeaderRule[] | undefined;
}

export type UpdateExtras = Pick<SessionExtras, "annotations" | "header_rules"> & Pick<CreateParams, "retention_ms">;

export const SandboxState = z.enum(["creating", "running", "paused", "stopped", "ended"]);
export type SandboxState = z.infer<typeof SandboxState>;

export const StateReason = z.enum([
  "requested",
  "idle",
  "timeout",
  "stopped",
  "budget",
  "key_revoked",
  "key_expired",
  "host_disk_full",
  "moving",
  "node_lost",
  "terminated",
  "expired",
  "create_failed",
  "lost",
]);
export type StateReason = z.infer<typeof StateReason>;

export const SandboxInfo = z
  .object({
    sandbox_id: sandboxId,
    key_name: z.string(),
    service: z.string(),
    billing: Billing,
    state: SandboxState,
    state_reason: StateReason.nullable().describe("Why it is paused, or why it ended."),
    template: z.string().describe("Or its image's full name."),
    user: z.string().describe("Who runs commands and handles files, unless a call says."),
    cwd: z.string().nullable().describe("Where commands start, if its template says."),
    isolation: Isolation,
    isolation_note: z.string().nullable().describe("What to know of that isolation here, until the sandbox ends."),
    vcpus: z.int(),
    memory_mib: z.int(),
    disk_mib: z.int(),
    gpu: z.string().nullable(),
    network: Network,
    ...PreviewSettings.shape,
    secrets: z.array(z.string()),
    volumes: z.array(z.object({ name: z.string(), path: z.string(), read_only: z.boolean() })),
    metadata: z.record(z.string(), z.string()),
    created_at: timestamp,
    expires_at: timestamp.describe(
      "The end of its lifetime; or, once it has been paused or stopped, of its retention.",
    ),
    on_timeout: OnTimeout,
    auto_sleep_ms: z.int(),
    origin: z
      .string()
      .nullable()
      .describe("The sandbox that it was forked from, or the snapshot that it was made from."),
    memory: z.enum(["resident", "on_disk", "none"]).describe("Only memory that is on the disk survives a reboot."),
    node: z.string().nullable().describe("In a cluster, the node that has it. Null while it is only in the bucket."),
    saved_at: timestamp.nullable().describe("In a cluster, its last save in the bucket, to which a restore goes back."),
    save_failure: z.string().nullable().describe("Why it is paused and still resident, if saving it has failed."),
    ended_at: timestamp.nullable(),
    max_cost_cents: cents.nullable().describe("A session's cap. Null where only the key's limit applies."),
    cost_cents: cents.describe("Charged so far. A session's grows with each meter tick."),
    unbilled_cents: cents.describe("Storage, while paused, that no budget covered. It is never charged."),
    crashes: z.int().describe("How often it died and lost its processes and `/tmp`. Its files are kept."),
    last_crash: z.string().nullable(),
    routing: Routing.optional().describe("In the reply to a create on `auto`."),
  })
  .meta({ id: "Sandbox" });
export type SandboxInfo = z.infer<typeof SandboxInfo>;

export const SandboxList = z.object({ sandboxes: z.array(SandboxInfo), next_cursor: z.string().nullable() });
export type SandboxList = z.infer<typeof SandboxList>;

export const UpdateRequest = z.strictObject({
  max_cost_cents: cents.optional().describe("The session's new cap. Raising it resumes a session paused for budget."),
  lifetime_ms: durationMs.optional().describe("The session's remaining lifetime, counted from now."),
  auto_sleep_ms: autoSleepMs.optional(),
  network: Network.optional().describe("Replaces the policy, and closes the connections that it no longer allows."),
  ...PreviewSettings.partial().shape,
});
export type UpdateRequest = z.infer<typeof UpdateRequest>;
