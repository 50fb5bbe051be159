/** Keeps a session's lease, its hold and its state in step. Callers have the sandbox's turn. */
import { type Db, type Reading, renewSlice } from "../billing/index.ts";
import type { SandboxInfo, UpdateRequest } from "../contract/sandboxes.ts";
import { toMicros } from "../contract/units.ts";
import { moveSandbox, type Sandbox } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { describe, whyPaused } from "./lookup.ts";
import { FREE, type Plan } from "./path.ts";

export async function readMeter(context: Context, sandbox: Sandbox): Promise<Reading> {
  const { provider } = serviceOf(context, sandbox.service);
  const waived = (await provider.condition(sandbox.id))?.starved;
  return { nowMs: context.nowMs(), cpuUs: await provider.cpuUs(sandbox.id), waived };
}

/** Settles the slice, then holds the next or pauses. A new cap or lifetime is a renewal on new terms. */
export function planRenewal(context: Context, sandbox: Sandbox, changes: UpdateRequest = {}) {
  const { provider } = serviceOf(context, sandbox.service);
  let leaseUntilMs: number | undefined;
  return {
    service: sandbox.service,
    price: FREE,
    run: () => readMeter(context, sandbox),
    async commit(tx: Db, reading: Reading) {
      const expiresAtMs = changes.lifetime_ms ? reading.nowMs + changes.lifetime_ms : sandbox.expires_at_ms;
      const maxCostMicros = changes.max_cost_cents === undefined ? undefined : toMicros(changes.max_cost_cents);
      const { tab, refusal } = await renewSlice(tx, sandbox.id, reading, { expiresAtMs, maxCostMicros });
      leaseUntilMs = refusal ? undefined : tab.lease_until_ms;
      const state = refusal
        ? ({ state: "paused", reason: "budget" } as const)
        : ({ state: "running", reason: null } as const);
      return { data: await describe(context, await moveSandbox(tx, sandbox, { ...state, expiresAtMs }), tx) };
    },
    follow: () =>
      leaseUntilMs ? provider.lease(sandbox.id, leaseUntilMs) : provider.pause(sandbox.id, whyPaused(sandbox.id)),
  } satisfies Plan<Reading, SandboxInfo>;
}

/** A tick is in the ledger but not in the history, where the session's close shows the sum of them. */
export async function tickMeter(context: Context, sandbox: Sandbox): Promise<void> {
  const renewal = planRenewal(context, sandbox);
  const reading = await renewal.run();
  await context.store.transact((tx) => renewal.commit(tx, reading));
  await renewal.follow();
}
