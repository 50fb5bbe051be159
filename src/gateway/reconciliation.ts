/** Brings the machines in line with the database. */

import { forgetOldReceipts, unfinishedCalls } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { LOCAL } from "../contract/hosted.ts";
import { MINUTE_MS } from "../contract/units.ts";
import { liveSandboxIds, restingSandboxIds, stragglers } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { whyEnded } from "./lookup.ts";
import { failCall } from "./path.ts";
import { sweepSnapshots } from "./snapshots.ts";
import { attend, beginVisits, endSandbox } from "./timers.ts";
import { sweepVolumes } from "./volumes.ts";

/** Besides those that are known to need it, each round checks this many, taking all in turn. */
const VISITS_PER_ROUND = 100;
/** A server whose connection was only reset is back sooner, and its calls go on. */
const ABSENCE_MS = 5000;

/** Those that this server is no longer carrying out, and those of servers that have gone. */
export async function failDeadCalls(context: Context): Promise<void> {
  const [{ db, peers }, { absences }] = [context.store, context];
  const interrupted = new CorralError("internal", "The server stopped during the call, and charged nothing for it.");
  const calls = await unfinishedCalls(db);
  const others = new Set(calls.map(({ server_id }) => server_id ?? "").filter((id) => id !== peers.id));
  for (const id of new Set([...others, ...absences.keys()])) {
    if (!others.has(id) || !peers.isSettled || (await peers.isAlive(id))) absences.delete(id);
    else if (!absences.has(id)) absences.set(id, context.nowMs());
  }
  for (const call of calls) {
    const serverId = call.server_id ?? "";
    const absentMs = context.nowMs() - (absences.get(serverId) ?? Number.POSITIVE_INFINITY);
    const isDead = serverId === peers.id ? !context.runningCalls.has(call.id) : absentMs >= ABSENCE_MS;
    if (isDead) await failCall(context, call, interrupted);
  }
}

function shareOf(ids: string[], nowMs: number): string[] {
  const start = (Math.floor(nowMs / MINUTE_MS) % Math.ceil(ids.length / VISITS_PER_ROUND)) * VISITS_PER_ROUND;
  return ids.toSorted().slice(start, start + VISITS_PER_ROUND);
}

/** A new server must take over all that are in memory, or are to run. What rests on the disk can wait for its caller. */
async function toTakeOver(context: Context, ids: string[]): Promise<string[]> {
  const { provider } = serviceOf(context, LOCAL);
  const resting = new Set(await restingSandboxIds(context.store.db));
  const wanted: string[] = [];
  for (const id of ids) {
    if (!resting.has(id) || ((await provider.condition(id))?.memory ?? "resident") === "resident") wanted.push(id);
  }
  return wanted;
}

/** Finishes whatever a dead server or a failed write left halfway. Safe at any time. */
export async function reconcile(context: Context, isFirst: boolean): Promise<void> {
  const { db } = context.store;
  await failDeadCalls(context);
  await forgetOldReceipts(db, context.nowMs());

  // A record comes before its sandbox, so listing in this order never mistakes a new sandbox for an orphan.
  const held = await Promise.all(
    [...context.services.values()].map(async ({ provider }) => ({ provider, ids: await provider.ids() })),
  );
  const live = new Set(await liveSandboxIds(db));
  for (const { provider, ids } of held) {
    const destroy = (id: string) => provider.destroy(id, whyEnded(id, null));
    const orphans = ids.filter((id) => !live.has(id));
    if (provider.hosting) await Promise.all(orphans.map(destroy));
    else for (const id of orphans) await destroy(id);
  }
  const isHere = new Set(held.flatMap(({ provider, ids }) => (provider.hosting ? [] : ids)));
  const due = [
    ...[...live].filter((id) => !isHere.has(id)),
    ...(await stragglers(db)).flatMap(({ id, state }) => (state === "creating" ? id : [])),
    ...(isFirst ? await toTakeOver(context, [...live]) : []),
    ...shareOf([...live], context.nowMs()),
  ];
  await beginVisits(context, [...new Set(due)], async (sandbox) => {
    const exists = await serviceOf(context, sandbox.service).provider.condition(sandbox.id);
    if (exists?.place !== "cut_off") await applyEgress(context, sandbox.id);
    return exists || sandbox.state === "creating" ? attend(context, sandbox) : endSandbox(context, sandbox, "lost");
  });
  // Last, since in a cluster these need the bucket.
  await sweepSnapshots(context);
  await sweepVolumes(context);
  await context.builds.reconcile();
}
