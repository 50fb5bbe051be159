import { setTimeout as sleep } from "node:timers/promises";
import { type Corral, Sandbox } from "../src/sdk/node.ts";
import type { Assets } from "../src/server/setup/index.ts";
import { Baselines } from "./baselines.ts";
import { compare, type Trial, timed } from "./compare.ts";
import type { Report } from "./report.ts";
import { startServer } from "./server.ts";

export const ECHO = "echo 42";
const BASH_ECHO = ["bash", "-c", ECHO];
const PYTHON = ["python3", "-c", "print(6*7)"];

export function createAnd(client: Corral, command: string | string[]): Trial {
  return async () => {
    let sandbox: Sandbox | undefined;
    const tookMs = await timed(async () => {
      sandbox = await Sandbox.create({ client });
      return (await sandbox.exec(command)).stdout;
    })();
    await sandbox?.close();
    return tookMs;
  };
}

export async function latency(report: Report, assets: Assets): Promise<void> {
  await using server = await startServer();
  await using baselines = new Baselines(assets);
  const { client } = server;

  const first = await compare(
    report,
    {
      "create + echo": createAnd(client, ECHO),
      "runsc run echo": timed(baselines.cold("runsc", BASH_ECHO)),
      "runc run echo": timed(baselines.cold("runc", BASH_ECHO)),
      "create + python3": createAnd(client, PYTHON),
      "runsc run python3": timed(baselines.cold("runsc", PYTHON)),
      "runc run python3": timed(baselines.cold("runc", PYTHON)),
    },
    server.settle,
  );
  first("create + echo", "runsc run echo", 0.15, 0.3);
  first("create + echo", "runc run echo", 1);
  first("create + python3", "runsc run python3", 0.5);

  await using sandbox = await Sandbox.create({ client });
  await server.settle();
  const trials = {
    "a further echo": timed(async () => (await sandbox.exec(ECHO)).stdout),
    "runsc exec echo": timed(await baselines.resident(BASH_ECHO)),
  };
  const further = await compare(report, trials, () => sleep(50));
  further("a further echo", "runsc exec echo", 0.35);
}
