import { freemem } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { leftovers } from "../support/leftovers.ts";
import { cgroupOf, isFrozen } from "../support/machine.ts";
import { until, useServer, WITH_POOL } from "../support/server.ts";
import { act, EVERYTHING, FILES, mark, marksOf, reboot, tell } from "./task.ts";

const server = useServer({ env: { ...WITH_POOL, CORRAL_PRICES_SLICE_MS: "2000" } });
const api = new Api(server);
const reaches = (box, fields) =>
  until(async () => {
    const info = await box.info();
    return Object.entries(fields).every(([name, value]) => info[name] === value) && info;
  }, JSON.stringify(fields));

test("a task survives 20 pauses, a restart of the server and a reboot, and its clock is right", async () => {
  const box = await mark(await api.sandbox());
  for (let cycle = 1; cycle <= 20; cycle++) {
    const to_disk = cycle % 2 === 0;
    const paused = await act(box, "pause", { to_disk });
    expect(paused).toMatchObject({ state: "paused", memory: to_disk ? "on_disk" : "resident", save_failure: null });
    expect(to_disk ? cgroupOf(server.home, box.id).exists : false).toBe(false);
    expect(await box.tryExec("true")).toMatchObject({ error: "sandbox_paused" });
    if (cycle === 5 || cycle === 6) await server.restart();
    if (cycle === 10) await reboot(server);
    await act(box, "resume");
    const beforeMs = Date.now();
    const { sum, nowMs } = await tell(box, 1);
    expect(sum).toBe(cycle + 1);
    expect([nowMs > beforeMs - 200, nowMs < Date.now() + 200]).toEqual([true, true]);
  }
  expect([await marksOf(box), await box.sh("wc -l < task.log"), (await box.info()).crashes]).toEqual([
    EVERYTHING,
    "21",
    0,
  ]);
});

test("a reboot costs a frozen sandbox its memory and nothing else, and it says so", async () => {
  const box = await mark(await api.sandbox());
  await act(box, "pause");
  await reboot(server);
  expect(await act(box, "resume")).toMatchObject({ crashes: 1, last_crash: expect.stringContaining("reboot") });
  expect(await marksOf(box)).toBe(FILES);
});

test("stop and start keep the files, and an image update only the home", async () => {
  const box = await mark(await api.sandbox());
  expect(await act(box, "stop")).toMatchObject({ state: "stopped", memory: "none" });
  expect(await box.tryExec("true")).toMatchObject({
    error: "sandbox_paused",
    message: expect.stringMatching(/Start it/),
  });
  expect(await act(box, "start")).toMatchObject({ state: "running", crashes: 0 });
  expect(await marksOf(box)).toBe(FILES);
  await box.sh("sudo rm /usr/bin/git");
  expect(await act(box, "update-image")).toMatchObject({ state: "running", crashes: 0 });
  expect([await marksOf(box), await box.sh("command -v git")]).toEqual(["home", "/usr/bin/git"]);
});

test("a pause stops the lifetime and the meter, and retention ends it instead", async () => {
  const box = await api.sandbox({ lifetime_ms: 5000 });
  const { cost_cents } = await act(box, "pause");
  await sleep(5500);
  expect(await box.info()).toMatchObject({ state: "paused", cost_cents });
  expect((await api.account()).held_cents).toBe(0);
  const leftMs = Date.parse((await act(box, "resume")).expires_at) - Date.now();
  expect(leftMs).toBeLessThan(5000);
  await act(box, "pause", { retention_ms: 1000, to_disk: true });
  await reaches(box, { state: "ended", state_reason: "expired" });
});

test("at its timeout a sandbox can be paused rather than killed", async () => {
  const box = await mark(await api.sandbox({ on_timeout: "pause" }));
  await api.ok("PATCH", box.path, { lifetime_ms: 1000 });
  await reaches(box, { state: "paused", state_reason: "timeout" });
  expect(Date.parse((await act(box, "resume")).expires_at) - Date.now()).toBeGreaterThan(3_000_000);
  expect(await marksOf(box)).toBe(EVERYTHING);
});

test("a session falls asleep though it is polled, wakes at a request, and still ends on time", async () => {
  const box = await api.sandbox({ auto_sleep_ms: 1000 });
  const pid = await box.sh("sleep 600 >/dev/null 2>&1 & echo $!");
  const { expires_at } = await reaches(box, { state: "paused", state_reason: "idle" });
  await until(() => isFrozen(server.home, box.id), "the freeze");
  expect((await api.account()).held_cents).toBe(0);
  expect(await Promise.all([box.sh("pgrep -x sleep"), box.write("a", "b")])).toMatchObject([pid, { status: 200 }]);
  expect(await box.info()).toMatchObject({ expires_at });
  await api.ok("PATCH", box.path, { lifetime_ms: 3500 });
  await reaches(box, { state: "ended", state_reason: "expired" });
});

test("turning auto-sleep off wakes a sleeping session, and not a paused one", async () => {
  const box = await api.sandbox({ auto_sleep_ms: 1000 });
  await box.sh("sleep 600 >/dev/null 2>&1 &");
  await reaches(box, { state_reason: "idle" });
  await api.ok("PATCH", box.path, { auto_sleep_ms: 0 });
  expect([(await box.info()).state, isFrozen(server.home, box.id)]).toEqual(["running", false]);
  await act(box, "pause");
  await api.ok("PATCH", box.path, { auto_sleep_ms: 0 });
  expect(await box.info()).toMatchObject({ state: "paused", state_reason: "requested" });
});

test("a command that a stop cuts off is told that it has ended", async () => {
  const box = await api.sandbox();
  const followed = box.follow(await box.start("sleep 600"));
  const running = box.exec("touch begun; sleep 600");
  await box.sh("until [ -e begun ]; do sleep 0.05; done");
  await act(box, "stop");
  const ending = { reason: "sandbox_crashed", signal: "SIGKILL", message: expect.stringContaining("was stopped") };
  expect(await running).toMatchObject(ending);
  expect((await followed).last).toMatchObject(ending);
});

test("a running command or CPU use keeps a session awake, as does turning auto-sleep off", async () => {
  const sleepy = () => api.sandbox({ auto_sleep_ms: 4000 });
  const [quiet, busy, never, idle] = [await sleepy(), await sleepy(), await sleepy(), await sleepy()];
  await quiet.start("sleep 600");
  await busy.sh("(while :; do :; done) >/dev/null 2>&1 &");
  await api.ok("PATCH", never.path, { auto_sleep_ms: 0 });
  await idle.sh("true");
  await reaches(idle, { state_reason: "idle" });
  await sleep(1500);
  for (const box of [quiet, busy, never]) expect((await box.info()).state).toBe("running");
});

test("a resume or a wake that the budget cannot cover is refused, and loses nothing", async () => {
  const agent = await api.withNewKey();
  const limit = (cents) =>
    new Api(server, "ownerKey").ok("PATCH", `/keys/${agent.name}`, { monthly_limit_cents: cents });
  const [paused, asleep] = [await agent.sandbox(), await agent.sandbox({ auto_sleep_ms: 1000 })];
  await reaches(asleep, { state_reason: "idle" });
  await limit(0);
  const { expires_at } = await act(paused, "pause");
  expect(await agent.call("POST", `${paused.path}/resume`)).toMatchObject({ error: "sandbox_paused" });
  expect(await paused.info()).toMatchObject({ state_reason: "requested", expires_at });
  expect(await asleep.tryExec("true")).toMatchObject({
    error: "sandbox_paused",
    message: expect.stringMatching(/limit/),
  });
  await limit(5);
  await act(paused, "resume");
  for (const box of [paused, asleep]) await box.sh("true");
});

test("a one-off cannot pause, sleep or fork", async () => {
  const box = await api.sandbox({ billing: "one_off" });
  for (const action of ["pause", "stop", "fork", "snapshot"]) {
    expect(await api.buy(action, { sandbox_id: box.id })).toMatchObject({ error: "unsupported" });
  }
  expect(await api.buy("sandbox-create", { on_timeout: "pause" })).toMatchObject({ error: "unsupported" });
  expect((await box.info()).auto_sleep_ms).toBe(0);
});

test("pauses, resumes, commands and a kill at once end in one truthful state, and leave nothing", async () => {
  const post = (box, action, body = {}) => api.call("POST", `${box.path}/${action}`, body);
  for (const delayMs of [0, 60, 250]) {
    const box = await api.create();
    await box.start("sleep 600");
    const moves = () => [
      ...[post(box, "pause", { to_disk: true }), box.tryExec("true"), post(box, "resume"), post(box, "snapshot")],
      ...[box.tryExec("true"), post(box, "pause"), post(box, "resume")],
    ];
    const first = await Promise.all(moves());
    const { state } = await box.info();
    expect((await box.tryExec("pgrep sleep")).data?.exit_code).toBe(state === "running" ? 0 : undefined);
    const second = await Promise.all([...moves(), sleep(delayMs).then(() => api.call("DELETE", box.path))]);
    const errors = [...first, ...second].flatMap(({ error }) => error ?? []);
    expect(errors.filter((error) => !["sandbox_paused", "sandbox_ended"].includes(error))).toEqual([]);
    expect((await box.info()).state).toBe("ended");
    await until(() => !leftovers(server.home).join().includes(box.id), "its folder to go");
  }
  expect(await new Api(server, "ownerKey").ok("POST", "/ledger/verify")).toMatchObject({
    balanced: true,
    open_holds: 0,
  });
});

test.each([
  ["after a while", { CORRAL_SLEEP_TO_DISK_AFTER_MS: "500" }],
  ["when memory is short", { CORRAL_LIMITS_MIN_FREE_MEMORY_MIB: String(Math.ceil(freemem() / 2 ** 21)) }],
])("a sleeping sandbox moves to the disk %s, and wakes from there", async (_, env) => {
  await server.restart(env);
  const box = await api.sandbox();
  await box.sh("echo kept > /tmp/mark");
  await api.ok("PATCH", box.path, { auto_sleep_ms: 1000 });
  await reaches(box, { state_reason: "idle", memory: "on_disk" });
  expect(await box.sh("cat /tmp/mark")).toBe("kept");
});
