import { type Db, type Key, readKey } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import type { SandboxInfo, UpdateExtras, UpdateRequest } from "../contract/sandboxes.ts";
import {
  changedPreviews,
  previewsOf,
  requireAtMost,
  type Sandbox,
  setAutoSleep,
  setExtras,
  setNetwork,
  setPreviews,
} from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { requireRuleSecrets, saveHeaderRules } from "./header-rules.ts";
import { requireChangeable, requireNetworkTaken } from "./hosted/abilities.ts";
import { describeIn, requireLive, requireSession } from "./lookup.ts";
import { loadIfPayable, mayLeaveBucket, planRenewal, type Reading, readMeter } from "./meter.ts";
import type { Plan } from "./path.ts";
import { requireLifetime, requireNetwork, requirePublicPorts } from "./policy.ts";
import { FREE } from "./price.ts";

/** The sandbox's own key sets the bounds, whoever asks. */
export async function requireWithinKey(
  context: Context,
  sandbox: Sandbox,
  changes: UpdateRequest & UpdateExtras,
): Promise<Key> {
  const { network, max_cost_cents = 0, lifetime_ms } = changes;
  requireAtMost(
    "lifetime_ms",
    lifetime_ms ?? 0,
    serviceOf(context, sandbox.service).provider.capabilities.maxLifetimeMs,
  );
  const key = await readKey(context.store.db, "id", sandbox.key_id);
  if (network) requireNetwork(key, network);
  requireChangeable(context, sandbox, key, changes);
  requirePublicPorts(key, changes);
  if (lifetime_ms) requireLifetime(key, context.nowMs() - sandbox.created_at_ms + lifetime_ms);
  const ceiling = key.policy.max_call_cents;
  if (ceiling === null || max_cost_cents <= ceiling) return key;
  throw new CorralError(
    "key_ceiling",
    `This key's sessions may cost at most ${ceiling} cents. Only the owner can raise that.`,
  );
}

export async function planUpdate(
  context: Context,
  sandbox: Sandbox,
  { annotations, header_rules, ...changes }: UpdateRequest & UpdateExtras,
): Promise<Plan<Reading, SandboxInfo>> {
  requireLive(context, sandbox);
  const { retention_ms } = changes;
  requireAtMost(
    "retention_ms",
    retention_ms ?? 0,
    serviceOf(context, sandbox.service).provider.capabilities.maxRetentionMs,
  );
  const { network, max_cost_cents, lifetime_ms, auto_sleep_ms } = changes;
  const changesTerms = max_cost_cents !== undefined || lifetime_ms !== undefined;
  if (changesTerms || auto_sleep_ms) requireSession(sandbox);
  if (lifetime_ms && sandbox.left_ms !== null) {
    throw new CorralError(
      "sandbox_paused",
      "A paused or stopped sandbox's lifetime stands still. Give one when you resume it.",
    );
  }
  await requireWithinKey(context, sandbox, { ...changes, header_rules });
  await requireRuleSecrets(context, sandbox.key_id, header_rules);
  const wakes = auto_sleep_ms === 0 && sandbox.state_reason === "idle";
  const terms = { ...changes, wakes };
  const renewal = changesTerms || wakes ? planRenewal(context, sandbox, terms) : undefined;
  const previews = changedPreviews(previewsOf(sandbox), changes);
  return {
    service: sandbox.service,
    price: FREE,
    detail: JSON.stringify(changes),
    async run() {
      const reading = await readMeter(context, sandbox);
      if (!wakes && !(renewal && mayLeaveBucket(sandbox, reading))) return reading;
      await loadIfPayable(context, sandbox, terms);
      return readMeter(context, sandbox);
    },
    async commit(tx: Db, reading: Reading) {
      if (network) await setNetwork(tx, sandbox, network);
      if (header_rules) await saveHeaderRules(context, tx, sandbox, header_rules);
      if (annotations || retention_ms) await setExtras(tx, sandbox, { annotations, retention_ms });
      if (auto_sleep_ms !== undefined) await setAutoSleep(tx, sandbox, auto_sleep_ms);
      await setPreviews(tx, sandbox, previews);
      const { data } = (await renewal?.commit(tx, reading)) ?? {
        data: await describeIn(tx, sandbox, reading.condition),
      };
      return {
        data: {
          ...data,
          ...previews,
          network: network ?? data.network,
          auto_sleep_ms: auto_sleep_ms ?? data.auto_sleep_ms,
        },
      };
    },
    async follow() {
      // The network first: a session that this call resumes must not run under its old one.
      if (network || header_rules) await applyEgress(context, sandbox.id);
      await renewal?.follow();
      if (network || header_rules || changes.public_ports) await context.store.flush();
      if (network) await requireNetworkTaken(context, sandbox);
    },
  };
}
