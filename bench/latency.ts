import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "../src/sdk/node.ts";
import type { Assets } from "../src/server/setup/index.ts";
import { Baselines } from "./baselines.ts";
import { type Report, type Summary, summarise, timeMs } from "./report.ts";
import { startServer } from "./server.ts";

const ROUNDS = 41;
const WARM_UP_ROUNDS = 4;
const ECHO = "echo 42";
const BASH_ECHO = ["bash", "-c", ECHO];
const PYTHON = ["python3", "-c", "print(6*7)"];

type Trial = () => Promise<number>;

/** A timing counts only if the command really ran. */
function timed(work: () => Promise<string>): Trial {
  return () =>
    timeMs(async () => {
      const output = await work();
      if (output !== "42\n") throw new Error(`Expected 42, and got ${JSON.stringify(output)}`);
    });
}

/** The contenders take turns, so that a change in the machine's mood touches them all alike. */
async function compare<Name extends string>(report: Report, trials: Record<Name, Trial>, rest: () => Promise<unknown>) {
  const contenders = Object.entries<Trial>(trials).map(([name, trial]) => ({ name, trial, samples: [] as number[] }));
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const { trial, samples } of contenders) {
      await rest();
      const tookMs = await trial();
      if (round >= 0) samples.push(tookMs);
    }
  }
  const summaries = contenders.map(({ name, samples }) => [name, summarise(samples)] as const);
  for (const [name, summary] of summaries) report.timing(name, summary);
  const byName = Object.fromEntries(summaries) as Record<Name, Summary>;
  return (ours: Name, theirs: Name, target: number) =>
    report.atMost(`${ours} / ${theirs}`, byName[ours].medianMs / byName[theirs].medianMs, target);
}

export async function latency(report: Report, assets: Assets): Promise<void> {
  await using server = await startServer();
  await using baselines = new Baselines(assets);
  const { client } = server;

  function createAnd(command: string | string[]): Trial {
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

  const first = await compare(
    report,
    {
      "create + echo": createAnd(ECHO),
      "runsc run echo": timed(baselines.cold("runsc", BASH_ECHO)),
      "runc run echo": timed(baselines.cold("runc", BASH_ECHO)),
      "create + python3": createAnd(PYTHON),
      "runsc run python3": timed(baselines.cold("runsc", PYTHON)),
      "runc run python3": timed(baselines.cold("runc", PYTHON)),
    },
    server.settle,
  );
  first("create + echo", "runsc run echo", 0.2);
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
