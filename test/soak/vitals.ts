import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { KIB, MIB } from "../../src/contract/units.ts";
import { type TestServer, until } from "../support/server.ts";
import { LIFECYCLES } from "./settings.ts";

export const PROBE = new URL("probe.mjs", import.meta.url).href;

/** What compiled code and bounded caches may still add, and the allocator keep. */
const ALLOWED_GROWTH = { heapKib: 2048, buffersKib: 1024, residentMib: 40 };
const WARM_AFTER_LIFECYCLES = 1000;

export async function measureVitals(server: TestServer) {
  const { pid } = server.child;
  // Before the collection, which would close forgotten files. A leak stays, so the least of a few looks is fair.
  const counts = [];
  while (counts.length < 12) counts.push(await sleep(250, readdirSync(`/proc/${pid}/fd`).length));
  const path = join(server.home, "vitals.json");
  server.child.kill("SIGUSR2");
  await until(() => existsSync(path), "the server's vitals");
  const { heapUsed, external, rss } = JSON.parse(readFileSync(path, "utf8"));
  rmSync(path);
  return {
    ...{ pid, descriptors: Math.min(...counts), heapKib: Math.round(heapUsed / KIB) },
    ...{ buffersKib: Math.round(external / KIB), residentMib: Math.round(rss / MIB) },
  };
}

/** All are of one process at rest, since a restart would hide a leak. */
export function expectFlat(samples: Awaited<ReturnType<typeof measureVitals>>[]) {
  const [first, last] = [samples[0], samples.at(-1)];
  expect(last.pid).toBe(first.pid);
  expect.soft(last.descriptors, "descriptors").toBeLessThanOrEqual(first.descriptors);
  if (LIFECYCLES < WARM_AFTER_LIFECYCLES)
    return console.log("Memory is not judged: in a run so short, code is still being compiled.");
  for (const [vital, allowed] of Object.entries(ALLOWED_GROWTH)) {
    expect.soft(last[vital] - first[vital], `the growth of ${vital}`).toBeLessThanOrEqual(allowed);
  }
}
