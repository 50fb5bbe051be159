/** Putting a session to rest and bringing it back: at its caller's wish, or because nothing happens in it. */
import { type Db, readKey } from "../billing/index.ts";
import { CorralError, hasCode } from "../contract/errors.ts";
import type { SandboxInfo } from "../contract/sandboxes.ts";
import type { PauseRequest, ResumeRequest } from "../contract/state.ts";
import {
  findSandbox,
  habitsOf,
  isAsleep,
  isHeld,
  type Rest,
  requireAtMost,
  resumesOnCall,
  type Sandbox,
} from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { hasMovableEnd, restartsItsClock } from "./hosted/abilities.ts";
import { callerForTimers, describe, requireLive, requireRunning, requireSession, whyPaused } from "./lookup.ts";
import { carryOutRenewal, loadIfPayable, planRenewal, type Reading, readMeter, settleStorage } from "./meter.ts";
import { type Plan, perform } from "./path.ts";
import { requireLifetime } from "./policy.ts";
import { requireWithinKey } from "./update.ts";

/** The call that resumes a sandbox must have time to finish, however short its first lifetime was. */
const LEAST_RESUMED_MS = 300_000;

/** Its lifetime stands still, and a time of retention runs instead. The key's own limit on a lifetime covers both. */
export async function restOf(
  context: Context,
  sandbox: Sandbox,
  reason: Rest["reason"],
  retentionMs?: number,
): Promise<Rest> {
  const { maxRetentionMs } = serviceOf(context, sandbox.service).provider.capabilities;
  const keptMs = requireAtMost(
    "retention_ms",
    retentionMs ?? Math.min(habitsOf(sandbox).retention_ms, maxRetentionMs),
    maxRetentionMs,
  );
  const { max_lifetime_ms } = (await readKey(context.store.db, "id", sandbox.key_id)).policy;
  const nowMs = context.nowMs();
  // The limit may have been lowered since, and must not make a pause end it sooner than running on would.
  const limitMs = Math.max(
    sandbox.created_at_ms + (max_lifetime_ms ?? Number.POSITIVE_INFINITY),
    sandbox.expires_at_ms,
  );
  const expiresAtMs = Math.min(nowMs + keptMs, limitMs);
  const held = sandbox.state_reason === "stopped" ? "stopped" : reason;
  if (!hasMovableEnd(context, sandbox)) return { reason: held, expiresAtMs: sandbox.expires_at_ms, leftMs: null };
  const leftMs =
    sandbox.left_ms ?? (nowMs < sandbox.expires_at_ms ? sandbox.expires_at_ms - nowMs : habitsOf(sandbox).lifetime_ms);
  return {
    reason: held,
    expiresAtMs,
    leftMs: restartsItsClock(context, sandbox) ? habitsOf(sandbox).lifetime_ms : leftMs,
  };
}

export async function planRest(
  context: Context,
  sandbox: Sandbox,
  reason: "requested" | "stopped",
  { retention_ms, to_disk }: PauseRequest,
): Promise<Plan<Reading, SandboxInfo>> {
  requireSession(requireLive(context, sandbox));
  const { provider } = serviceOf(context, sandbox.service);
  const renewal = planRenewal(context, sandbox, { rest: await restOf(context, sandbox, reason, retention_ms) });
  return {
    ...renewal,
    isEnding: !isHeld(sandbox),
    async follow() {
      await renewal.follow();
      if (to_disk) await provider.saveToDisk(sandbox.id);
      await context.store.flush();
    },
    async revise() {
      return describe(context, (await findSandbox(context.store.db, sandbox.id)) ?? sandbox);
    },
  };
}

export async function planResume(
  context: Context,
  sandbox: Sandbox,
  changes: ResumeRequest,
  usualLifetimeMs?: number,
): Promise<Plan<Reading, SandboxInfo>> {
  requireSession(requireLive(context, sandbox));
  const key = await requireWithinKey(context, sandbox, changes);
  const nowMs = context.nowMs();
  const roomMs = sandbox.created_at_ms + (key.policy.max_lifetime_ms ?? Number.POSITIVE_INFINITY) - nowMs;
  const leftMs =
    usualLifetimeMs ?? sandbox.left_ms ?? (nowMs < sandbox.expires_at_ms ? undefined : habitsOf(sandbox).lifetime_ms);
  // With no time to run in, resuming would only end it.
  if (leftMs)
    requireLifetime(key, nowMs - sandbox.created_at_ms + (restartsItsClock(context, sandbox) ? leftMs : 1000));
  const lifetime_ms = changes.lifetime_ms ?? (leftMs && Math.min(leftMs, roomMs));
  const terms = { ...changes, lifetime_ms, wakes: true };
  const renewal = planRenewal(context, sandbox, terms);
  return {
    ...renewal,
    async run() {
      const { nodes } = serviceOf(context, sandbox.service).provider;
      if (changes.restore && (await nodes?.status(sandbox.id))?.condition.place) await nodes?.restore(sandbox.id);
      await loadIfPayable(context, sandbox, terms);
      return renewal.run();
    },
    async commit(tx: Db, reading: Reading) {
      const { data } = await renewal.commit(tx, reading);
      if (data.state === "running") return { data };
      // Undone as a whole, so that it keeps its time of retention.
      if (data.state_reason === "host_disk_full") {
        throw new CorralError("disk_full", "The host's own disk is nearly full. Resume it once there is room again.");
      }
      throw new CorralError("sandbox_paused", whyPaused(sandbox.id, data.state_reason));
    },
  };
}

async function resumeForCall(context: Context, sandbox: Sandbox): Promise<void> {
  const caller = await callerForTimers(context, sandbox.key_id);
  const { maxLifetimeMs } = serviceOf(context, sandbox.service).provider.capabilities;
  const leastMs = restartsItsClock(context, sandbox) ? 0 : LEAST_RESUMED_MS;
  const lifetimeMs = Math.min(Math.max(habitsOf(sandbox).lifetime_ms, leastMs), maxLifetimeMs);
  const plan = async () => ({ ...(await planResume(context, sandbox, {}, lifetimeMs)), detail: "automatic" });
  await perform(context, { caller, action: "resume", sandboxId: sandbox.id, terms: {}, plan });
}

const needsWaking = (context: Context, sandbox: Sandbox | undefined) =>
  sandbox !== undefined && (isAsleep(sandbox) || resumesOnCall(sandbox, context.nowMs()));

/** The caller has the sandbox's turn. */
export async function wake(context: Context, id: string): Promise<void> {
  const sandbox = await findSandbox(context.store.db, id);
  if (sandbox && resumesOnCall(sandbox, context.nowMs())) return resumeForCall(context, sandbox);
  if (!sandbox || !isAsleep(sandbox)) return;
  await loadIfPayable(context, sandbox, { wakes: true }).catch((error: unknown) => {
    // A node is on its way, as in a rollout, and clients try again after this code.
    if (sandbox.state_reason !== "moving" || !hasCode(error, "at_capacity")) throw error;
    throw new CorralError("sandbox_unavailable", error.message, { retryAfterS: error.retryAfterS });
  });
  await carryOutRenewal(context, sandbox, { wakes: true });
}

/** Runs `work` with the sandbox awake, and keeps it from falling asleep meanwhile. */
export async function whileAwake<Result>(
  context: Context,
  { id, service }: Sandbox,
  work: () => Promise<Result>,
): Promise<Result> {
  const { callsInside, turns, store } = context;
  using _inside = callsInside.add(id);
  const { nodes } = serviceOf(context, service).provider;
  let awake: Disposable | undefined;
  try {
    // Before the look at its turn: another server takes the turn first, and then looks whether it has a call.
    if (nodes) awake = await nodes.stayAwake(id);
    if ((await turns.isBusyAnywhere(id)) || needsWaking(context, await findSandbox(store.db, id))) {
      awake?.[Symbol.dispose]();
      awake = await turns.take(id, () => wake(context, id).then(() => nodes?.stayAwake(id)));
      const now = await findSandbox(store.db, id);
      if (now) requireRunning(context, now);
    }
    return await work();
  } finally {
    awake?.[Symbol.dispose]();
  }
}

export const isDrowsy = (context: Context, id: string, seen: { activeAtMs: number } | undefined, afterMs: number) =>
  seen !== undefined && context.callsInside.of(id) === 0 && context.nowMs() - seen.activeAtMs >= afterMs;

/** The caller has the sandbox's turn. Its lifetime goes on running. */
export async function sleepIfIdle(context: Context, sandbox: Sandbox): Promise<void> {
  const { id, service, state, auto_sleep_ms, expires_at_ms } = sandbox;
  if (state !== "running" || !auto_sleep_ms) return;
  if (!isDrowsy(context, id, await serviceOf(context, service).provider.condition(id), auto_sleep_ms)) return;
  await carryOutRenewal(context, sandbox, { rest: { reason: "idle", expiresAtMs: expires_at_ms, leftMs: null } });
}

/** What the two calls that replace a sandbox's insides share. It stays running, paused or stopped, as it was. */
export function planReplacement(
  context: Context,
  sandbox: Sandbox,
  replace: () => Promise<void>,
): Plan<Reading, SandboxInfo> {
  requireSession(requireLive(context, sandbox));
  const renewal = planRenewal(context, sandbox);
  return {
    ...renewal,
    async run() {
      await settleStorage(context, sandbox, await readMeter(context, sandbox));
      await replace();
      if (sandbox.state === "running") await serviceOf(context, sandbox.service).provider.load(sandbox.id);
      return readMeter(context, sandbox);
    },
  };
}
