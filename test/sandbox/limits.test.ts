import { statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { zeros } from "../support/bytes.ts";
import { cgroupOf, isFrozen } from "../support/machine.ts";
import { until, useServer } from "../support/server.ts";

const server = useServer({ env: { CORRAL_LIMITS_MAX_PROCESSES: "50" } });
const api = new Api(server);
const python = (code) => ["python3", "-c", code];

test("the guest sees its own shape, not the host's", async () => {
  const box = await api.sandbox({ vcpus: 1, memory_mib: 300, disk_mib: 200 });
  expect(await box.sh("nproc; free -m | awk '/Mem/ {print $2}'")).toBe("1\n300");
  expect(Number(await box.sh("df -m --output=size . | tail -1"))).toBeLessThanOrEqual(200);
});

test("CPU is capped at the shape, whatever runs", async () => {
  const box = await api.sandbox({ vcpus: 1 });
  const cgroup = cgroupOf(server.home, box.id);
  const [usedBeforeUs, startMs] = [cgroup.cpuUs(), performance.now()];
  await box.exec("for i in 1 2 3 4; do sudo sh -c 'while :; do :; done' & done; wait", { timeout_ms: 4000 });
  const usedMs = (cgroup.cpuUs() - usedBeforeUs) / 1000;
  expect(usedMs).toBeGreaterThan(300);
  // The quota is granted a period of 100 ms at a time.
  expect(usedMs).toBeLessThan(performance.now() - startMs + 200);
});

describe("memory", () => {
  test("up to the limit can be used, and file data does not count", async () => {
    const box = await api.sandbox({ memory_mib: 256 });
    expect(await box.sh(python("x = bytearray(b'x') * (220 << 20); import time; time.sleep(1); print('held')"))).toBe(
      "held",
    );
    expect(await box.sh("dd if=/dev/zero of=big bs=1M count=900 && dd if=big of=/dev/null bs=1M 2>&1")).toContain(
      `${900 << 20} bytes`,
    );
    expect((await box.info()).crashes).toBe(0);
  });

  test.each([
    ["python3", python("x = []\nwhile True: x.append(bytearray(b'x') * (10 << 20))")],
    ["python3", python("x = b'x' * (2 << 30)")],
    ["node", ["node", "-e", "for (const x = [];;) x.push(Buffer.alloc(1e7, 1))"]],
    ["tail", "tail /dev/zero; echo after"],
  ])("beyond it kills the greedy %s, says so, and spares the rest", async (name, command) => {
    const box = await api.sandbox({ memory_mib: 256 });
    await box.sh("sleep 600 & echo kept > /tmp/note");
    const result = await box.exec(command);
    expect(result.reason, JSON.stringify(result)).toBe("out_of_memory");
    expect(result.message).toMatch(new RegExp(`256 MiB.*"${name}"`));
    expect(result.exit_code).toBe(name === "tail" ? 0 : 137);
    expect(await box.sh("pgrep -c sleep; cat /tmp/note")).toBe("1\nkept");
  });

  test("taken in one call that cannot be interrupted costs the processes at worst, never the files", async () => {
    const box = await api.sandbox({ memory_mib: 256, files: { kept: "safe" } });
    const result = await box.exec(
      python("import mmap, time; x = mmap.mmap(-1, 3 << 30, flags=0x8022); time.sleep(30)"),
    );
    expect(["out_of_memory", "sandbox_crashed"]).toContain(result.reason);
    expect(result.message).toContain("256 MiB");
    expect(await box.sh("cat kept")).toBe("safe");
  });

  test("in /tmp and /dev/shm runs out cleanly, and root cannot mount more", async () => {
    const box = await api.sandbox({ memory_mib: 256 });
    for (const path of ["/tmp/x", "/dev/shm/x"]) {
      expect((await box.exec(`${zeros(1000)} > ${path}`)).stderr).toContain("No space left");
    }
    expect((await box.exec("sudo mount -t tmpfs none /mnt")).exit_code).not.toBe(0);
    expect((await box.info()).crashes).toBe(0);
  });
});

test.each(["user", "root"])("%s gets a clean error at the process limit", async (user) => {
  const box = await api.sandbox();
  const code = `
import os, signal
count = 0
try:
    while count < 300:
        if os.fork() == 0: signal.pause()
        count += 1
except BlockingIOError: print(count)`;
  const count = Number(await box.sh(python(code), { user }));
  expect(count).toBeGreaterThan(45);
  expect(count).toBeLessThanOrEqual(50);
  expect((await box.exec("ulimit -u 5000", { user })).exit_code).toBe(1);
});

test("a fork bomb harms no neighbour, and one signal clears it", async () => {
  const [box, neighbour] = [await api.sandbox(), await api.sandbox()];
  const bomb = await box.start("bomb() { bomb | bomb & }; bomb; while :; do :; done");
  for await (const event of box.events(`${bomb}/output`)) if (/Resource temporarily/.test(event.bytes)) break;
  for (let round = 0; round < 10; round++) expect(await neighbour.sh("echo fine")).toBe("fine");
  await api.ok("POST", `${bomb}/signal`, { signal: "KILL", tree: true });
  await until(async () => Number(await box.sh("ps -e --no-headers | wc -l")) <= 4, "the bomb to be gone");
  expect((await box.info()).crashes).toBe(0);
});

test("the home and the system share one disk, which fills cleanly and alone", async () => {
  const [box, neighbour] = [await api.sandbox({ disk_mib: 100 }), await api.sandbox({ disk_mib: 100 })];
  await box.sh("head -c 50M /dev/zero > half");
  expect((await box.exec("sudo sh -c 'head -c 60M /dev/zero > /var/rest'")).stderr).toContain("No space left");
  await neighbour.sh("head -c 60M /dev/zero > fine");
  expect(statSync(join(server.home, "sandboxes", box.id, "disk.img")).size).toBe(100 << 20);
  await box.sh("sudo rm /var/rest && head -c 10M /dev/zero > again");
});

test("a sandbox ends at its lifetime, in the middle of a command if need be", async () => {
  const box = await api.sandbox({ lifetime_ms: 3000 });
  expect(await box.exec("sleep 600")).toMatchObject({
    reason: "sandbox_ended",
    message: expect.stringContaining("lifetime"),
  });
  expect(await box.info()).toMatchObject({ state: "ended", state_reason: "expired" });
  expect(await box.tryExec("true")).toMatchObject({ status: 410, error: "sandbox_ended" });
});

test("an idle sandbox is frozen invisibly, and one with a job is not", async () => {
  const [idle, busy] = [await api.sandbox(), await api.sandbox()];
  await busy.sh("sleep 600 & true");
  await idle.write("note", "kept");
  await until(() => isFrozen(server.home, idle.id), "the idle one to freeze");
  expect(isFrozen(server.home, busy.id)).toBe(false);
  expect((await idle.info()).state).toBe("running");
  const beforeMs = Date.now();
  const guestMs = Number(await idle.sh("date +%s%3N"));
  expect(guestMs).toBeGreaterThan(beforeMs - 500);
  expect(guestMs).toBeLessThan(Date.now() + 500);
  expect(String(await idle.read("note"))).toBe("kept");
});
