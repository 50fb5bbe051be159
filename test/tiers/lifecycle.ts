import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";
import { act, EVERYTHING, FILES, mark, marksOf, reboot, tell } from "../state/task.ts";
import { Box } from "../support/api.ts";
import { isGroupFrozen } from "../support/machine.ts";
import { until } from "../support/server.ts";
import type { Cases } from "./suite.ts";

async function marked(box) {
  return (await marksOf(box)) === EVERYTHING ? box : mark(box);
}

async function forkOf(box, params) {
  const child = new Box(box.api, (await act(box, "fork", params)).sandboxes[0].sandbox_id);
  onTestFinished(async () => void (await child.close()));
  return child;
}

export const lifecycle: Cases = {
  async "an idle session falls asleep, and a call wakes it"({ api, box, patienceMs }) {
    await api.ok("PATCH", box.path, { auto_sleep_ms: 1000 });
    await until(async () => (await box.info()).state_reason === "idle", "it to sleep", patienceMs);
    expect(await box.sh("echo awake")).toBe("awake");
    await api.ok("PATCH", box.path, { auto_sleep_ms: 0 });
  },

  async "a pause freezes it, and a resume has its processes and the right time"({ box, lab: { server } }) {
    await act(await marked(box), "pause");
    const cgroup = server.cgroupOf(box.id);
    await until(() => isGroupFrozen(cgroup), "the freezer");
    const usedUs = cgroup.cpuUs();
    await sleep(1500);
    expect(cgroup.cpuUs() - usedUs).toBeLessThan(5000);
    expect(await box.tryExec("true")).toMatchObject({ error: "sandbox_paused" });
    await act(box, "resume");
    const beforeMs = Date.now();
    expect((await tell(box, 0)).nowMs).toBeGreaterThan(beforeMs - 1000);
    expect(await marksOf(box)).toBe(EVERYTHING);
  },

  async "it outlives the server's death with all that it had"({ box, lab: { server } }) {
    await marked(box);
    await server.crash();
    await server.start();
    expect(await marksOf(box)).toBe(EVERYTHING);
    expect((await box.info()).crashes).toBe(0);
  },

  async "its memory moves to the disk and back"({ box }) {
    expect(await act(await marked(box), "pause", { to_disk: true })).toMatchObject({ memory: "on_disk" });
    await act(box, "resume");
    expect(await marksOf(box)).toBe(EVERYTHING);
  },

  async "a fork has its memory, and goes its own way"({ box }) {
    const child = await forkOf(await marked(box), {});
    const [ofChild, ofParent] = [await tell(child, 100), await tell(box, 0)];
    expect(ofChild.sum - ofParent.sum).toBe(100);
    expect(ofChild.random).not.toBe(ofParent.random);
    expect(await marksOf(child)).toBe(EVERYTHING);
  },

  async "a rollback to a snapshot brings its memory back"({ box }) {
    const { sum } = await tell(await marked(box), 0);
    const snapshot = await act(box, "snapshot");
    await tell(box, 100);
    await act(box, "rollback", { snapshot: snapshot.snapshot_id });
    expect((await tell(box, 0)).sum).toBe(sum);
  },

  async "a fork and a snapshot can take only its files, while it runs on"({ api, box, params }) {
    const child = await forkOf(await marked(box), { files_only: true });
    const snapshot = await act(box, "snapshot", { files_only: true });
    for (const copy of [child, await api.sandbox({ snapshot: snapshot.snapshot_id })]) {
      expect([await marksOf(copy), (await copy.info()).isolation]).toEqual([FILES, params.isolation]);
    }
    expect(await marksOf(box)).toBe(EVERYTHING);
  },

  async "a stop keeps the files"({ box }) {
    expect(await act(await marked(box), "stop")).toMatchObject({ state: "stopped" });
    await act(box, "resume");
    expect(await marksOf(box)).toBe(FILES);
  },

  async "a write that was acknowledged survives the death of the sandbox, which is reported"({ box, lab }) {
    await box.write("last-words", "kept");
    await reboot(lab.server);
    expect(await box.sh("cat last-words")).toBe("kept");
    expect((await box.info()).crashes).toBe(1);
  },

  async "it ends at its lifetime, in the middle of a command"({ api, params }) {
    const box = await api.sandbox(params);
    const running = box.exec("touch begun; sleep 600");
    await box.sh("until [ -e begun ]; do sleep 0.05; done");
    await api.ok("PATCH", box.path, { lifetime_ms: 1000 });
    expect(await running).toMatchObject({ reason: "sandbox_ended" });
    expect(await box.info()).toMatchObject({ state: "ended", state_reason: "expired" });
  },
};
