import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CREDENTIALS_FILE, type CredentialsFile, SERVER_FILE, type ServerFile } from "../src/contract/local.ts";
import { Corral } from "../src/sdk/node.ts";
import { ConfigSchema } from "../src/server/config-schema.ts";
import { packageRoot } from "../src/server/package-root.ts";

export const CORRAL = join(packageRoot, "bin/corral");

export const inheritedVariables = () =>
  Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^CORRAL_(?!ASSETS_DIR|RUNSC_PATH)/.test(name)));

export interface BenchServer extends AsyncDisposable {
  client: Corral;
  url: string;
  apiKey: string;
  ownerKey: string;
  home: string;
  pid: number;
  /** Resolves when the pool is full and the machine has gone quiet. */
  settle(): Promise<void>;
  /** Leaves its home and its sandboxes for another. */
  halt(): Promise<void>;
}

export async function until(check: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadlineMs = Date.now() + 120_000; !(await check()); await sleep(20)) {
    if (Date.now() > deadlineMs) throw new Error(`Waited two minutes for ${check}`);
  }
}

const newHome = () => mkdtempSync("/var/tmp/corral-bench-");

/** A server with the default settings in a new home, on a real disk, reached with the `default` key. */
export async function startServer(settings: Record<string, string> = {}, home = newHome()): Promise<BenchServer> {
  const child = spawn(process.execPath, [CORRAL, "serve", "--port", "0"], {
    env: { ...inheritedVariables(), CORRAL_HOME: home, CORRAL_LOG_LEVEL: "warn", ...settings },
    stdio: ["ignore", "ignore", "inherit"],
  });
  const exited = once(child, "exit");
  await until(() => existsSync(join(home, SERVER_FILE)) || child.exitCode !== null);
  const { url, pid }: ServerFile = JSON.parse(readFileSync(join(home, SERVER_FILE), "utf8"));
  const keys: CredentialsFile = JSON.parse(
    readFileSync(join(settings.CORRAL_CLUSTER_SECRETS_DIR ?? home, CREDENTIALS_FILE), "utf8"),
  );
  const client = new Corral({ url, apiKey: keys.default });
  const poolSize = ConfigSchema.parse({}).pool.size;
  return {
    client,
    url,
    apiKey: keys.default,
    ownerKey: keys.owner,
    home,
    pid,
    async settle() {
      await until(async () => (await client.health()).poolReady === poolSize);
      await sleep(150);
    },
    async halt() {
      child.kill();
      await exited;
    },
    async [Symbol.asyncDispose]() {
      if (child.killed) return;
      const headers = { authorization: `Bearer ${keys.owner}` };
      await fetch(`${url}/api/v1/shutdown`, { method: "POST", headers, body: JSON.stringify({ all: true }) });
      await exited;
      rmSync(home, { recursive: true });
    },
  };
}
