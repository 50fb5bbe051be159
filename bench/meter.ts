/** What the meter bills for CPU, beside what a guest's programs say that they used. */
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "../src/sdk/node.ts";
import type { Report } from "./report.ts";
import { startServer } from "./server.ts";

const SECONDS = 12;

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
    const { result, cpuS } = await billed((sandbox) =>
      Promise.all(Array.from({ length: programs }, () => sandbox.exec(["python3", "-c", spin]))),
    );
    const usedS = result.reduce((sum, { stdout }) => sum + Number(stdout), 0);
    report.figure(`${programs} busy: CPU billed for ${usedS.toFixed(1)} s used`, cpuS, "s");
    report.atMost(`${programs} busy: the difference`, Math.abs(cpuS / usedS - 1) * 100, 5, "%");
  }
}
