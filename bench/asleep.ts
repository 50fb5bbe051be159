/** A server with very many sandboxes asleep on its disk. They are copies of one, since saving each would take an hour. */
import { execFile } from "node:child_process";
import { linkSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { newId } from "../src/contract/ids.ts";
import { Sandbox } from "../src/sdk/node.ts";
import { Store } from "../src/store/store.ts";
import { type BoxRecord, readRecord, writeRecord } from "../src/worker/box-record.ts";
import { DISK_FILE } from "../src/worker/disk.ts";
import { linkImage, MEMORY_DIR } from "../src/worker/state/memory-image.ts";
import { processCpuUs } from "./footprint.ts";
import { median, type Report, timeMs } from "./report.ts";
import { type BenchServer, startServer } from "./server.ts";

const COPIES = 5000;
/** A paused session's meter ticks once in this time. */
const WINDOW_MS = 60_000;

/** Returns the last, which alone has a disk of its own. */
async function multiply(home: string, original: string): Promise<string> {
  const ids = Array.from({ length: COPIES - 1 }, () => newId("s"));
  const from = join(home, "sandboxes", original);
  const { cgroup: _, ...record } = readRecord(from) as BoxRecord;
  for (const id of ids) {
    const to = join(home, "sandboxes", id);
    mkdirSync(to, { mode: 0o700 });
    linkImage(join(from, MEMORY_DIR), join(to, MEMORY_DIR));
    writeRecord(to, record as BoxRecord);
    if (id !== ids.at(-1)) linkSync(join(from, DISK_FILE), join(to, DISK_FILE));
    else await promisify(execFile)("cp", ["--sparse=always", join(from, DISK_FILE), to]);
  }
  const store = await Store.open(join(home, "corral.db"));
  await store.transact(async (tx) => {
    const sandbox = await tx.selectFrom("sandboxes").selectAll().executeTakeFirstOrThrow();
    const tab = await tx.selectFrom("tabs").selectAll().executeTakeFirstOrThrow();
    for (const [index, id] of ids.entries()) {
      const renew_at_ms = Date.now() + Math.floor((WINDOW_MS * index) / COPIES);
      await tx
        .insertInto("sandboxes")
        .values({ ...sandbox, id })
        .execute();
      await tx
        .insertInto("tabs")
        .values({ ...tab, sandbox_id: id, charged_micros: 0, renew_at_ms })
        .execute();
    }
  });
  await store.close();
  return ids.at(-1) as string;
}

async function restart({ home }: BenchServer) {
  const startedMs = performance.now();
  const server = await startServer({}, home);
  const startMs = performance.now() - startedMs;
  await server.settle();
  const listings = [];
  for (let round = 0; round < 21; round++)
    listings.push(await timeMs(() => Sandbox.list({ client: server.client, limit: 100 })));
  return { server, startMs, listMs: median(listings) };
}

export async function asleep(report: Report): Promise<void> {
  const first = await startServer();
  const original = await Sandbox.create({ client: first.client });
  await original.exec("echo 42 > /tmp/memory");
  await original.pause({ toDisk: true });
  await first.halt();
  const few = await restart(first);
  await few.server.halt();
  const last = await multiply(first.home, original.id);
  // The first start gives each copy its control group's name.
  await (await startServer({}, first.home)).halt();
  const many = await restart(first);
  await using server = many.server;

  report.figure("start, with one asleep", few.startMs, "ms");
  report.figure(`start, with ${COPIES}`, many.startMs, "ms");
  report.atMost("their ratio", many.startMs / few.startMs, 5);
  report.figure("a page of the list, with one", few.listMs, "ms");
  report.figure(`a page of 100, with ${COPIES}`, many.listMs, "ms");
  const all = await timeMs(() => Sandbox.list({ client: server.client, limit: COPIES }));
  report.figure("all the pages", all, "ms");
  const beforeUs = processCpuUs(server.pid);
  const windowMs = await timeMs(() => sleep(WINDOW_MS));
  report.figure("the server's CPU, at rest", (processCpuUs(server.pid) - beforeUs) / 10 / windowMs, "% of a core");
  const woken = await Sandbox.connect(last, { client: server.client });
  await woken.resume();
  if ((await woken.exec("cat /tmp/memory")).stdout !== "42\n") throw new Error("A copy did not wake with its memory");
}
