/** Each isolation that this machine offers, beside the host running the same programs. */
import { execFile } from "node:child_process";
import { chownSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { CREDENTIALS_FILE, type CredentialsFile } from "../src/contract/local.ts";
import { MIB } from "../src/contract/units.ts";
import { Corral, type Isolation, Sandbox } from "../src/sdk/node.ts";
import type { Assets } from "../src/server/setup/index.ts";
import { readRecord } from "../src/worker/box-record.ts";
import { Cgroup } from "../src/worker/cgroup.ts";
import { median, type Report, summarise, timeMs } from "./report.ts";
import { type BenchServer, startServer, until } from "./server.ts";

const MAX_ROUNDS = 15;
const CONTAINER_TARGET = 1.15;
const PREPARE = "tar -cf sources.tar --exclude=node --exclude=nodejs -C /usr include";
const JOBS = {
  files: "mkdir w; cd w; tar -xf ../sources.tar; git init -q; git add .; grep -rq nowhere-at-all . || cd ..; rm -rf w",
  CPU: "python3 -c 'assert sum(n * n % 7 for n in range(7_000_000)) == 14_000_000'",
};

/** Gives a script's output. */
type Shell = (script: string) => Promise<string>;

/** The contenders take turns. One that has used up `budgetMs` sits out the rest, as an emulated VM soon does. */
async function sample(trials: Record<string, () => Promise<number>>, budgetMs: number) {
  const contenders = Object.entries(trials).map(([name, trial]) => ({
    name,
    trial,
    spentMs: 0,
    samples: [] as number[],
  }));
  for (let round = 0; round < MAX_ROUNDS; round++) {
    for (const each of round % 2 ? contenders.toReversed() : contenders) {
      if (each.spentMs < budgetMs) each.spentMs += await timeMs(async () => each.samples.push(await each.trial()));
    }
  }
  return contenders;
}

/** The image's own programs in a plain `chroot`, on a folder of the host's, with no limit and no filter. */
export function hostShell(imageDir: string, folder: string): Shell {
  const enter = `mount --bind "$1" "$0/home/user"; mount --rbind /dev "$0/dev"
    exec chroot --userspec=1000:1000 "$0" bash -c "cd; $2"`;
  const env = { PATH: "/usr/sbin:/usr/bin:/sbin:/bin", HOME: "/home/user", LANG: "C.UTF-8" };
  return async (script) =>
    (await promisify(execFile)("unshare", ["--mount", "sh", "-ec", enter, imageDir, folder, script], { env })).stdout;
}

function sandboxShell(sandbox: Sandbox): Shell {
  return async (script) => {
    const { stdout, stderr, exitCode } = await sandbox.exec(script, { timeoutMs: 600_000 });
    if (exitCode !== 0) throw new Error(`${script} failed: ${stderr}`);
    return stdout;
  };
}

/** By the clock of whoever runs it, so that the way there is left out. */
async function jobMs(shell: Shell, job: string): Promise<number> {
  const [start, end] = (await shell(`set -e; echo $EPOCHREALTIME; ${job}; echo $EPOCHREALTIME`)).split("\n");
  return (Number(end) - Number(start)) * 1000;
}

async function serverWithPool(maxSize: number): Promise<BenchServer> {
  const asked = Object.entries(process.env).filter(([name]) => name.startsWith("CORRAL_VM_"));
  const pool = { CORRAL_POOL_SIZE: "0", CORRAL_POOL_MAX_SIZE: String(maxSize) };
  const server = await startServer({ ...Object.fromEntries(asked), ...pool } as Record<string, string>);
  // The default key may not have containers.
  const { owner }: CredentialsFile = JSON.parse(readFileSync(join(server.home, CREDENTIALS_FILE), "utf8"));
  return Object.assign(server, { client: new Corral({ url: server.url, apiKey: owner }) });
}

async function firstEcho({ client }: BenchServer, isolation: Isolation): Promise<[tookMs: number, Sandbox]> {
  const startMs = performance.now();
  const sandbox = await Sandbox.create({ client, isolation, autoSleepMs: 0 });
  if ((await sandboxShell(sandbox)("echo 42")) !== "42\n") throw new Error("The sandbox did not answer 42");
  return [performance.now() - startMs, sandbox];
}

async function fromPool(report: Report, isolation: Isolation): Promise<void> {
  await using server = await serverWithPool(1);
  // A kind that was asked for once is not yet worth keeping ready.
  for (let count = 0; count < (isolation === "gvisor" ? 2 : 1); count++)
    await (await firstEcho(server, isolation))[1].close();
  async function trial(): Promise<number> {
    await until(async () => (await server.client.health()).poolReady > 0);
    await sleep(150);
    const [tookMs, sandbox] = await firstEcho(server, isolation);
    await sandbox.close();
    return tookMs;
  }
  for (const { name, samples } of await sample({ [isolation]: trial }, 6000)) {
    report.timing(`${name}: create from the pool + echo`, summarise(samples));
  }
}

async function bootsAndJobs(report: Report, assets: Assets): Promise<Isolation[]> {
  await using server = await serverWithPool(0);
  const offered = (await server.client.services()).find(({ service }) => service === "local")?.isolations ?? [];
  const folder = mkdtempSync("/var/tmp/corral-bench-host-");
  using _removal = { [Symbol.dispose]: () => rmSync(folder, { recursive: true }) };
  chownSync(folder, 1000, 1000);
  const shells: Record<string, Shell> = { host: hostShell(assets.images.base, folder) };

  for (const { isolation, note } of offered) {
    if (note) console.log(`  ${isolation}: ${note}`);
    // The first boot may fill caches, and is kept for the jobs.
    const [, kept] = await firstEcho(server, isolation as Isolation);
    shells[isolation] = sandboxShell(kept);
    const record = readRecord(join(server.home, "sandboxes", kept.id));
    if (record)
      report.figure(`${isolation}: idle, its processes hold`, new Cgroup(record.cgroup).heldMemoryBytes() / MIB, "MiB");
    async function trial(): Promise<number> {
      await sleep(150);
      const [tookMs, sandbox] = await firstEcho(server, isolation as Isolation);
      await sandbox.close();
      return tookMs;
    }
    for (const { samples } of await sample({ trial }, 5000))
      report.timing(`${isolation}: boot + echo`, summarise(samples));
  }

  for (const shell of Object.values(shells)) await shell(PREPARE);
  for (const [job, script] of Object.entries(JOBS)) {
    const trials = Object.entries(shells).map(([name, shell]) => [name, () => jobMs(shell, script)]);
    const results = await sample(Object.fromEntries(trials), 15_000);
    const hostMs = median(results[0]?.samples ?? []);
    for (const { name, samples } of results) {
      report.timing(`${name}: ${job}, ${samples.length} rounds`, summarise(samples));
      const ratio = median(samples) / hostMs;
      if (name === "container") report.atMost(`${name} / host: ${job}`, ratio, CONTAINER_TARGET);
      else if (name !== "host") report.figure(`${name} / host: ${job}`, ratio, "times");
    }
  }
  return offered.map(({ isolation }) => isolation as Isolation);
}

export async function tiers(report: Report, assets: Assets): Promise<void> {
  for (const isolation of await bootsAndJobs(report, assets)) await fromPool(report, isolation);
}
