/** The timers. Each has a loop of its own, so that a slow webhook holds no meter up. */
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { msUntilBeat } from "../contract/beat.ts";
import { hasCode } from "../contract/errors.ts";
import { LOCAL } from "../contract/hosted.ts";
import { type Context, serviceOf } from "./context.ts";
import { collectConnections } from "./egress.ts";
import type { Gateway } from "./gateway.ts";
import { refreshLogins } from "./hosted/logins.ts";
import { SAMPLE_MS } from "./metrics.ts";
import { Moving } from "./moving.ts";
import { failDeadCalls } from "./reconciliation.ts";
import { retentionPeriodMs } from "./retention.ts";
import { putIdleToSleep } from "./timers.ts";
import { attendToAlerts } from "./webhook.ts";

const TICK_MS = 250;
const AUDIT_MS = 1000;
const SLEEP_CHECK_MS = 1000;
const CRASH_CHECK_MS = 1000;
const ALERT_MS = 2000;
const PAYMENT_CHECK_MS = 1000;
const NODES_MS = 1000;
const DEAD_CALLS_MS = 3000;
const LOGINS_MS = 5000;
const RECONCILE_MS = 60_000;

type Work = () => Promise<void>;

/** Resolves once `signal` has stopped them all. Of several servers only the leader acts, but for what is its own. */
export async function runTimers(context: Context, gateway: Gateway, signal: AbortSignal): Promise<void> {
  // One for each loop is no leak.
  setMaxListeners(0, signal);
  const { peers } = context.store;
  const { nodes } = serviceOf(context, LOCAL).provider;
  const report = (err: unknown) =>
    context.log[hasCode(err, "database_unavailable") ? "debug" : "error"]({ err }, "a timer failed");
  const every = async (periodMs: number, work: Work) => {
    while (await sleep(msUntilBeat(periodMs), true, { signal }).catch(() => false)) await work().catch(report);
  };
  const asLeader = (periodMs: number, work: Work) => every(periodMs, async () => void (peers.leads && (await work())));
  const moving = nodes && new Moving(context, nodes);
  await Promise.all([
    asLeader(TICK_MS, () => gateway.tick()),
    asLeader(RECONCILE_MS, () => gateway.reconcile(false)),
    asLeader(SLEEP_CHECK_MS, () => putIdleToSleep(context)),
    asLeader(CRASH_CHECK_MS, () => gateway.events.noticeCrashes()),
    asLeader(retentionPeriodMs(context), () => gateway.applyRetention()),
    asLeader(PAYMENT_CHECK_MS, () => gateway.payments.reconcile()),
    asLeader(ALERT_MS, () => attendToAlerts(context, signal)),
    every(
      AUDIT_MS,
      async () => void ((peers.leads || context.unsavedConnections.size > 0) && (await collectConnections(context))),
    ),
    every(SAMPLE_MS, () => gateway.metrics.sampleAll()),
    moving && asLeader(NODES_MS, () => moving.attend()),
    moving && every(LOGINS_MS, () => refreshLogins(context)),
    // A lone server has them too, where a full disk kept a failure from being recorded.
    every(DEAD_CALLS_MS, () => failDeadCalls(context)),
  ]);
}
