import { type Db, type Key, type Reading, readKey } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import type { SandboxInfo, UpdateRequest } from "../contract/sandboxes.ts";
import { requireAtMost, type Sandbox, setNetwork } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { describe, requireLive } from "./lookup.ts";
import { planRenewal, readMeter } from "./meter.ts";
import type { Plan } from "./path.ts";
import { requireLifetime, requireNetwork } from "./policy.ts";
import { FREE } from "./price.ts";

/** The sandbox's own key sets the bounds, whoever asks. */
function requireWithinKey(context: Context, key: Key, sandbox: Sandbox, changes: UpdateRequest): void {
  const { network, max_cost_cents = 0, lifetime_ms } = changes;
  if (network) requireNetwork(key, network);
  if (lifetime_ms) requireLifetime(key, context.nowMs() - sandbox.created_at_ms + lifetime_ms);
  const ceiling = key.policy.max_call_cents;
  if (ceiling === null || max_cost_cents <= ceiling) return;
  throw new CorralError(
    "key_ceiling",
    `This key's sessions may cost at most ${ceiling} cents. Only the owner can raise that.`,
  );
}

export async function planUpdate(
  context: Context,
  sandbox: Sandbox,
  changes: UpdateRequest,
): Promise<Plan<Reading, SandboxInfo>> {
  requireLive(context, sandbox);
  const { network, max_cost_cents, lifetime_ms } = changes;
  const changesTerms = max_cost_cents !== undefined || lifetime_ms !== undefined;
  if (changesTerms && sandbox.billing !== "session") {
    throw new CorralError("unsupported", "A one-off sandbox has a fixed price and lifetime. Create a session instead.");
  }
  const { maxLifetimeMs } = serviceOf(context, sandbox.service).provider.capabilities;
  requireAtMost("lifetime_ms", lifetime_ms ?? 0, maxLifetimeMs);
  requireWithinKey(context, await readKey(context.store.db, "id", sandbox.key_id), sandbox, changes);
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
