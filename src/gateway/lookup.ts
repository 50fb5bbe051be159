/** Finding a caller's sandbox, and describing it. */
import { type Db, type Key, readKey, readTab, type Tab } from "../billing/index.ts";
import type { Condition } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { EVERY } from "../contract/keys.ts";
import type { SandboxInfo, StateReason } from "../contract/sandboxes.ts";
import { toCents } from "../contract/units.ts";
import {
  attachmentsOf,
  defaultsOf,
  findSandbox,
  habitsOf,
  isAsleep,
  pausesOnTimeout,
  previewsOf,
  resumesOnCall,
  type Sandbox,
  secretsOf,
  shownState,
} from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";

const ENDINGS: Partial<Record<StateReason, string>> = {
  terminated: "was closed",
  expired: "reached the end of its lifetime, or of its retention",
  create_failed: "could not be created",
  lost: "was lost: its files are no longer on its machine",
  budget: "reached a limit of its key, and its provider cannot pause",
};

export const whyEnded = (id: string, reason: StateReason | null): string =>
  `The sandbox ${id} ${(reason && ENDINGS[reason]) ?? "has ended"}. Create another.`;

const DEAD_KEY = "its key has been revoked or has expired. It goes on when the owner rotates or extends the key";
const PAUSES: Partial<Record<StateReason, string>> = {
  budget:
    "its next slice would pass its max_cost_cents or a limit of its key. Raise the one it has reached, or close it",
  key_revoked: DEAD_KEY,
  key_expired: DEAD_KEY,
  timeout: "it reached the end of its lifetime. Resume it to go on",
  idle: "nothing was happening in it. The next request wakes it",
  moving: "it is being moved to another node. The next request waits for that",
  node_lost:
    "its node is out of reach. It goes on when the node is back; resume it with restore to go back to its last save",
};

export function whyPaused(id: string, reason: StateReason | null): string {
  if (reason === "stopped") return `The sandbox ${id} is stopped, with its files kept. Start it again with resume.`;
  const because = (reason && PAUSES[reason]) ?? "that was asked for. Resume it to go on";
  return `The sandbox ${id} is paused, with its files and processes kept, because ${because}.`;
}

export function pageOf<Item>(items: Item[], limit: number, idOf: (item: Item) => string): [Item[], string | null] {
  const last = items[limit - 1];
  return [items.slice(0, limit), last && items.length > limit ? idOf(last) : null];
}

/** Whose things a listing is of: the caller's, unless the owner names another key, or `*` for all. */
export interface Scope {
  key?: string | undefined;
}

export async function scopeOf(
  context: Context,
  caller: Key,
  { key = caller.name }: Scope,
): Promise<string | undefined> {
  if (key === caller.name || (key === EVERY && !caller.is_owner)) return caller.id;
  requireOwner(caller);
  return key === EVERY ? undefined : (await readKey(context.store.db, "name", key)).id;
}

export function requireOwner(key: Key): void {
  if (!key.is_owner) throw new CorralError("forbidden", "Only the owner's key may do this: `corral env --owner`.");
}

/** For what takes room on the disk and is not billed. */
export function requireNoPayer(key: Key): void {
  if (!key.is_payer) return;
  throw new CorralError(
    "forbidden",
    "A payer's key may not upload images or build contexts. Ask the owner for a key that may.",
  );
}

/** To all but the owner, another key's sandbox looks exactly like one that never was. */
export async function ownSandbox(context: Context, key: Key, id: string): Promise<Sandbox> {
  const sandbox = await findSandbox(context.store.db, id);
  if (sandbox && (sandbox.key_id === key.id || key.is_owner)) return sandbox;
  throw new CorralError("sandbox_not_found", `This key has no sandbox ${id}. List the sandboxes to see what it has.`);
}

/** Goes by the clock as well as the state, so that the last moment of a lifetime does not hang on a timer. */
export function requireLive(context: Context, sandbox: Sandbox): Sandbox {
  if (sandbox.state === "creating") {
    throw new CorralError("sandbox_unavailable", `The sandbox ${sandbox.id} is still starting. Try again shortly.`);
  }
  if (sandbox.state !== "ended" && (context.nowMs() < sandbox.expires_at_ms || pausesOnTimeout(sandbox)))
    return sandbox;
  const reason = sandbox.state === "ended" ? sandbox.state_reason : "expired";
  throw new CorralError("sandbox_ended", whyEnded(sandbox.id, reason));
}

/** One that is asleep or that resumes by itself counts, since a call wakes it. */
export function requireRunning(context: Context, sandbox: Sandbox): Sandbox {
  const { id, state, state_reason } = requireLive(context, sandbox);
  if (resumesOnCall(sandbox, context.nowMs())) return sandbox;
  if (context.nowMs() >= sandbox.expires_at_ms) throw new CorralError("sandbox_paused", whyPaused(id, "timeout"));
  if (state === "paused" && !isAsleep(sandbox)) throw new CorralError("sandbox_paused", whyPaused(id, state_reason));
  return sandbox;
}

export function requireSession({ billing }: Pick<Sandbox, "billing">): void {
  if (billing === "session") return;
  throw new CorralError(
    "unsupported",
    "A one-off sandbox has a fixed price and lifetime, and cannot pause or be copied. Create a session instead.",
  );
}

const iso = (unixMs: number) => new Date(unixMs).toISOString();

export function infoOf(sandbox: Sandbox, tab: Tab, condition?: Condition): SandboxInfo {
  const isStarved = sandbox.state === "running" && condition?.starved;
  const isCutOff = sandbox.state !== "ended" && condition?.place === "cut_off";
  return {
    sandbox_id: sandbox.id,
    key_name: sandbox.key_name,
    service: sandbox.service,
    billing: sandbox.billing,
    state: isStarved ? "paused" : shownState(sandbox),
    state_reason: isStarved ? "host_disk_full" : isCutOff ? "node_lost" : sandbox.state_reason,
    template: sandbox.template,
    user: defaultsOf(sandbox).user ?? "user",
    cwd: defaultsOf(sandbox).cwd ?? null,
    isolation: sandbox.isolation,
    isolation_note: condition?.note ?? null,
    vcpus: sandbox.vcpus,
    memory_mib: sandbox.memory_mib,
    disk_mib: sandbox.disk_mib,
    gpu: sandbox.gpu,
    network: JSON.parse(sandbox.network),
    ...previewsOf(sandbox),
    secrets: secretsOf(sandbox),
    volumes: attachmentsOf(sandbox).map(({ name, path, readOnly }) => ({ name, path, read_only: readOnly })),
    metadata: JSON.parse(sandbox.metadata),
    created_at: iso(sandbox.created_at_ms),
    expires_at: iso(sandbox.expires_at_ms),
    on_timeout: habitsOf(sandbox).on_timeout,
    auto_sleep_ms: sandbox.auto_sleep_ms,
    origin: sandbox.origin,
    memory: sandbox.state === "ended" ? "none" : (condition?.memory ?? "resident"),
    node: sandbox.state === "ended" ? null : (condition?.node ?? null),
    saved_at: condition?.savedAtMs === undefined ? null : iso(condition.savedAtMs),
    save_failure: condition?.saveFailure ?? null,
    ended_at: sandbox.ended_at_ms === null ? null : iso(sandbox.ended_at_ms),
    max_cost_cents: tab.max_cost_micros === null ? null : toCents(tab.max_cost_micros),
    cost_cents: toCents(tab.charged_micros),
    unbilled_cents: toCents(tab.unbilled_micros),
    crashes: condition?.crashes ?? 0,
    last_crash: condition?.lastCrash ?? null,
  };
}

/** Never wakes the sandbox. */
export async function describe(context: Context, sandbox: Sandbox): Promise<SandboxInfo> {
  const condition = await serviceOf(context, sandbox.service).provider.condition(sandbox.id);
  return describeIn(context.store.db, sandbox, condition);
}

/** For timers that go through every sandbox. In a cluster it is a moment old. */
export function glanceAt(context: Context, { id, service }: Pick<Sandbox, "id" | "service">) {
  const { provider } = serviceOf(context, service);
  return provider.nodes ? provider.nodes.vitalsOf(id) : provider.condition(id);
}

/** For a transaction, which must not wait for a provider. */
export async function describeIn(db: Db, sandbox: Sandbox, condition: Condition | undefined): Promise<SandboxInfo> {
  return infoOf(sandbox, await readTab(db, sandbox.id), condition);
}

/** Corral acts, not the key, so it takes nothing from the key's rate. */
export async function callerForTimers(context: Context, keyId: string): Promise<Key> {
  const key = await readKey(context.store.db, "id", keyId);
  return { ...key, policy: { ...key.policy, max_requests_per_minute: null } };
}
