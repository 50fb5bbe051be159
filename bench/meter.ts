/** What the meter bills for CPU, beside what the host's kernel counted for the guest's programs. */
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "../src/sdk/node.ts";
import type { Report } from "./report.ts";
import { startServer } from "./server.ts";

const SECONDS = 12;
const TICKS_PER_SECOND = 100;

function cpuSecondsByPid(): Map<string, number> {
  const seconds = new Map<string, number>();
  for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1)?.split(" ") ?? [];
      seconds.set(pid, (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND);
    } catch {
      // It ended after the listing.
    }
  }
  return seconds;
}

/** Each guest program runs in a host process of its own, and on a quiet machine those are the busiest. */
function busiestSince(before: Map<string, number>, count: number): number {
  const growth = [...cpuSecondsByPid()].map(([pid, seconds]) => seconds - (before.get(pid) ?? 0));
  return sum(growth.sort((a, b) => b - a).slice(0, count));
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export async function meter(report: Report): Promise<void> {
  await using server = await startServer();
  async function billed<Result>(use: (sandbox: Sandbox) => Promise<Result>) {
    await server.settle();
    await using sandbox = await Sandbox.create({ client: server.client });
    await server.settle();
    const result = await use(sandbox);
    const { memoryMib } = await sandbox.close();
    const [cpu, memory] = (await sandbox.cost()).items.map(({ quantity }) => quantity);
    return { result, cpuS: cpu ?? Number.NaN, ranS: ((memory ?? Number.NaN) * 1024) / memoryMib };
  }

  const waiting = await billed((sandbox) => sandbox.start("python3 -m http.server").then(() => sleep(SECONDS * 1000)));
  report.atMost(
    "a waiting server: vCPUs billed / the floor",
    Number((waiting.cpuS / waiting.ranS / 0.05).toFixed(4)),
    1,
  );
  const spin = `import time\nwhile time.process_time() < ${SECONDS}: sum(range(3_000_000))\nprint(time.process_time())`;
  for (const programs of [1, 2]) {
    const { result, cpuS } = await billed(async (sandbox) => {
      const before = cpuSecondsByPid();
      const runs = await Promise.all(Array.from({ length: programs }, () => sandbox.exec(["python3", "-c", spin])));
      return { hostS: busiestSince(before, programs), guestS: sum(runs.map(({ stdout }) => Number(stdout))) };
    });
    report.figure(`${programs} busy: CPU billed`, cpuS, "s");
    report.figure(`${programs} busy: CPU by the host's kernel`, result.hostS, "s");
    // gVisor counts its own timer's ticks, which come late, so this is no baseline.
    report.figure(`${programs} busy: CPU by the guest's clock`, result.guestS, "s");
    report.atMost(`${programs} busy: billed against the host's count`, Math.abs(cpuS / result.hostS - 1) * 100, 5, "%");
  }
}
