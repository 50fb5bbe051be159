/** One replica and PostgreSQL under many running sessions. */
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { HOUR_MS } from "../../src/contract/units.ts";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { readIdentity } from "../../src/server/cluster/secrets.ts";
import { ConfigSchema } from "../../src/server/config-schema.ts";
import { queryOnce } from "../../test/support/postgres.ts";
import { fieldMib, processCpuUs } from "../footprint.ts";
import { median, type Report, timeMs } from "../report.ts";
import { until } from "../server.ts";
import { prepareCluster } from "./parts.ts";
import { simulateWorker } from "./simulated-worker.ts";

const SIZES = [1000, 10_000] as const;
const WORKERS = 12;
const ROUNDS = 300;
const RENEWALS = 1000;
const REST_MS = 15_000;
/** Ten times the sandboxes may cost this much more for each operation. */
const FLAT = 1.5;

/** Of the backends that are connected now. */
async function databaseCpuUs(url: string): Promise<Map<number, number>> {
  const rows: { pid: number }[] = await queryOnce(
    url,
    "select pid from pg_stat_activity where pid != pg_backend_pid()",
  );
  const usOf = (pid: number) => Number.parseInt(readFileSync(`/proc/${pid}/schedstat`, "utf8"), 10) / 1000;
  return new Map(rows.map(({ pid }) => [pid, usOf(pid)]));
}

export async function controlPlane(report: Report): Promise<void> {
  await using parts = await prepareCluster();
  const identity = readIdentity({ ...ConfigSchema.parse({ cluster: { secrets_dir: parts.workerSecrets } }), home: "" });
  const workers = await Promise.all(Array.from({ length: WORKERS }, (_, n) => simulateWorker(`node-${n}`, identity)));
  using _workers = { [Symbol.dispose]: () => workers.map(({ close }) => close()) };
  // So that no renewal comes but those that are measured.
  const settings = { CORRAL_PRICES_SLICE_MS: `${HOUR_MS}` };
  await using replica = await parts.startReplica(
    workers.map(({ address }) => address),
    settings,
  );
  const client = new Corral({ url: replica.url, apiKey: replica.ownerKey });
  const create = () => Sandbox.create({ client, lifetimeMs: 10 * HOUR_MS });

  /** In milliseconds. */
  async function costOf(work: () => Promise<unknown>) {
    const [replicaUs, databaseUs] = [processCpuUs(replica.pid), await databaseCpuUs(parts.url)];
    const tookMs = await timeMs(work);
    const backends = [...(await databaseCpuUs(parts.url))].map(([pid, us]) => us - (databaseUs.get(pid) ?? 0));
    const database = backends.reduce((sum, us) => sum + us, 0) / 1000;
    return { tookMs, replica: (processCpuUs(replica.pid) - replicaUs) / 1000, database };
  }

  async function operations(): Promise<Record<string, number>> {
    const samples: Record<string, number[]> = { create: [], exec: [], status: [], "list of 20": [], close: [] };
    const note = async (name: string, work: () => Promise<unknown>) => samples[name]?.push(await timeMs(work));
    for (let round = 0; round < ROUNDS; round++) {
      let sandbox!: Sandbox;
      await note("create", async () => (sandbox = await create()));
      await note("exec", () => sandbox.exec("echo 42"));
      await note("status", () => sandbox.info());
      await note("list of 20", () => Sandbox.list({ client, limit: 20 }));
      await note("close", () => sandbox.close());
    }
    return Object.fromEntries(Object.entries(samples).map(([name, samplesMs]) => [name, median(samplesMs)]));
  }

  async function renewals() {
    const some = `select sandbox_id from tabs where renew_at_ms is not null limit ${RENEWALS}`;
    await queryOnce(parts.url, `update tabs set renew_at_ms = 0 where sandbox_id in (${some})`);
    const isDue = async () => (await queryOnce(parts.url, "select from tabs where renew_at_ms = 0 limit 1")).length > 0;
    await until(() => sleep(200).then(async () => !(await isDue())));
  }

  const figures: Record<string, number>[] = [];
  let live = 0;
  for (const size of SIZES) {
    const fillMs = await timeMs(() => pLimit(16).map(Array.from({ length: size - live }), create));
    report.figure(`${size}: creates from 16 clients`, ((size - live) / fillMs) * 1000, "a second");
    live = size;
    await queryOnce(parts.url, "vacuum analyze");
    const rest = await costOf(() => sleep(REST_MS));
    report.figure(`${size}: at rest, the leader`, (100 * rest.replica) / rest.tookMs, "% of a core");
    report.figure(`${size}: at rest, PostgreSQL`, (100 * rest.database) / rest.tookMs, "% of a core");
    const [each, ticks] = [await operations(), await costOf(renewals)];
    each.renewal = ticks.tookMs / RENEWALS;
    for (const [name, ms] of Object.entries(each)) report.figure(`${size}: ${name}`, ms, "ms");
    report.figure(`${size}: a renewal's CPU, the leader`, ticks.replica / RENEWALS, "ms");
    report.figure(`${size}: a renewal's CPU, PostgreSQL`, ticks.database / RENEWALS, "ms");
    report.figure(`${size}: the leader's memory`, fieldMib(`/proc/${replica.pid}/status`, "VmRSS"), "MiB");
    figures.push(each);
  }
  const [few = {}, many = {}] = figures;
  for (const [name, ms] of Object.entries(few))
    report.atMost(`${name}: ${SIZES[1]} / ${SIZES[0]}`, (many[name] ?? 0) / ms, FLAT);
  // Closing them one by one would take minutes.
  await queryOnce(parts.url, "update sandboxes set state = 'ended', ended_at_ms = 0");
}
