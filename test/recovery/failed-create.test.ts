import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../src/server/config.ts";
import { startWorker } from "../../src/server/parts.ts";
import { findAssets } from "../../src/server/setup/index.ts";
import { Api } from "../support/api.ts";
import { expectNoLeftovers, startServer, until, WITH_POOL } from "../support/server.ts";
import { SILENT } from "../support/stores.ts";

const scratch = mkdtempSync(join(tmpdir(), "corral-faults-"));
const assets = findAssets(loadConfig());
const SHAPE = { vcpus: 1, memoryMib: 256, diskMib: 100 };

afterAll(() => rmSync(scratch, { recursive: true }));

function script(name, text) {
  writeFileSync(join(scratch, name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  return join(scratch, name);
}

function folder(name) {
  mkdirSync(join(scratch, name));
  return join(scratch, name);
}

test.each([
  ["the cgroup's limits", {}, { vcpus: 0 }, "Limits cannot be enforced"],
  ["starting the keeper", { keeperPath: join(scratch, "missing") }, {}, "ENOENT"],
  ["the keeper's handover", { keeperPath: script("keeper", "echo broken keeper >&2; exit 1") }, {}, "broken keeper"],
  ["formatting the disk", {}, { diskMib: 0 }, "mkfs.ext4"],
  ["mounting the image", { images: { base: join(scratch, "missing") } }, {}, "cannot mount l0"],
  ["furnishing the home", { images: { base: folder("empty-image") } }, {}, "cannot get past cp"],
  ["the runtime", { runscPath: script("runsc", "sleep 600 & exit 1") }, {}, "cannot get past"],
  ["the guest's init", { guestDir: folder("no-init") }, {}, "/.corral/init"],
])("a create that fails at %s says why and leaves nothing", async (_step, broken, shape, cause) => {
  const home = mkdtempSync(join(scratch, "home-"));
  const config = loadConfig();
  const limits = { ...config.limits, max_sandboxes: 1, min_free_memory_mib: 0, min_free_disk_mib: 0 };
  const pool = { ...config.pool, size: 0, max_size: 0 };
  const worker = await startWorker({ ...config, home, limits, pool }, { ...assets, ...broken }, SILENT);
  onTestFinished(() => worker.stop());
  // Twice, since the first must also have given back its place.
  for (const id of ["a", "b"])
    await expect(
      worker.create({ id, tenant: "key", template: "base", shape: { ...SHAPE, ...shape }, leaseMs: 1000, volumes: [] }),
    ).rejects.toThrow(cause);
  await expectNoLeftovers(home);
});

test("a create that fails after the boot, or whose caller has gone, costs nothing and leaves nothing", async () => {
  // Boots wait while this file exists, so that the caller always leaves first.
  const hold = join(scratch, "hold");
  const runsc = script("held-runsc", `while [ -e ${hold} ]; do sleep 0.05; done; exec ${assets.runscPath} "$@"`);
  const server = await startServer({ env: { CORRAL_RUNSC_PATH: runsc } });
  onTestFinished(() => server.stop());
  const api = new Api(server);
  for (const action of ["sandbox-create", "create_session"]) {
    expect(await api.buy(action, { files: { "/etc/passwd/below": "x" } })).toMatchObject({ error: "not_a_directory" });
  }
  writeFileSync(hold, "");
  const leaving = new AbortController();
  const abandoned = api.call("POST", "/sandboxes", { billing: "one_off" }, { signal: leaving.signal });
  await until(async () => (await api.history()).length === 3, "the create to begin");
  leaving.abort();
  await expect(abandoned).rejects.toThrow();
  rmSync(hold);
  await until(async () => (await api.history())[0].outcome !== "running", "the create to end");

  expect((await api.history()).map(({ outcome }) => outcome)).toEqual(["failed", "failed", "failed"]);
  expect(await api.account()).toMatchObject({ spent_cents: 0, held_cents: 0 });
  expect((await api.ok("GET", "/sandboxes")).sandboxes).toEqual([]);
  await expectNoLeftovers(server.home);
});

test("a machine short of memory refuses clearly", async () => {
  const server = await startServer({ env: { ...WITH_POOL, CORRAL_LIMITS_MIN_FREE_MEMORY_MIB: "99999999" } });
  onTestFinished(() => server.stop());
  const refusal = await new Api(server).buy("sandbox-create");
  expect(refusal).toMatchObject({ status: 503, error: "at_capacity", message: expect.stringContaining("memory") });
});

test("a sandbox that would fill the host's disk is frozen first, and goes on when there is room", async () => {
  const small = folder("small-disk");
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=1200m", "none", small]);
  const server = await startServer({ under: small, env: { ...WITH_POOL, CORRAL_LIMITS_MIN_FREE_DISK_MIB: "700" } });
  onTestFinished(async () => {
    await server.stop().finally(() => execFileSync("umount", ["--lazy", small]));
  });
  const api = new Api(server);
  const [filler, neighbour] = [await api.create(), await api.create()];
  // All of it is written long before the kernel would move any to the disk by itself.
  const append = "dd if=/dev/zero bs=1M count=10 status=none >> big";
  const filling = await filler.start(`for i in $(seq 130); do ${append}; done; stat -c %s big`);
  await until(async () => (await filler.info()).state_reason === "host_disk_full", "the filler to be frozen");
  expect(await filler.tryExec("true")).toMatchObject({ status: 507, error: "disk_full" });
  expect(await neighbour.sh("echo fine | tee note")).toBe("fine");
  expect(await api.buy("sandbox-create")).toMatchObject({ error: "at_capacity" });
  execFileSync("sync");
  expect(statfsSync(small).bavail).toBeGreaterThan(0);

  execFileSync("mount", ["-o", "remount,size=4g", small]);
  await until(async () => (await filler.info()).state === "running", "it to thaw");
  expect(String((await filler.follow(filling)).stdout)).toBe(`${1300 << 20}\n`);
});
