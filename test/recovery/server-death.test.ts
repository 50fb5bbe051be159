import { readdirSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { Api } from "../support/api.ts";
import { keeperPids, leftovers } from "../support/leftovers.ts";
import { cgroupOf, isFrozen, pidsIn } from "../support/machine.ts";
import { expectNoLeftovers, startServer, TestServer, until, WITH_POOL } from "../support/server.ts";

/** Stopping it checks that no process, mount, loop device, cgroup or folder is left. */
async function freshServer(env = {}) {
  const server = await startServer({ env });
  onTestFinished(() => server.stop());
  return [server, new Api(server)] as const;
}

test("after kill -9 and a restart, running sandboxes answer with all they had, and expired ones are gone", async () => {
  const [server, api] = await freshServer(WITH_POOL);
  const kept = await api.create({ env: { KEPT: "variable" }, files: { note: "file" } });
  const idle = await api.create({ billing: "one_off" });
  const counting = await kept.start(
    "echo memory > /tmp/note; i=0; until [ -e stop ]; do echo $((i+=1)); sleep 0.02; done",
  );
  await until(() => isFrozen(server.home, idle.id), "one to be idle");
  const expiring = await api.create({ billing: "one_off", lifetime_ms: 2000 });
  await server.crash();
  await sleep(2200);
  await server.restart();

  expect(await kept.sh("cat note /tmp/note; echo $KEPT; touch stop")).toBe("filememory\nvariable");
  const lines = String((await kept.follow(counting)).stdout)
    .trim()
    .split("\n");
  expect(lines.length).toBeGreaterThan(10);
  expect(lines).toEqual(lines.map((_, index) => String(index + 1)));
  expect(await idle.sh("echo awake")).toBe("awake");
  expect(await kept.info()).toMatchObject({ state: "running", crashes: 0 });
  expect(await expiring.info()).toMatchObject({ state: "ended", state_reason: "expired", cost_cents: 4 });
  await until(() => readdirSync(join(server.home, "sandboxes")).length === 2, "the expired one's folder to go");
});

test("with the server dead, a sandbox is frozen when its lease ends, and is billed no further", async () => {
  const [server, api] = await freshServer({ CORRAL_PRICES_SLICE_MS: "3000" });
  const box = await api.create();
  await box.start("while :; do :; done");
  await server.crash();
  const crashedAtMs = Date.now();
  await until(() => isFrozen(server.home, box.id), "the keeper to freeze it", 10_000);
  const usedUs = cgroupOf(server.home, box.id).cpuUs();
  await sleep(6000);
  expect(cgroupOf(server.home, box.id).cpuUs() - usedUs).toBeLessThan(5000);

  await server.restart();
  const { cost_cents, expires_at } = await box.info();
  const leasedMs = crashedAtMs + 3000 - (Date.parse(expires_at) - 3_600_000);
  expect(cost_cents).toBeGreaterThan(0);
  expect(cost_cents).toBeLessThanOrEqual((leasedMs / 3_600_000) * 8);
  expect(await box.sh("pgrep -c -f 'while :'")).not.toBe("0");
  await until(() => cgroupOf(server.home, box.id).cpuUs() > usedUs + 300_000, "it to run again");
});

test("a call that the server died in is free, and a receipt that it gave is kept", async () => {
  const [server, api] = await freshServer();
  const box = await api.create({ billing: "one_off" });
  const receipt = await box.tryExec("true");
  const dying = box.tryExec("sleep 60").catch(() => "cut off");
  await until(async () => (await api.account()).held_cents === 2, "the hold");
  await server.crash();
  expect(await dying).toBe("cut off");
  await server.restart();
  expect(await api.account()).toMatchObject({ spent_cents: 4, held_cents: 1 });
  expect((await api.history()).slice(0, 2)).toMatchObject([
    { outcome: "failed", charged_cents: 0 },
    { outcome: "ok", charged_cents: 1, transaction_id: receipt.transaction_id },
  ]);
});

test("kill -9 at any moment of creating and closing leaks nothing and charges only what has a record", async () => {
  const [server, api] = await freshServer({ CORRAL_POOL_SIZE: "2" });
  const receipts = [];
  for (const delayMs of [5, 20, 45, 80, 130, 200, 320, 500]) {
    const churn = async () => {
      for (;;) {
        const created = await api.buy("sandbox-create");
        receipts.push(created);
        receipts.push(await api.buy("sandbox-terminate", { sandbox_id: created.data.sandbox_id }));
      }
    };
    const earlier = receipts.length;
    const clients = Promise.allSettled([churn(), churn(), churn()]);
    // On a slow machine every delay might pass before the first call has begun.
    if (delayMs === 500) await until(() => receipts.length > earlier, "a receipt");
    await sleep(delayMs);
    await server.crash();
    await clients;
    await server.restart();
  }
  const { sandboxes } = await api.ok("GET", "/sandboxes");
  for (const { sandbox_id } of sandboxes) {
    expect((await api.buy("sandbox-exec", { sandbox_id, command: "echo on" })).data.stdout).toBe("on\n");
  }
  const history = await api.history("?limit=1000");
  expect(history.map((entry) => entry.outcome)).toContain("failed");
  expect(history.map((entry) => entry.outcome)).not.toContain("running");
  const charges = new Map(history.map((entry) => [entry.transaction_id, entry.charged_cents]));
  for (const receipt of receipts) expect(charges.get(receipt.transaction_id)).toBe(receipt.charged_cents);
  const spent_cents = history.reduce((sum, entry) => sum + entry.charged_cents, 0);
  expect(await api.account()).toMatchObject({ spent_cents, held_cents: sandboxes.length });
});

test("the pool goes with a killed server", async () => {
  const [server, api] = await freshServer({ CORRAL_POOL_SIZE: "2" });
  await until(async () => (await api.ok("GET", "/health")).pool_ready === 2, "the pool");
  const running = () => leftovers(server.home).filter((thing) => /^(process|mount|loop)/.test(thing));
  expect(running().join()).toMatch(/process.*mount.*loop/);
  await server.crash();
  await until(() => running().length === 0, "the pool to end", 20_000);
});

test.each([
  ["its kernel is killed", (server, box) => pidsIn(server.home, box.id)],
  ["its keeper is killed", (server, box) => keeperPids(join(server.home, "sandboxes", box.id))],
])("when %s, the caller is told and the sandbox comes back on its files", async (_how, victims) => {
  const [server, api] = await freshServer();
  const box = await api.create({ billing: "one_off" });
  const running = box.tryExec("echo home > note; sudo sh -c 'echo system > /etc/note'; touch /tmp/lost; sleep 600");
  await until(
    async () => (await api.call("GET", box.file("/stat", { path: "/tmp/lost" }))).status === 200,
    "the writes",
  );
  for (const pid of victims(server, box)) {
    try {
      process.kill(pid, "SIGKILL");
    } catch {
      // It went with an earlier one.
    }
  }
  expect(await running).toMatchObject({ charged_cents: 1, data: { reason: "sandbox_crashed" } });
  expect(await box.sh("cat note /etc/note; ls /tmp")).toBe("home\nsystem");
  expect(await box.info()).toMatchObject({ state: "running", crashes: 1 });
});

test("CPU that was used before a crash is still billed after the next boot", async () => {
  const [server, api] = await freshServer();
  const box = await api.create();
  await box.sh(["python3", "-c", "sum(range(100_000_000))"]);
  const usedS = cgroupOf(server.home, box.id).cpuUs() / 1e6;
  for (const pid of keeperPids(join(server.home, "sandboxes", box.id))) process.kill(pid, "SIGTERM");
  await until(async () => (await box.info()).crashes === 1, "the crash");
  await box.sh("true");
  await box.close();
  const { items } = await api.ok("GET", `/sandboxes/${box.id}/cost`);
  expect(items[0].quantity).toBeGreaterThan(usedS * 0.7);
});

test("after what a reboot does, files are kept; a sandbox without its folder or its record is reported lost", async () => {
  const [server, api] = await freshServer();
  const [box, deleted] = [await api.create({ files: { note: "kept" } }), await api.create()];
  const damaged = await api.create();
  await server.crash();
  for (const pid of keeperPids(join(server.home, "sandboxes", box.id))) process.kill(pid, "SIGTERM");
  await cgroupOf(server.home, box.id).remove();
  rmSync(join(server.home, "sandboxes", deleted.id), { recursive: true });
  truncateSync(join(server.home, "sandboxes", damaged.id, "box.json"));
  await server.restart();
  expect(await box.info()).toMatchObject({ crashes: 1, last_crash: expect.stringContaining("reboot") });
  expect(await box.sh("cat note")).toBe("kept");
  for (const lost of [deleted, damaged])
    expect(await lost.info()).toMatchObject({ state: "ended", state_reason: "lost" });
  const setAside = readdirSync(join(server.home, "unreadable"), { recursive: true });
  expect(setAside).toContainEqual(expect.stringMatching(`^${damaged.id}-\\w+/disk.img$`));
});

test("a home has one server, and two homes leave each other alone", async () => {
  const [[server, api], [other]] = [await freshServer(), await freshServer()];
  const box = await api.create();
  const second = Object.assign(new TestServer(), { home: server.home });
  await expect(second.start()).rejects.toThrow("Another server");
  await other.restart();
  await other.stop();
  expect(await box.sh("echo untouched")).toBe("untouched");
});

test("a server started on demand exits when idle, but not while it has a sandbox", async () => {
  const server = await startServer({ args: ["--on-demand"], env: { CORRAL_IDLE_EXIT_MS: "3000" } });
  onTestFinished(() => server.stop());
  const box = await new Api(server).create();
  await sleep(5000);
  expect(server.isRunning).toBe(true);
  await box.close();
  await until(() => !server.isRunning, "the server to exit");
  expect(server.child.exitCode).toBe(0);
  await expectNoLeftovers(server.home);
  await server.start({ CORRAL_IDLE_EXIT_MS: "0" });
});
