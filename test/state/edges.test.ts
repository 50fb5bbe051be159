import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Api, Box } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { act, EVERYTHING, mark, marksOf } from "./task.ts";

const server = useServer();
const owner = new Api(server, "ownerKey");
const change = (agent, policy) => owner.ok("PATCH", `/keys/${agent.name}`, policy);

test("a resume or start that is refused for money loads nothing", async () => {
  const agent = await owner.withNewKey();
  const [saved, stopped] = [await agent.sandbox(), await agent.sandbox()];
  await act(saved, "pause", { to_disk: true });
  await act(stopped, "stop");
  await change(agent, { monthly_limit_cents: 0 });
  for (const box of [saved, stopped]) {
    expect(await agent.call("POST", `${box.path}/resume`)).toMatchObject({ error: "sandbox_paused" });
  }
  expect([await saved.info(), await stopped.info()]).toMatchObject([{ memory: "on_disk" }, { memory: "none" }]);
});

test("copying a paused sandbox again and again does not let it run", async () => {
  const box = await mark(await (await owner.withNewKey()).sandbox());
  await box.start([
    "python3",
    "-c",
    "import time\nlog = open('ticks', 'w', 1)\nwhile True: print(time.time(), file=log); time.sleep(0.001)",
  ]);
  await box.sh("until [ -s ticks ]; do sleep 0.05; done");
  await act(box, "pause");
  await act(box, "snapshot");
  const fromMs = Date.now();
  for (const files_only of [true, false, true]) await act(box, "snapshot", { files_only });
  const [{ sandbox_id }] = (await act(box, "fork")).sandboxes;
  const toMs = Date.now();
  await act(box, "resume");
  const ticks = (await box.sh("sleep 0.1; cat ticks")).split("\n").map((seconds) => Number(seconds) * 1000);
  expect(ticks.filter((atMs) => atMs > fromMs && atMs < toMs)).toHaveLength(0);
  expect(ticks.some((atMs) => atMs > toMs)).toBe(true);
  const child = new Box(box.api, sandbox_id);
  expect([await marksOf(box), await marksOf(child)]).toEqual([EVERYTHING, EVERYTHING]);
  await child.close();

  await act(box, "pause");
  await act(box, "snapshot");
  await server.restart();
  await act(box, "resume");
  expect(await marksOf(box)).toBe(EVERYTHING);
});

test("a sandbox whose limit is raised while it is being saved goes on without a call", async () => {
  // The next renewal of its lease would load it too, so that comes only after both waits have run out.
  await server.restart({ CORRAL_SLEEP_TO_DISK_AFTER_MS: "0", CORRAL_PRICES_SLICE_MS: "180000" });
  const agent = await owner.withNewKey();
  const box = await agent.sandbox();
  await box.sh("head -c 200M /dev/urandom > /tmp/ballast");
  await change(agent, { monthly_limit_cents: 0 });
  await until(() => existsSync(join(server.home, "sandboxes", box.id, "held-still")), "the save");
  await change(agent, { monthly_limit_cents: 5 });
  await until(() => !existsSync(join(server.home, "sandboxes", box.id, "held-still")), "it to be let go", 30_000);
  await until(async () => (await box.info()).memory === "resident", "its memory", 30_000);
  await server.restart();
});

test("a key with no money left takes no snapshot", async () => {
  const agent = await owner.withNewKey();
  const box = await agent.sandbox();
  await change(agent, { monthly_limit_cents: 0 });
  expect(await agent.call("POST", `${box.path}/snapshot`)).toMatchObject({ error: "monthly_limit" });
  await change(agent, { monthly_limit_cents: 1 });
  await act(box, "snapshot");
});

test("in the owner's rollback of another key's sandbox, a name means that key's snapshot", async () => {
  const own = await owner.sandbox();
  await own.sh("echo owner > whose");
  await act(own, "snapshot", { name: "good" });
  const box = new Box(owner, (await (await owner.withNewKey()).sandbox()).id);
  await box.sh("echo agent > whose");
  expect(await owner.call("POST", `${box.path}/rollback`, { snapshot: "good" })).toMatchObject({
    error: "snapshot_not_found",
  });
  await act(box, "snapshot", { name: "good" });
  await box.sh("rm whose");
  await act(box, "rollback", { snapshot: "good" });
  expect(await box.sh("cat whose")).toBe("agent");
});

test("under a limit on lifetime that it has already passed, neither a pause nor a resume ends a sandbox", async () => {
  const agent = await owner.withNewKey();
  const box = await agent.sandbox();
  const { expires_at } = await box.info();
  await box.sh("sleep 1");
  await change(agent, { max_lifetime_ms: 1000 });
  expect(await act(box, "pause")).toMatchObject({ state: "paused", expires_at });
  expect(await agent.call("POST", `${box.path}/resume`)).toMatchObject({ error: "quota_exceeded" });
  await change(agent, { max_lifetime_ms: null });
  expect(await act(box, "resume")).toMatchObject({ state: "running" });
});

test("a pause on timeout is refused where the key's limit would end the sandbox at that moment", async () => {
  const agent = await owner.withNewKey({ max_lifetime_ms: 60_000 });
  expect(await agent.call("POST", "/sandboxes", { on_timeout: "pause" })).toMatchObject({ error: "quota_exceeded" });
  await agent.sandbox({ on_timeout: "pause", lifetime_ms: 30_000 });
});

test("commands that have ended leave nothing in the saved memory", async () => {
  const box = await (await owner.withNewKey()).sandbox();
  const kernelBytes = async () => {
    await act(box, "pause", { to_disk: true });
    const { size } = statSync(join(server.home, "sandboxes", box.id, "memory", "checkpoint.img"));
    await act(box, "resume");
    return size;
  };
  await box.sh("true");
  const before = await kernelBytes();
  for (let count = 0; count < 30; count++) await box.sh("true");
  expect((await kernelBytes()) - before).toBeLessThan(30 * 10_000);
});
