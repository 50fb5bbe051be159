/** A cluster's secrets, database and replica, for as long as a suite needs them. */
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { migrateStore } from "../../src/store/postgres.ts";
import { startPostgres } from "../../test/support/postgres.ts";
import { CORRAL, startServer } from "../server.ts";

export async function prepareCluster() {
  const dir = mkdtempSync(join(tmpdir(), "corral-bench-"));
  await promisify(execFile)(process.execPath, [CORRAL, "cluster", "secrets", "--dir", dir]);
  const postgres = await startPostgres({ isDurable: true });
  const url = await postgres.newDatabase();
  await migrateStore(url);
  return {
    url,
    workerSecrets: join(dir, "worker"),
    startReplica: (workers: string[], settings: Record<string, string> = {}) =>
      startServer({
        ...{ CORRAL_DATABASE_URL: url, CORRAL_CLUSTER_WORKERS: workers.join() },
        ...{ CORRAL_CLUSTER_SECRETS_DIR: join(dir, "api"), ...settings },
      }),
    async [Symbol.asyncDispose]() {
      await postgres.stop();
      rmSync(dir, { recursive: true });
    },
  };
}
