import { expect } from "vitest";
import { zeros } from "../support/bytes.ts";
import type { Cases } from "./suite.ts";

export const SHAPE = { vcpus: 1, memory_mib: 256, disk_mib: 100 };
export const MAX_PROCESSES = 32;

const FORK_UNTIL_REFUSED = `
import os, signal
children = []
try:
    while len(children) < ${3 * MAX_PROCESSES}:
        children.append(os.fork() or signal.pause())
except BlockingIOError: pass
for child in children: os.kill(child, 9); os.waitpid(child, 0)
print(len(children))`;

async function expectProcessLimit({ box, patienceMs }, user: string) {
  const count = Number(await box.sh(["python3", "-c", FORK_UNTIL_REFUSED], { user, timeout_ms: patienceMs }));
  expect(count).toBeGreaterThan(MAX_PROCESSES - 8);
  expect(count).toBeLessThanOrEqual(MAX_PROCESSES);
}

export const limits: Cases = {
  async "the guest sees its own shape"({ box, params }) {
    const [cpus, memoryMib] = (await box.sh("nproc; free -m | awk '/Mem/ {print $2}'")).split("\n").map(Number);
    expect(cpus).toBe(SHAPE.vcpus);
    // A kernel of its own keeps some.
    expect(memoryMib).toBeGreaterThan(params.memory_mib * 0.75);
    expect(memoryMib).toBeLessThanOrEqual(params.memory_mib);
  },

  async "CPU is capped at the shape, and metered"({ api, box, lab }) {
    const cgroup = lab.server.cgroupOf(box.id);
    const [usedBeforeUs, startMs] = [cgroup.cpuUs(), performance.now()];
    await box.exec("for i in 1 2 3; do sudo sh -c 'while :; do :; done' & done; wait", { timeout_ms: 2500 });
    const usedMs = (cgroup.cpuUs() - usedBeforeUs) / 1000;
    expect(usedMs).toBeGreaterThan(150);
    // The quota is granted a period of 100 ms at a time.
    expect(usedMs).toBeLessThan(performance.now() - startMs + 200);
    const { data } = await api.ok("POST", `${box.path}/pause`);
    await api.ok("POST", `${box.path}/resume`);
    expect(data.cost_cents).toBeGreaterThan(0);
  },

  async "memory beyond the shape kills the greedy process, says so, and spares the rest"({ box, patienceMs }) {
    await box.sh("sleep 7003 & echo kept > /tmp/note");
    const greedy = "import time\nx = []\nwhile True: x.append(bytearray(b'x') * (10 << 20)); time.sleep(0.02)";
    expect(await box.exec(["python3", "-c", greedy], { timeout_ms: patienceMs })).toMatchObject({
      ...{
        exit_code: 137,
        reason: "out_of_memory",
        message: expect.stringMatching(/ran out of its \d+ MiB.*"python3"/),
      },
    });
    expect(await box.sh("pkill -c -x sleep; cat /tmp/note")).toBe("1\nkept");
  },

  async "/tmp runs out cleanly"({ box, patienceMs }) {
    const { stderr } = await box.exec(`${zeros(1000)} > /tmp/big; rm /tmp/big`, { timeout_ms: patienceMs });
    expect(stderr).toContain("No space left");
  },

  "the user gets a clean error at the process limit": (scene) => expectProcessLimit(scene, "user"),

  async "root is held to the limits too"(scene) {
    await expectProcessLimit(scene, "root");
    for (const command of ["ulimit -u 5000", "mount -t tmpfs none /mnt"]) {
      expect((await scene.box.exec(command, { user: "root" })).exit_code, command).not.toBe(0);
    }
  },

  async "the home and the system share one disk, which fills cleanly"({ box, patienceMs }) {
    const fill = "head -c 50M /dev/zero > half; sudo sh -c 'head -c 60M /dev/zero > /var/rest'";
    expect((await box.exec(fill, { timeout_ms: patienceMs })).stderr).toContain("No space left");
    await box.sh("sudo rm half /var/rest && head -c 1M /dev/zero > again && rm again");
    expect((await box.info()).crashes).toBe(0);
  },
};
