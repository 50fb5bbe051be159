import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { Supervisor } from "../../src/worker/guest/supervisor.ts";
import { cliWith } from "../cli/support.ts";
import { overHttp } from "../mcp/support.ts";
import { Api, Box } from "../support/api.ts";
import { keeperPids } from "../support/leftovers.ts";
import { until, useServer } from "../support/server.ts";
import { act, reboot } from "./task.ts";

const server = useServer();
const api = new Api(server);
const put = async (box, name, params) => (await api.ok("PUT", `${box.path}/services/${name}`, params)).data;
const listed = async (box) => (await api.ok("GET", `${box.path}/services`)).services;
const reaches = (box, name, check) =>
  until(async () => (await listed(box)).find((each) => each.name === name && check(each)), `${name}: ${check}`);
/** Counts its starts in the home. Reading that does not prompt the supervisor, as listing would. */
const COUNTER = { command: "echo $MARK >> starts; exec sleep 600", env: { MARK: "x" } };
async function expectStarts(box, count) {
  await until(async () => Number(await box.sh("touch starts; grep -c x starts; true")) >= count, `${count} starts`);
  await sleep(700);
  expect(await box.sh("echo $(grep -c x starts) $(pgrep -cx sleep)")).toBe(`${count} 1`);
}

test("each restart policy is followed, more slowly each time, and what a run left behind is killed", async () => {
  const box = await api.sandbox();
  await put(box, "always", { command: "setsid sleep 600 & true" });
  await put(box, "fails", { command: "exit 3", restart: "on_failure" });
  await put(box, "succeeds", { command: "true", restart: "on_failure" });
  await put(box, "Never", { command: "exit 4", restart: "never" });
  const startMs = Date.now();
  await reaches(box, "fails", ({ restarts }) => restarts >= 3);
  expect(Date.now() - startMs).toBeGreaterThan(1500);
  expect(Number(await box.sh("pgrep -cx sleep; true"))).toBeLessThan(2);
  expect(await listed(box)).toMatchObject([
    { name: "always", restarts: expect.toSatisfy((count) => count > 1) },
    { name: "fails", last_exit: { exit_code: 3 } },
    { name: "succeeds", state: "exited", restarts: 0 },
    { name: "never", state: "exited", restarts: 0, last_exit: { exit_code: 4 } },
  ]);
});

test("a service has time to become well, and is replaced when it stays unwell", async () => {
  const box = await api.sandbox();
  const health = { health_command: "test -e well", health_interval_ms: 1000 };
  const { process_id } = await put(box, "web", { command: "sleep 600", ...health });
  await sleep(4000);
  expect(await listed(box)).toMatchObject([{ state: "starting", process_id }]);
  await box.sh("touch well");
  await reaches(box, "web", ({ state }) => state === "running");
  await box.sh("rm well");
  await reaches(box, "web", ({ state }) => state === "unhealthy");
  expect(await reaches(box, "web", ({ restarts }) => restarts === 1)).toMatchObject({ last_exit: { exit_code: 137 } });
});

test("it comes back after every cold start, and is never doubled by a warm one", async () => {
  const box = await api.sandbox();
  await put(box, "counter", { ...COUNTER, restart: "never" });
  await expectStarts(box, 1);
  await act(box, "pause", { to_disk: true });
  await act(box, "resume");
  await server.restart();
  await expectStarts(box, 1);
  for (const [files_only, starts] of [
    [false, 1],
    [true, 2],
  ]) {
    const child = new Box(api, (await act(box, "fork", { files_only })).sandboxes[0].sandbox_id);
    await expectStarts(child, starts);
    await child.close();
  }
  const coldStarts = [
    () => act(box, "stop").then(() => act(box, "start")),
    () => act(box, "update-image"),
    () => reboot(server),
    async () => {
      process.kill(keeperPids(`${server.home}/sandboxes/${box.id}`)[0], "SIGKILL");
      await until(async () => (await box.info()).crashes === 2, "the crash");
      await until(async () => (await box.info()).memory === "resident", "a boot that no call asked for");
    },
  ];
  for (const [index, coldStart] of coldStarts.entries()) {
    await coldStart();
    await expectStarts(box, index + 2);
  }
});

test("replacing, removing and rolling back leave exactly the listed services, and a bad one changes nothing", async () => {
  const box = await api.sandbox();
  await put(box, "counter", COUNTER);
  await expectStarts(box, 1);
  await put(box, "counter", COUNTER);
  await expectStarts(box, 2);
  const bad = await api.call("PUT", `${box.path}/services/counter`, { command: "true", user: "nobody-at-all" });
  expect(bad).toMatchObject({ error: "unknown_user" });
  await expectStarts(box, 3);
  const { snapshot_id } = await act(box, "snapshot");
  await api.ok("DELETE", `${box.path}/services/counter`);
  expect(await api.call("DELETE", `${box.path}/services/counter`)).toMatchObject({ error: "process_not_found" });
  await sleep(1100);
  expect([await listed(box), (await box.exec("pgrep -x sleep")).exit_code]).toEqual([[], 1]);
  await act(box, "rollback", { snapshot: snapshot_id, files_only: true });
  await expectStarts(box, 4);
  await api.ok("DELETE", `/snapshots/${snapshot_id}`);
});

test("the command line and MCP manage them too", async () => {
  const box = await (await overHttp(server)).sandbox();
  await box.data("keep_running", { action: "start", name: "one", command: "sleep 600" });
  const { stdout, stderr, code } = await cliWith(() => server.env).script(`set -e; id=${box.sandbox_id}
corral service start $id two --restart never --health true --health-interval 1s -e A=b -- sleep 600 >/dev/null
corral service list $id | cut -c1-4; corral service remove $id one`);
  expect([code, stdout], stderr).toEqual([0, "NAME\none \ntwo \n"]);
  expect(await box.data("keep_running", { action: "list" })).toMatchObject({ services: [{ name: "two" }] });
  await box.data("keep_running", { action: "remove", name: "two" });
  await expect.poll(() => box.sh("pgrep -cx sleep; true")).toBe("0\n");
});

test("a bad replacement brings back even a service that is never restarted", async () => {
  const box = await api.sandbox();
  await put(box, "counter", { ...COUNTER, restart: "never" });
  await expectStarts(box, 1);
  await api.call("PUT", `${box.path}/services/counter`, { command: "true", cwd: "missing" });
  await expectStarts(box, 2);
});

test("a health check that cannot be started counts as a failure", async () => {
  const box = await api.sandbox();
  await box.sh("mkdir app");
  await put(box, "web", { command: "sleep 600", cwd: "app", health_command: "true", health_interval_ms: 1000 });
  await reaches(box, "web", ({ state }) => state === "running");
  await box.sh("rmdir app");
  await reaches(box, "web", ({ state }) => state !== "running");
});

test("a sandbox that cannot boot is not tried again at every tick", async () => {
  const list = vi.fn().mockRejectedValue(new CorralError("sandbox_unavailable", "The sandbox could not boot."));
  const premises = { commands: { list }, services: () => [{ isOver: false }], save() {}, mayRun: () => true };
  const supervisor = new Supervisor(premises as never);
  supervisor.begin();
  await sleep(1800);
  supervisor.rest();
  expect(list).toHaveBeenCalledOnce();
});
