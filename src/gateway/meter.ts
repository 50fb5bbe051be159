/** Keeps a sandbox's lease, its hold and its state in step with its budget and its key. Callers have its turn. */
import { type Db, OverBudget, readKey, readTab, renewSlice, stateOf, type Reading as Use } from "../billing/index.ts";
import { type Condition, NO_USE } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import type { Status } from "../contract/nodes.ts";
import type { SandboxInfo, StateReason, UpdateRequest } from "../contract/sandboxes.ts";
import { toMicros } from "../contract/units.ts";
import { isHeld, moveSandbox, type Rest, type Sandbox } from "../sandboxes/index.ts";
import { type Context, momentFor, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { canPause } from "./hosted/abilities.ts";
import { infoOf, whyPaused } from "./lookup.ts";
import type { Plan } from "./path.ts";
import { FREE } from "./price.ts";
import { alertOnRefusal } from "./webhook.ts";

/** One that is only between two commands keeps its half slice of margin. */
const DORMANT_AFTER_MS = 10_000;

export type Reading = Use & { condition: Condition | undefined };

/** `fresh` is what its node has just said. */
export async function readMeter(
  context: Context,
  { id, service }: Pick<Sandbox, "id" | "service">,
  fresh?: Status,
): Promise<Reading> {
  const { provider } = serviceOf(context, service);
  const { condition, meter } = provider.nodes
    ? (fresh ?? (await provider.nodes.status(id)) ?? { meter: NO_USE })
    : { condition: await provider.condition(id), meter: await provider.meter(id) };
  const waived = condition?.starved || provider.hosting?.isStranded(id);
  const moment = momentFor(context, service);
  const rest = {
    isDormant: condition?.isDormant && moment.nowMs - condition.activeAtMs >= DORMANT_AFTER_MS,
    isShelved: condition?.place === "bucket",
  };
  return { ...moment, ...meter, ...rest, waived, condition };
}

/** A renewal alone could end its pause, and it must be fetched before its meter starts. */
export const mayLeaveBucket = (sandbox: Sandbox, { condition }: Reading): boolean =>
  condition?.place === "bucket" && sandbox.state === "paused" && !isHeld(sandbox);

/** Undoes a renewal. A caller's change is then refused, and a timer ends the sandbox. */
export class CannotPause extends CorralError {
  constructor(readonly reason: StateReason) {
    super(
      "over_max",
      "The rest of its lifetime could not be held, and its provider cannot pause it. Ask for less, or close it.",
    );
  }
}

export interface Renewal extends Pick<UpdateRequest, "max_cost_cents" | "lifetime_ms"> {
  /** Pauses it until a caller wakes it. */
  rest?: Rest;
  wakes?: boolean;
}

/** Tells the provider what the database says. */
export async function enforceState(context: Context, sandbox: Sandbox, leaseUntilMs: number): Promise<void> {
  const { id, state, state_reason } = sandbox;
  const { provider } = serviceOf(context, sandbox.service);
  const isStopped = state_reason === "stopped";
  if (state === "paused") await provider.pause(id, whyPaused(id, state_reason), isStopped);
  else await provider.lease(id, leaseUntilMs);
  if (isStopped) await provider.stop(id);
}

/** Settles the slice, then holds the next or pauses. A new cap or lifetime is a renewal on new terms. */
export function planRenewal(context: Context, sandbox: Sandbox, changes: Renewal = {}) {
  const { id, service, key_id } = sandbox;
  const { rest, wakes, lifetime_ms } = changes;
  const resting = rest?.reason ?? (isHeld(sandbox) && !wakes ? sandbox.state_reason : null);
  const leftMs = rest ? rest.leftMs : wakes ? null : sandbox.left_ms;
  let follow = async () => {};
  async function renew(tx: Db, reading: Reading) {
    const held = resting ?? (reading.condition?.place === "cut_off" ? "node_lost" : null);
    const expiresAtMs = rest?.expiresAtMs ?? (lifetime_ms ? reading.nowMs + lifetime_ms : sandbox.expires_at_ms);
    const maxCostMicros = changes.max_cost_cents === undefined ? undefined : toMicros(changes.max_cost_cents);
    const keyState = stateOf(await readKey(tx, "id", key_id), reading.nowMs);
    const { tab, refusal } =
      sandbox.billing === "session"
        ? await renewSlice(tx, id, reading, { expiresAtMs, maxCostMicros, mayRun: keyState === "active" && !held })
        : { tab: await readTab(tx, id), refusal: undefined };
    const reason: StateReason | null =
      held ?? (keyState === "active" ? (refusal ? "budget" : null) : `key_${keyState}`);
    if (reason && !held && !canPause(context, sandbox)) throw new CannotPause(reason);
    const moved = await moveSandbox(tx, sandbox, {
      state: reason ? "paused" : "running",
      reason,
      expiresAtMs,
      leftMs,
      nowMs: reading.nowMs,
    });
    follow = async () => {
      const { hosting, nodes } = serviceOf(context, service).provider;
      const hasWoken = sandbox.state === "paused" && moved.state === "running";
      // It may be on another node, on one that has missed a change, or on the disk since before this server.
      if (hasWoken && (nodes || (!hosting && reading.condition?.memory !== "resident"))) await applyEgress(context, id);
      await enforceState(context, moved, tab.lease_until_ms);
      // A hosted provider takes no change of network while it rests, and its key may have been narrowed since.
      if (hasWoken && hosting) await applyEgress(context, id);
      if (refusal instanceof OverBudget) await alertOnRefusal(context, key_id, refusal.budget);
    };
    return { moved, tab };
  }
  const plan = {
    service,
    price: FREE,
    run: () => readMeter(context, sandbox),
    async commit(tx: Db, reading: Reading) {
      const { moved, tab } = await renew(tx, reading);
      return { data: infoOf(moved, tab, reading.condition) };
    },
    follow: () => follow(),
  } satisfies Plan<Reading, SandboxInfo>;
  return { ...plan, renew };
}

/** Before a change of its size, which would otherwise count for all the time since its last, hourly, tick. */
export async function settleStorage(context: Context, sandbox: Sandbox, reading: Reading): Promise<void> {
  if (!reading.isShelved || !isHeld(sandbox)) return;
  await context.store.transact((tx) => planRenewal(context, sandbox).renew(tx, reading));
}

class Rehearsed extends Error {}

/**
 * Loading lets a guest run for a moment and uses up its saved memory, so the renewal is first tried and rolled back.
 * It comes before the real renewal so that the meter starts only once the sandbox can run.
 */
export async function loadIfPayable(context: Context, sandbox: Sandbox, changes: Renewal): Promise<void> {
  const renewal = planRenewal(context, sandbox, changes);
  const reading = await renewal.run();
  await settleStorage(context, sandbox, reading);
  let wouldRun = false;
  try {
    await context.store.transact(async (tx) => {
      wouldRun = (await renewal.renew(tx, reading)).moved.state === "running";
      throw new Rehearsed();
    });
  } catch (error) {
    if (!(error instanceof Rehearsed)) throw error;
  }
  if (!wouldRun) return;
  const { provider } = serviceOf(context, sandbox.service);
  if (!provider.hosting && !provider.nodes && reading.condition?.memory !== "resident" && sandbox.state === "paused") {
    // A new server tells one that rests on the disk nothing until now.
    await provider.pause(sandbox.id, whyPaused(sandbox.id, sandbox.state_reason));
    await applyEgress(context, sandbox.id);
  }
  await provider.load(sandbox.id);
}

/** It is in the ledger but not in the history, where the session's close shows the sum. */
export async function carryOutRenewal(
  context: Context,
  sandbox: Sandbox,
  changes: Renewal = {},
  taken?: Reading,
): Promise<void> {
  const renewal = planRenewal(context, sandbox, changes);
  const reading = taken ?? (await renewal.run());
  await context.store.transact((tx) => renewal.renew(tx, reading));
  await renewal.follow();
}
