import type { Db, Reading } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import type { SandboxInfo, UpdateRequest } from "../contract/sandboxes.ts";
import { requireAtMost, type Sandbox, setNetwork } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { describe, requireLive } from "./lookup.ts";
import { planRenewal, readMeter } from "./meter.ts";
import { FREE, type Plan } from "./path.ts";

export function planUpdate(context: Context, sandbox: Sandbox, changes: UpdateRequest): Plan<Reading, SandboxInfo> {
  requireLive(context, sandbox);
  const { network, max_cost_cents, lifetime_ms } = changes;
  const changesTerms = max_cost_cents !== undefined || lifetime_ms !== undefined;
  if (changesTerms && sandbox.billing !== "session") {
    throw new CorralError("unsupported", "A one-off sandbox has a fixed price and lifetime. Create a session instead.");
  }
  const { maxLifetimeMs } = serviceOf(context, sandbox.service).provider.capabilities;
  requireAtMost("lifetime_ms", lifetime_ms ?? 0, maxLifetimeMs);
  const renewal = changesTerms ? planRenewal(context, sandbox, changes) : undefined;
  return {
    service: sandbox.service,
    price: FREE,
    detail: JSON.stringify(changes),
    run: () => readMeter(context, sandbox),
    async commit(tx: Db, reading: Reading) {
      if (network) await setNetwork(tx, sandbox, network);
      const { data } = (await renewal?.commit(tx, reading)) ?? { data: await describe(context, sandbox, tx) };
      return { data: { ...data, network: network ?? data.network } };
    },
    async follow() {
      // The network first: a session that this call resumes must not run under its old one.
      if (network) await applyEgress(context, sandbox.id);
      await renewal?.follow();
      if (network) await context.store.flush();
    },
  };
}
