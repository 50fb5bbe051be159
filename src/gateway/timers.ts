/** What happens without a caller: lifetimes end, meters tick, and idle sandboxes fall asleep. */
import { setTimeout as sleep } from "node:timers/promises";
import { changeTab, readKey, readTab, stateOf, tabsDue } from "../billing/index.ts";
import type { StateReason } from "../contract/sandboxes.ts";
import {
  findSandbox,
  habitsOf,
  isHeld,
  liveSandboxIds,
  pausesOnTimeout,
  type Sandbox,
  sandboxIdsOfDeadKeys,
  sleepers,
} from "../sandboxes/index.ts";
import { planClose } from "./close.ts";
import { type Context, serviceOf } from "./context.ts";
import { abandonCreate } from "./create.ts";
import { callerForTimers, glanceAt } from "./lookup.ts";
import {
  CannotPause,
  carryOutRenewal,
  enforceState,
  loadIfPayable,
  mayLeaveBucket,
  type Reading,
  type Renewal,
  readMeter,
} from "./meter.ts";
import { perform } from "./path.ts";
import { isDrowsy, restOf, sleepIfIdle } from "./pausing.ts";
import { attendToSnapshots } from "./snapshots.ts";
import { attendToTemplates } from "./templates/keeping.ts";
import { attendToVolumes } from "./volumes.ts";

const CUT_OFF_RETRY_MS = 2000;
const NODE_VISITS_AT_ONCE = 32;
/** One that takes longer gives its place up, so that a slow node holds up no other's leases. */
const SLOW_VISIT_MS = 500;

/** The caller has the sandbox's turn. */
export async function endSandbox(context: Context, sandbox: Sandbox, reason: StateReason): Promise<void> {
  const plan = async () => planClose(context, sandbox, reason);
  const caller = await callerForTimers(context, sandbox.key_id);
  await perform(context, { caller, action: "close", sandboxId: sandbox.id, terms: {}, plan });
}

export async function tickMeter(context: Context, sandbox: Sandbox): Promise<void> {
  const { id, state, expires_at_ms: expiresAtMs } = sandbox;
  if (state === "creating" || context.nowMs() >= expiresAtMs) return;
  let reading: Reading | undefined = await readMeter(context, sandbox);
  if (serviceOf(context, sandbox.service).provider.nodes && !reading.condition)
    return endSandbox(context, sandbox, "lost");
  if (reading.condition?.place === "cut_off" && state === "running") {
    // It may run for as long as its lease does, and its node may be back before then.
    const tab = await readTab(context.store.db, id);
    const renew_at_ms = Math.min(reading.nowMs + CUT_OFF_RETRY_MS, tab.lease_until_ms);
    if (reading.nowMs < renew_at_ms) {
      if (tab.tariff) await context.store.transact((tx) => changeTab(tx, tab, { renew_at_ms }));
      return;
    }
  }
  const changes: Renewal = {};
  if (mayLeaveBucket(sandbox, reading)) {
    reading = undefined;
    // It can pay, and waits for a node to take it.
    const wait = () => void Object.assign(changes, { rest: { reason: "moving", expiresAtMs, leftMs: null } });
    await loadIfPayable(context, sandbox, {}).catch(wait);
  }
  await carryOutRenewal(context, sandbox, changes, reading).catch((error: unknown) =>
    error instanceof CannotPause ? endSandbox(context, sandbox, error.reason) : Promise.reject(error),
  );
}

type Visit = (sandbox: Sandbox) => Promise<void>;

/**
 * Visits each that is still live when its turn comes. One that fails does not stop the rest. Another machine may be slow,
 * so visits to its sandboxes are only begun, and keep their turns. Unless it `waits`, those in the middle of a change
 * are left for the next round, so that a slow create holds nothing else up.
 */
export async function beginVisits(context: Context, ids: string[], visit: Visit, waits = false) {
  const { turns, store, log } = context;
  const visits: Promise<void>[] = [];
  const onNodes = new Set<Promise<void>>();
  for (const id of ids) {
    if (onNodes.size >= NODE_VISITS_AT_ONCE) await Promise.race(onNodes);
    await new Promise<void>((moveOn) => {
      async function inTurn(): Promise<void> {
        const sandbox = await findSandbox(store.db, id);
        if (!sandbox || sandbox.state === "ended") return;
        const { hosting, nodes } = serviceOf(context, sandbox.service).provider;
        if (nodes) {
          const place = Promise.race([visiting, sleep(SLOW_VISIT_MS, undefined, { ref: false })]);
          onNodes.add(place);
          void place.then(() => onNodes.delete(place));
        }
        if (hosting || nodes) moveOn();
        await visit(sandbox);
      }
      const visiting: Promise<void> = (waits ? turns.take(id, inTurn) : turns.takeIfFree(id, inTurn))
        .catch((err: unknown) => log.error({ err, sandbox: id }, "cannot attend to a sandbox"))
        .finally(moveOn);
      visits.push(visiting);
    });
    // The database never yields by itself, and requests are waiting.
    await new Promise(setImmediate);
  }
  return visits;
}

export async function forEachLive(context: Context, ids: string[], visit: Visit): Promise<void> {
  await Promise.all(await beginVisits(context, ids, visit, true));
}

export async function attend(context: Context, sandbox: Sandbox): Promise<void> {
  const { id, state } = sandbox;
  // Its create no longer has the turn, so it has died.
  if (state === "creating")
    return context.store.peers.isSettled ? abandonCreate(context, id, sandbox.service) : undefined;
  if (context.nowMs() >= sandbox.expires_at_ms) {
    if (!pausesOnTimeout(sandbox)) return endSandbox(context, sandbox, "expired");
    const reason = habitsOf(sandbox).stops_on_timeout ? "stopped" : "timeout";
    return carryOutRenewal(context, sandbox, { rest: await restOf(context, sandbox, reason) });
  }
  const { provider } = serviceOf(context, sandbox.service);
  if (provider.hosting && !(await provider.condition(id))) return endSandbox(context, sandbox, "lost");
  const tab = await readTab(context.store.db, id);
  if (tab.renew_at_ms !== null && tab.renew_at_ms <= context.nowMs()) return tickMeter(context, sandbox);
  const keyIsActive = stateOf(await readKey(context.store.db, "id", sandbox.key_id), context.nowMs()) === "active";
  const isOutOfStep = !isHeld(sandbox) && keyIsActive === Boolean(sandbox.state_reason?.startsWith("key_"));
  return isOutOfStep ? tickMeter(context, sandbox) : enforceState(context, sandbox, tab.lease_until_ms);
}

export async function putIdleToSleep(context: Context): Promise<void> {
  const drowsy: string[] = [];
  for (const sandbox of await sleepers(context.store.db)) {
    if (isDrowsy(context, sandbox.id, await glanceAt(context, sandbox), sandbox.auto_sleep_ms)) drowsy.push(sandbox.id);
  }
  await Promise.all(await beginVisits(context, drowsy, (sandbox) => sleepIfIdle(context, sandbox)));
}

export async function attendToDue(context: Context): Promise<void> {
  const { db } = context.store;
  const lists = await Promise.all(
    [liveSandboxIds, tabsDue, sandboxIdsOfDeadKeys].map((list) => list(db, context.nowMs())),
  );
  const due = new Set(lists.flat());
  await beginVisits(context, [...due], (sandbox) => attend(context, sandbox));
  await attendToSnapshots(context, [...due]);
  await attendToVolumes(context, [...due]);
  await attendToTemplates(context, [...due]);
}
