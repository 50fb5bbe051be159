/** What a server does before it stops. */
import { setTimeout as sleep } from "node:timers/promises";
import { CorralError } from "../contract/errors.ts";
import { liveSandboxIds } from "../sandboxes/index.ts";
import type { Context } from "./context.ts";
import { endSandbox, forEachLive } from "./timers.ts";

/** A build that is stopped has sessions to close. */
const LEAST_BUILD_GRACE_MS = 3000;
const POLL_MS = 10;

export async function hasSandboxes({ services, builds, runningCalls, store }: Context): Promise<boolean> {
  // An end that a provider has not confirmed must go on being tried.
  const isOwed = [...services.values()].some(({ provider }) => provider.hosting?.isEnding);
  return isOwed || builds.isBusy || runningCalls.size > 0 || (await liveSandboxIds(store.db)).length > 0;
}

export async function closeAll(context: Context): Promise<void> {
  const { db } = context.store;
  await context.builds.stop();
  await forEachLive(context, await liveSandboxIds(db), (live) => endSandbox(context, live, "terminated"));
  if ((await liveSandboxIds(db)).length === 0) return;
  const message = "Some sandboxes could not be ended. The server's log has the cause; check its disk.";
  throw new CorralError("internal", message);
}

export async function stopBuilds({ builds }: Context, graceMs: number): Promise<void> {
  await Promise.race([builds.stop(), sleep(Math.max(graceMs, LEAST_BUILD_GRACE_MS), null, { ref: false })]);
}

export async function awaitCalls(
  { runningCalls }: Context,
  untilMs: number,
  isAnswering: () => boolean,
): Promise<void> {
  while ((runningCalls.size > 0 || isAnswering()) && Date.now() < untilMs) await sleep(POLL_MS);
}
