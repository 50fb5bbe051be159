import { closeTab } from "../billing/index.ts";
import type { SandboxInfo, StateReason } from "../contract/sandboxes.ts";
import { moveSandbox, recordCrashes, type Sandbox } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { describeIn, whyEnded } from "./lookup.ts";
import { type Reading, readMeter } from "./meter.ts";
import type { Plan } from "./path.ts";
import { FREE } from "./price.ts";

/** Ending needs no new hold and no ceiling, so it is never refused for money. Ending twice costs nothing more. */
export function planClose(context: Context, sandbox: Sandbox, reason: StateReason): Plan<Reading, SandboxInfo> {
  const { id, service, state, billing } = sandbox;
  const { provider, prices } = serviceOf(context, service);
  const hasEnded = state === "ended";
  const fee = { ...FREE, quotedMicros: prices.terminateMicros, terms: "The fee has been held since the create." };
  const settlement = { ...FREE, terms: "Free. The receipt shows what the whole session cost." };
  return {
    service,
    action: billing === "session" ? "close" : "sandbox-terminate",
    isEnding: !hasEnded,
    price: hasEnded ? FREE : billing === "session" ? settlement : fee,
    ...(reason !== "terminated" && { detail: reason }),
    run: () => readMeter(context, sandbox),
    async commit(tx, reading) {
      const { condition } = reading;
      if (hasEnded) return { data: await describeIn(tx, sandbox, condition) };
      const settledMicros = await closeTab(tx, id, reading);
      if (condition) await recordCrashes(tx, sandbox, condition, reading.nowMs);
      const ended = await moveSandbox(tx, sandbox, { state: "ended", reason, nowMs: reading.nowMs });
      return { data: await describeIn(tx, ended, condition), settledMicros };
    },
    follow: () => provider.destroy(id, whyEnded(id, reason)),
  };
}
