/** A fork is a snapshot that is never stored, and as many creates from it, in one call that is all or nothing. */
import { readKey, readTab } from "../billing/index.ts";
import { newId } from "../contract/ids.ts";
import type { ForkRequest, Forks } from "../contract/state.ts";
import {
  annotationsOf,
  attachmentsOf,
  habitsOf,
  heritageOf,
  requireNoVolumes,
  type Sandbox,
} from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { planCreate } from "./create.ts";
import { headerRulesOf } from "./header-rules.ts";
import { requireLive, requireSession } from "./lookup.ts";
import { type Reading, readMeter } from "./meter.ts";
import type { Plan } from "./path.ts";
import type { Terms } from "./price.ts";

export interface Forking {
  childIds: string[];
  request: ForkRequest;
  terms: Terms;
  signal: AbortSignal;
}

export async function planFork(context: Context, parent: Sandbox, forking: Forking): Promise<Plan<Reading[], Forks>> {
  requireSession(requireLive(context, parent));
  const { childIds, terms, signal } = forking;
  const { count: _, files_only, ...own } = forking.request;
  if (!files_only) requireNoVolumes(attachmentsOf(parent));
  const { service } = parent;
  const { provider } = serviceOf(context, service);
  const key = await readKey(context.store.db, "id", parent.key_id);
  const snapshot = { id: newId("snap_"), withMemory: !files_only, isOnlyUse: childIds.length === 1 };
  const habits = { ...habitsOf(parent), auto_sleep_ms: parent.auto_sleep_ms, metadata: JSON.parse(parent.metadata) };
  const creation = {
    key,
    service,
    billing: "session",
    terms,
    params: { ...habits, annotations: annotationsOf(parent), header_rules: headerRulesOf(context, parent), ...own },
  } as const;
  const ancestry = { snapshot, heritage: heritageOf(parent), parentId: parent.id };
  // No child runs until all are paid for.
  const children = await Promise.all(
    childIds.map((id) => planCreate(context, { ...creation, id, ancestry, startsFrozen: true }, signal)),
  );
  const [{ price }] = children as [(typeof children)[number]];

  return {
    service,
    detail: childIds.join(" "),
    price: {
      ...price,
      quotedMicros: price.quotedMicros * children.length,
      terms: `Each child is a session of its own, and max_cost_cents caps each. ${price.terms}`,
    },
    async reserve(tx) {
      for (const child of children) await child.reserve?.(tx);
    },
    async run() {
      await context.unrecorded.add(snapshot.id);
      try {
        await provider.snapshot(parent.id, { ...snapshot, toKeep: false });
        // Every one must have finished before any is undone.
        const results = await Promise.allSettled(children.map((child) => child.run()));
        for (const result of results) if (result.status === "rejected") throw result.reason;
        return await Promise.all(childIds.map((id) => readMeter(context, { id, service })));
      } finally {
        context.unrecorded.delete(snapshot.id);
        provider
          .removeSnapshot(snapshot.id)
          .catch((err: unknown) => context.log.warn({ err }, "cannot remove a fork's copy"));
      }
    },
    async commit(tx, readings) {
      const sandboxes = [];
      for (const [index, child] of children.entries())
        sandboxes.push((await child.commit(tx, readings[index] as Reading)).data);
      return { data: { sandboxes } };
    },
    async follow() {
      for (const id of childIds) await provider.lease(id, (await readTab(context.store.db, id)).lease_until_ms);
    },
    async undo() {
      for (const child of children) await child.undo?.();
    },
  };
}
