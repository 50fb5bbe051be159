import "../support/offline.ts";
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFailed, onTestFinished, test } from "vitest";
import { Api } from "../support/api.ts";
import { startServer, until } from "../support/server.ts";
import { auditBooks } from "./books.ts";
import { Client } from "./client.ts";
import { Crowd } from "./crowd.ts";
import { Dice } from "./dice.ts";
import { Faults } from "./faults.ts";
import { HostDisk } from "./host-disk.ts";
import { openSession } from "./lifecycles.ts";
import { LIFECYCLES, SEED } from "./settings.ts";
import { expectFlat, measureVitals, PROBE } from "./vitals.ts";

const POOL_SIZE = 2;
const RESIDENTS = 3;
/** Only to catch a hang, so it allows for a machine that is busy with other work. */
const TIME_LIMIT_MS = 600_000 + 1500 * LIFECYCLES;
/** A short run has the faults closer together, so that it meets them all. */
const rarity = (usual: number) => Math.min(usual, Math.max(Math.ceil((usual * LIFECYCLES) / 2500), 4));
const WITHOUT_RESTARTS = { sandbox_killed: rarity(20), disk_low: rarity(300), disk_full: rarity(300) };
const EVERY_FAULT = { ...WITHOUT_RESTARTS, server_killed: rarity(60) };
/** In tenths of the run. The last server has a tenth to warm up in, and is then measured after each. */
const [LAST_RESTART, FIRST_MEASURE] = [5, 6];

/** Only the residents live, none of them in memory, and the pool is as it is when nothing is asked of it. */
async function comeToRest({ client, residents }: Crowd) {
  const liveCount = async () => (await client.call("GET", "/sandboxes")).sandboxes.length;
  await until(async () => (await liveCount()) === residents.length, "the other sandboxes to expire");
  for (const box of residents) await box.verify().then(() => box.act("pause", { to_disk: true }));
  // Those that were killed in the pool leave it only at a create.
  for (let taken = 0; taken < POOL_SIZE; taken++) await (await openSession(client, new Dice("at rest"))).close();
  await until(async () => (await client.call("GET", "/health")).pool_ready === POOL_SIZE, "the pool", 180_000);
  client.hangUp();
}

test(`${LIFECYCLES} lifecycles among faults, with SOAK_SEED=${SEED}`, { timeout: TIME_LIMIT_MS }, async () => {
  const startedAtMs = Date.now();
  const disk = new HostDisk();
  onTestFinished(() => disk[Symbol.dispose]());
  const env = { CORRAL_POOL_SIZE: `${POOL_SIZE}`, CORRAL_LIMITS_MIN_FREE_DISK_MIB: "256" };
  const server = await startServer({ under: disk.path, env: { ...env, NODE_OPTIONS: `--import=${PROBE}` } });
  // This fails if anything is left on the host.
  onTestFinished(() => server.stop());
  onTestFailed(() => {
    const logPath = join(tmpdir(), `corral-soak-${SEED}.log`);
    writeFileSync(logPath, server.log);
    console.error(`Repeat it with SOAK_SEED=${SEED} SOAK_LIFECYCLES=${LIFECYCLES}. The server's log is ${logPath}`);
  });
  const { key } = await new Api(server).withNewKey({ monthly_limit_cents: null, max_requests_per_minute: null });
  const client = new Client(server, new Faults(server, disk), key);
  const crowd = new Crowd(client, []);
  while (crowd.residents.length < RESIDENTS) {
    crowd.residents.push(await openSession(client, new Dice(`resident ${crowd.residents.length}`)));
  }

  const vitals = [];
  for (let tenth = 1; tenth <= 10; tenth++) {
    await crowd.run(Math.round((LIFECYCLES * tenth) / 10), tenth <= LAST_RESTART ? EVERY_FAULT : WITHOUT_RESTARTS);
    if (tenth >= FIRST_MEASURE && crowd.failures.length === 0) {
      await comeToRest(crowd);
      vitals.push(await measureVitals(server));
      for (const box of crowd.residents) await box.act("resume");
    }
    const seconds = Math.round((Date.now() - startedAtMs) / 1000);
    console.log(JSON.stringify({ lifecycles: crowd.begun, seconds, ...client.faults.counts, ...vitals.at(-1) }));
  }
  console.log(JSON.stringify(client.tally));
  expect(crowd.failures).toEqual([]);
  expect(
    Object.entries(client.faults.counts).filter(([, count]) => count === 0),
    "faults that never struck",
  ).toEqual([]);

  for (const box of crowd.residents) await box.close();
  console.log(JSON.stringify(await auditBooks(client)));
  expectFlat(vitals);
});
