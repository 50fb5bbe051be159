import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { GIB, KIB, MIB } from "../src/contract/units.ts";
import { Sandbox } from "../src/sdk/node.ts";
import { readRecord } from "../src/worker/box-record.ts";
import { Cgroup } from "../src/worker/cgroup.ts";
import { compare, timed } from "./compare.ts";
import { ECHO } from "./latency.ts";
import { type Report, timeMs } from "./report.ts";
import { type BenchServer, startServer } from "./server.ts";

/** How many, and the MiB that each may take. */
const IDLE_TARGETS = [
  [100, 20],
  [500, 18],
] as const;
/** Long enough to cover two of each session's meter ticks. */
const IDLE_WINDOW_MS = 30_000;

export function fieldMib(path: string, name: string): number {
  return Number(new RegExp(`^${name}:\\s+(\\d+) kB`, "m").exec(readFileSync(path, "utf8"))?.[1]) / KIB;
}

/** Available memory and free memory both leave out the pages waiting on per-CPU lists, which come and go by 100s of MiB. */
function availableMib(): number {
  const waiting = [...readFileSync("/proc/zoneinfo", "utf8").matchAll(/^\s+count:\s+(\d+)/gm)];
  return (
    fieldMib("/proc/meminfo", "MemAvailable") + waiting.reduce((sum, [, pages]) => sum + Number(pages) * 4, 0) / KIB
  );
}

export function processCpuUs(pid: number | string): number {
  const threads = readdirSync(`/proc/${pid}/task`);
  return (
    threads.reduce(
      (sum, id) => sum + Number.parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, "utf8"), 10),
      0,
    ) / 1000
  );
}

/** Of the server, its keepers, and everything in the sandboxes' control groups. */
function installationCpuUs({ home, pid }: BenchServer): number {
  const keepers = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").trim().split(" ");
  const records = ["sandboxes", "pool"].flatMap((kind) =>
    readdirSync(join(home, kind)).flatMap((name) => readRecord(join(home, kind, name)) ?? []),
  );
  const usage = [...[pid, ...keepers].map(processCpuUs), ...records.map(({ cgroup }) => new Cgroup(cgroup).cpuUs())];
  return usage.reduce((sum, us) => sum + us);
}

export async function idle(report: Report): Promise<void> {
  // Or the pool would grow with the demand, and be counted.
  await using server = await startServer({ CORRAL_POOL_MAX_SIZE: "0" });
  await server.settle();
  const beforeMib = availableMib();
  const create = async () => {
    const sandbox = await Sandbox.create({ client: server.client, autoSleepMs: 0 });
    return sandbox.exec(ECHO).then(() => sandbox);
  };
  let count = 0;
  for (const [size, targetMib] of IDLE_TARGETS) {
    await pLimit(2).map(Array.from({ length: size - count }), create);
    count = size;
    await sleep(15_000);
    const beforeUs = installationCpuUs(server);
    const windowMs = await timeMs(() => sleep(IDLE_WINDOW_MS));
    const cpuPercent = ((installationCpuUs(server) - beforeUs) / 1000 / windowMs) * 100;
    report.atMost(
      `${size} idle sandboxes: the machine's memory, each`,
      (beforeMib - availableMib()) / size,
      targetMib,
      " MiB",
    );
    report.atMost(`${size} idle sandboxes: one core, in all`, cpuPercent, 5, "%");
  }

  await using empty = await startServer();
  await empty.settle();
  const [among, alone] = [await create(), await Sandbox.create({ client: empty.client })];
  const echoIn = (sandbox: Sandbox) => timed(async () => (await sandbox.exec(ECHO)).stdout);
  await empty.settle();
  const trials = { "echo among them": echoIn(among), "echo on an empty server": echoIn(alone) };
  (await compare(report, trials, () => sleep(50)))("echo among them", "echo on an empty server", 1.5);
}

async function drain(pieces: AsyncIterable<Uint8Array>): Promise<void> {
  let sizeBytes = 0;
  for await (const piece of pieces) sizeBytes += piece.length;
  if (sizeBytes !== GIB) throw new Error(`Expected 1 GiB, and got ${sizeBytes} bytes`);
}

export async function streams(report: Report): Promise<void> {
  const piece = Buffer.alloc(MIB, "corral");
  async function* gibibyte() {
    for (let sent = 0; sent < GIB; sent += MIB) yield piece;
  }
  async function* output(sandbox: Sandbox) {
    for await (const event of (await sandbox.start(["head", "-c", "1G", "/dev/zero"])).output({ encoding: "bytes" })) {
      if (event.type === "stdout") yield event.data;
    }
  }
  const transfers = {
    "1 GiB file in and out": async (sandbox: Sandbox) => {
      await sandbox.files.write("big", gibibyte());
      await drain(await sandbox.files.readStream("big"));
    },
    "1 GiB of output": (sandbox: Sandbox) => drain(output(sandbox)),
  };
  // A new server for each, so that one's heap is not room for the next.
  for (const [name, transfer] of Object.entries(transfers)) {
    await using server = await startServer();
    await server.settle();
    await using sandbox = await Sandbox.create({ client: server.client });
    await server.settle();
    // This resets the peak, which the kernel then tracks exactly.
    writeFileSync(`/proc/${server.pid}/clear_refs`, "5");
    const beforeMib = fieldMib(`/proc/${server.pid}/status`, "VmRSS");
    report.figure(`${name}: time`, (await timeMs(() => transfer(sandbox))) / 1000, "s");
    report.atMost(
      `${name}: the server's peak growth`,
      fieldMib(`/proc/${server.pid}/status`, "VmHWM") - beforeMib,
      100,
      " MiB",
    );
  }
}
