/** Finding a caller's sandbox, and describing it. */
import { type Db, type Key, readTab, type Tab } from "../billing/index.ts";
import type { Condition } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import type { SandboxInfo, StateReason } from "../contract/sandboxes.ts";
import { toCents } from "../contract/units.ts";
import { findSandbox, type Sandbox, secretsOf } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";

const ENDINGS: Partial<Record<StateReason, string>> = {
  terminated: "was closed",
  expired: "reached the end of its lifetime",
  create_failed: "could not be created",
  lost: "was lost: its files are no longer on the machine",
};

export const whyEnded = (id: string, reason: StateReason | null): string =>
  `The sandbox ${id} ${(reason && ENDINGS[reason]) ?? "has ended"}. Create another.`;

export const whyPaused = (id: string): string =>
  `The session ${id} is paused, with its files and processes kept, because its next slice would pass its ` +
  "max_cost_cents or its key's monthly limit. Raise max_cost_cents to go on, or close it.";

export function requireOwner(key: Key): void {
  if (!key.is_owner) throw new CorralError("forbidden", "Only the owner's key may do this: `corral env --owner`.");
}

/** Another key's sandbox looks exactly like one that never was. */
export async function ownSandbox(context: Context, keyId: string, id: string): Promise<Sandbox> {
  const sandbox = await findSandbox(context.store.db, id);
  if (sandbox?.key_id === keyId) return sandbox;
  throw new CorralError("sandbox_not_found", `This key has no sandbox ${id}. List the sandboxes to see what it has.`);
}

/** Goes by the clock as well as the state, so that the last moment of a lifetime does not hang on a timer. */
export function requireLive(context: Context, sandbox: Sandbox): Sandbox {
  if (sandbox.state === "creating") {
    throw new CorralError("sandbox_unavailable", `The sandbox ${sandbox.id} is still starting. Try again shortly.`);
  }
  if (sandbox.state !== "ended" && context.nowMs() < sandbox.expires_at_ms) return sandbox;
  const reason = sandbox.state === "ended" ? sandbox.state_reason : "expired";
  throw new CorralError("sandbox_ended", whyEnded(sandbox.id, reason));
}

export async function runningSandbox(context: Context, keyId: string, id: string): Promise<Sandbox> {
  const sandbox = requireLive(context, await ownSandbox(context, keyId, id));
  if (sandbox.state === "paused") throw new CorralError("sandbox_paused", whyPaused(id));
  return sandbox;
}

const iso = (unixMs: number) => new Date(unixMs).toISOString();

export function infoOf(sandbox: Sandbox, tab: Tab, condition?: Condition): SandboxInfo {
  const isStarved = sandbox.state === "running" && condition?.starved;
  return {
    sandbox_id: sandbox.id,
    service: sandbox.service,
    billing: sandbox.billing,
    state: isStarved ? "paused" : sandbox.state,
    state_reason: isStarved ? "host_disk_full" : sandbox.state_reason,
    template: sandbox.template,
    isolation: sandbox.isolation,
    vcpus: sandbox.vcpus,
    memory_mib: sandbox.memory_mib,
    disk_mib: sandbox.disk_mib,
    network: JSON.parse(sandbox.network),
    secrets: secretsOf(sandbox),
    metadata: JSON.parse(sandbox.metadata),
    created_at: iso(sandbox.created_at_ms),
    expires_at: iso(sandbox.expires_at_ms),
    ended_at: sandbox.ended_at_ms === null ? null : iso(sandbox.ended_at_ms),
    max_cost_cents: tab.max_cost_micros === null ? null : toCents(tab.max_cost_micros),
    cost_cents: toCents(tab.charged_micros),
    crashes: condition?.crashes ?? 0,
    last_crash: condition?.lastCrash ?? null,
  };
}

/** Never wakes the sandbox. */
export async function describe(context: Context, sandbox: Sandbox, db: Db = context.store.db): Promise<SandboxInfo> {
  const condition = await serviceOf(context, sandbox.service).provider.condition(sandbox.id);
  return infoOf(sandbox, await readTab(db, sandbox.id), condition);
}
