/** Something other than a sandbox takes the last of the host's disk. */
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statfsSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, expect, test } from "vitest";
import { MIB } from "../../src/contract/units.ts";
import { readRecord } from "../../src/worker/box-record.ts";
import { STAGE } from "../../src/worker/runtimes/runtime.ts";
import { Api } from "../support/api.ts";
import { keeperPids } from "../support/leftovers.ts";
import { cgroupOf } from "../support/machine.ts";
import { until, useServer } from "../support/server.ts";

const small = mkdtempSync(join(tmpdir(), "corral-small-"));
execFileSync("mount", ["-t", "tmpfs", "-o", "size=600m", "none", small]);
afterAll(() => {
  execFileSync("umount", ["--lazy", small]);
  rmSync(small, { recursive: true });
});
const server = useServer({ under: small, env: { CORRAL_LIMITS_MIN_FREE_DISK_MIB: "400" } });
const api = new Api(server);
const content = Buffer.alloc(4 * MIB, "acknowledged");

function fill(name: string, leftMib: number) {
  const spareBytes = () => statfsSync(small).bavail * statfsSync(small).bsize - leftMib * MIB;
  // The server may write between the look and the taking.
  for (let bytes = spareBytes(), offset = 0; bytes > 0; offset += bytes, bytes = spareBytes()) {
    spawnSync("fallocate", ["-o", String(offset), "-l", String(bytes), join(small, name)]);
  }
}

const makeRoom = () => ["most", "rest"].map((name) => rmSync(join(small, name), { force: true }));
const dirOf = (box) => join(server.home, "sandboxes", box.id);
/** The kernel would do this by itself within half a minute. */
const writeOut = (box) =>
  spawnSync("sync", ["--file-system", `/proc/${readFileSync(join(dirOf(box), "first.pid"))}/root${STAGE}/disk`]).status;

test("acknowledged files are written out in time, calls fail by name and can be repeated, and records catch up", async () => {
  const [box, stopped] = [await api.sandbox({ disk_mib: 64 }), await api.sandbox({ disk_mib: 64 })];
  await box.write("kept", content);
  const gauge = () => statSync(join(dirOf(box), "disk.img")).blocks * 512;
  fill("most", 50);
  await until(
    () => gauge() > content.length && cgroupOf(server.home, box.id).unwrittenBytes() === 0,
    "its disk",
    20_000,
  );
  await api.ok("POST", `${box.path}/pause`);
  expect(await api.call("POST", `${box.path}/resume`)).toMatchObject({ status: 507, error: "disk_full" });
  fill("rest", 0);
  writeOut(box);
  expect(await stopped.tryExec("true")).toMatchObject({ status: 507, error: "disk_full" });
  const create = () => api.call("POST", "/sandboxes", {}, { headers: { "idempotency-key": "again" } });
  expect(await create()).toMatchObject({ status: 507, error: "disk_full" });
  for (const pid of keeperPids(dirOf(stopped))) process.kill(pid, "SIGTERM");
  await until(() => server.log.includes("cannot save a sandbox's record"), "a record to be refused");

  makeRoom();
  await until(() => readRecord(dirOf(stopped)).crashes === 1, "the record");
  await until(async () => (await create()).ok, "the create");
  await api.ok("POST", `${box.path}/stop`);
  expect((await api.ok("POST", `${box.path}/resume`)).data.crashes).toBe(0);
  expect((await box.read("kept")).equals(content)).toBe(true);
});

test("a sandbox that was being made as the disk ran out is refused, and leaves nothing", async () => {
  const pool = join(server.home, "pool");
  const creating = api.call("POST", "/sandboxes", { disk_mib: 64 });
  while (readdirSync(pool).length === 0) await sleep(1);
  server.child.kill("SIGSTOP");
  fill("most", 50);
  server.child.kill("SIGCONT");
  const reply = await creating;
  makeRoom();
  expect(reply).toMatchObject({ error: "disk_full", message: expect.stringContaining("being made") });
  await until(() => readdirSync(pool).length === 0, "its folder to go");
});

test("a disk that failed before the server could act is mounted afresh, and its owner is told", async () => {
  const box = await api.sandbox({ disk_mib: 64 });
  await box.write("early", content);
  expect(writeOut(box)).toBe(0);
  await box.write("late", content);
  server.child.kill("SIGSTOP");
  fill("rest", 0);
  const status = writeOut(box);
  server.child.kill("SIGCONT");
  expect(status).not.toBe(0);
  await until(async () => (await box.info()).state_reason === "host_disk_full", "the server to notice");
  makeRoom();
  await until(async () => (await box.info()).crashes === 1, "the crash");
  expect((await box.info()).last_crash).toContain("the host's disk ran out");
  expect(await box.sh("echo again | tee note")).toBe("again");
  expect((await box.read("early")).equals(content)).toBe(true);
});
