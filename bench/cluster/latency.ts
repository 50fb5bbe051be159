/** A replica, PostgreSQL and a worker as separate processes, beside the embedded server. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { Sandbox } from "../../src/sdk/node.ts";
import { startBucket } from "../../test/support/s3.ts";
import { compare, timed } from "../compare.ts";
import { createAnd, ECHO } from "../latency.ts";
import { median, type Report, timeMs } from "../report.ts";
import { CORRAL, inheritedVariables, startServer, until } from "../server.ts";
import { prepareCluster } from "./parts.ts";

async function startWorker(secretsDir: string) {
  const s3 = await startBucket();
  const home = mkdtempSync("/var/tmp/corral-bench-");
  const env = {
    ...{ ...inheritedVariables(), CORRAL_HOME: home, CORRAL_LOG_LEVEL: "warn", CORRAL_CLUSTER_DRAIN_MS: "0" },
    ...{ CORRAL_CLUSTER_SECRETS_DIR: secretsDir, CORRAL_CLUSTER_WORKER_PORT: "0", CORRAL_S3_KEEP_ASSETS: "false" },
    ...{ CORRAL_S3_URL: s3.url, CORRAL_S3_BUCKET: s3.bucket },
    ...{ CORRAL_S3_ACCESS_KEY: s3.accessKey, CORRAL_S3_SECRET: s3.secret },
  };
  const child = spawn(process.execPath, [CORRAL, "worker"], { env, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  let said = "";
  child.stderr.on("data", (text) => (said += text));
  const addressIn = () => /listening on (\S+)/.exec(said)?.[1];
  await until(() => addressIn() !== undefined || child.exitCode !== null);
  return {
    address: addressIn() ?? `nowhere, since ${said}`,
    async [Symbol.asyncDispose]() {
      child.kill();
      await exited;
      await s3.stop();
      rmSync(home, { recursive: true });
    },
  };
}

export async function cluster(report: Report): Promise<void> {
  await using parts = await prepareCluster();
  await using worker = await startWorker(parts.workerSecrets);
  await using replica = await parts.startReplica([worker.address]);
  await using embedded = await startServer();
  const [name, baseline] = ["create + echo, in a cluster", "create + echo, embedded"] as const;
  const trials = { [name]: createAnd(replica.client, ECHO), [baseline]: createAnd(embedded.client, ECHO) };
  // A replica's count of the pool is up to half a second old.
  const settle = () => embedded.settle().then(replica.settle);
  (await compare(report, trials, settle))(name, baseline, 2);

  await using sandbox = await Sandbox.create({ client: replica.client });
  const samples = { "pause to the bucket": [] as number[], "wake from the bucket + echo": [] as number[] };
  for (let round = 0; round < 9; round++) {
    await settle();
    samples["pause to the bucket"].push(await timeMs(() => sandbox.pause({ toDisk: true })));
    const wake = timed(() => sandbox.resume().then(async () => (await sandbox.exec(ECHO)).stdout));
    samples["wake from the bucket + echo"].push(await wake());
  }
  for (const [what, samplesMs] of Object.entries(samples)) report.figure(what, median(samplesMs), "ms");
}
