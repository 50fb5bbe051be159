/** `npm ci` and a build of Corral itself, from a filled cache, so that no registry's mood is measured. */
import { execFile } from "node:child_process";
import { chownSync, createReadStream, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { Sandbox } from "../src/sdk/node.ts";
import { packageRoot } from "../src/server/package-root.ts";
import type { Assets } from "../src/server/setup/index.ts";
import { Equipped } from "./equipped.ts";
import { median, type Report } from "./report.ts";
import { startServer } from "./server.ts";
import { hostShell } from "./tiers.ts";

const run = promisify(execFile);
const ROUNDS = 3;

/** Prints the milliseconds that it took, by the guest's clock. */
const jobOn = (tar: string, registry: string) => `set -e; tar xf ${tar}; cd project; from=$(date +%s%3N)
  npm ci --offline --ignore-scripts --no-audit --cache ../cache --registry ${registry} >/dev/null
  node scripts/build.mjs; test -s dist/cli.js; echo $(($(date +%s%3N) - from))`;

async function pack(dir: string): Promise<string> {
  const script = `mkdir project; git -C "$0" archive HEAD | tar x -C project
    (cd project; npm ci --ignore-scripts --no-audit --cache ../cache; rm -r node_modules); tar cf all.tar project cache`;
  await run("sh", ["-ec", script, packageRoot], { cwd: dir });
  return join(dir, "all.tar");
}

export async function project(report: Report, assets: Assets): Promise<void> {
  const dir = mkdtempSync("/var/tmp/corral-bench-");
  using _dir = { [Symbol.dispose]: () => rmSync(dir, { recursive: true }) };
  const tar = await pack(dir);
  // The cache is keyed by it. No contender has a way to reach it.
  const registry = new URL((await run("npm", ["config", "get", "registry"])).stdout.trim()).href;
  await using server = await startServer();
  await using bare = await Equipped.prepare(assets);
  const contenders = {
    async sandbox() {
      await using sandbox = await Sandbox.create({ client: server.client });
      await sandbox.files.write("all.tar", createReadStream(tar));
      await server.settle();
      return (await sandbox.exec(jobOn("all.tar", registry), { timeoutMs: 600_000 })).stdout;
    },
    "equipped runsc": () => bare.firstLine(["bash", "-c", jobOn("-", registry)], createReadStream(tar)),
    async host() {
      const home = join(dir, "home");
      rmSync(home, { recursive: true, force: true });
      mkdirSync(home);
      chownSync(home, 1000, 1000);
      await run("cp", [tar, home]);
      return hostShell(assets.images.base, home)(jobOn("all.tar", registry));
    },
  };
  const samples = new Map(Object.keys(contenders).map((name) => [name, [] as number[]]));
  for (let round = 0; round < ROUNDS; round++) {
    for (const [name, job] of Object.entries(contenders)) {
      await bare.settle();
      const tookMs = Number(await job());
      if (!(tookMs > 0)) throw new Error(`The job failed in the ${name}`);
      samples.get(name)?.push(tookMs);
    }
  }
  const secondsOf = (name: string) => median(samples.get(name) ?? []) / 1000;
  for (const name of samples.keys()) report.figure(`npm ci and a build: ${name}`, secondsOf(name), "s");
  report.atMost("sandbox / equipped runsc", secondsOf("sandbox") / secondsOf("equipped runsc"), 1.15);
  report.figure("sandbox / host", secondsOf("sandbox") / secondsOf("host"), "times");
}
