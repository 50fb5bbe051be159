/** Creates that the pool cannot serve. */
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "../src/sdk/node.ts";
import type { Assets } from "../src/server/setup/index.ts";
import { compare, timed } from "./compare.ts";
import { Equipped } from "./equipped.ts";
import { createAnd, ECHO } from "./latency.ts";
import { median, type Report, timeMs } from "./report.ts";
import { startServer } from "./server.ts";

const BURST = 100;
const BURST_ROUNDS = 3;
/** For what has ended to be torn down. */
const REST_MS = 400;

export async function cold(report: Report, assets: Assets): Promise<void> {
  await using server = await startServer({ CORRAL_POOL_SIZE: "0" });
  await using bare = await Equipped.prepare(assets);
  const trials = {
    "create + echo, no pool": createAnd(server.client, ECHO),
    "equipped runsc": timed(() => bare.firstLine(["bash", "-c", ECHO])),
  };
  const rest = () => bare.settle().then(() => sleep(REST_MS));
  (await compare(report, trials, rest, 21))("create + echo, no pool", "equipped runsc", 1.2);
}

/** Until the last has answered. Each ends as soon as it has. */
async function allAtOnce(nodeVersion: () => Promise<string>): Promise<number> {
  const one = async () => {
    const output = await nodeVersion();
    if (!/^v\d+\./.test(output)) throw new Error(`Expected a version, and got ${JSON.stringify(output)}`);
  };
  return timeMs(() => Promise.all(Array.from({ length: BURST }, one)));
}

export async function burst(report: Report, assets: Assets): Promise<void> {
  const [oursMs, bareMs] = [[] as number[], [] as number[]];
  for (let round = 0; round < BURST_ROUNDS; round++) {
    {
      // A new one each time, since a pool grows after a burst.
      await using server = await startServer();
      await server.settle();
      const closings: Promise<unknown>[] = [];
      const inSandbox = async () => {
        const sandbox = await Sandbox.create({ client: server.client });
        return (await sandbox.exec(["node", "-v"]).finally(() => closings.push(sandbox.close()))).stdout;
      };
      oursMs.push(await allAtOnce(inSandbox));
      await Promise.all(closings);
    }
    await using bare = await Equipped.prepare(assets);
    bareMs.push(await allAtOnce(() => bare.firstLine(["node", "-v"])));
  }
  report.figure(`${BURST} creates with node -v`, median(oursMs) / 1000, "s");
  report.figure(`${BURST} of equipped runsc`, median(bareMs) / 1000, "s");
  report.atMost("their ratio", median(oursMs) / median(bareMs), 1.2);
}
