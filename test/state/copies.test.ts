import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Sandbox } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { Api, Box } from "../support/api.ts";
import { until, useServer, WITH_POOL } from "../support/server.ts";
import { act, EVERYTHING, FILES, mark, marksOf, tell } from "./task.ts";

const server = useServer({ env: WITH_POOL });
const api = new Api(server);
const stored = () => readdirSync(join(server.home, "snapshots"));
const childrenOf = async (box, params) =>
  (await act(box, "fork", params)).sandboxes.map(({ sandbox_id }) => new Box(box.api, sandbox_id));

test("a Python process holding data is forked ten times, and each child goes its own way", async () => {
  const agent = await api.withNewKey();
  const parent = await mark(await agent.sandbox({ env: { GREETING: "hi" }, metadata: { job: "a" } }));
  await tell(parent, 100);
  const request = { service: "local", action: "fork", params: { sandbox_id: parent.id, count: 10 } };
  expect(await agent.ok("POST", "/quote", request)).toMatchObject({ price_cents: 80 });
  const children = await childrenOf(parent, { count: 10, max_cost_cents: 2 });
  const family = [parent, ...children];
  const said = await Promise.all(family.map((box, index) => tell(box, index)));
  expect(said.map(({ sum }) => sum)).toEqual(family.map((_, index) => 101 + index));
  const distinct = (field) => new Set(said.map((each) => each[field])).size;
  expect([distinct("random"), distinct("seeded")]).toEqual([11, 1]);
  expect(await children[6].sh("echo $GREETING $(cat task.log)")).toBe("hi 1 100 7");

  await parent.close();
  expect(await marksOf(children[0])).toBe(EVERYTHING);
  for (const child of children) {
    const { data, charged_cents } = await child.close();
    expect(data).toMatchObject({ origin: parent.id, max_cost_cents: 2, metadata: { job: "a" }, crashes: 0 });
    expect(charged_cents).toBeGreaterThan(0);
  }
  expect([(await agent.account()).held_cents, stored()]).toEqual([0, []]);
});

test("a fork that does not fit as a whole makes nothing", async () => {
  for (const [policy, error] of [
    [{ max_sandboxes: 3 }, "quota_exceeded"],
    [{ monthly_limit_cents: 0.2 }, "monthly_limit"],
  ]) {
    const agent = await api.withNewKey(policy);
    const parent = await agent.sandbox();
    expect(await agent.call("POST", `${parent.path}/fork`, { count: 3 })).toMatchObject({ error });
    expect((await agent.ok("GET", "/sandboxes?state=all")).sandboxes).toHaveLength(1);
  }
});

test("files and memory are taken at one instant, while the source runs on", async () => {
  const box = await api.sandbox();
  const code = `import os\nlog = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND); n = 0
while not os.path.exists("/tmp/done"): os.write(log, b"x"); n += 1
print(n - os.path.getsize("log"), n > 0)`;
  const process = await box.start(["python3", "-c", code]);
  await box.sh("until [ -s log ]; do sleep 0.05; done");
  const following = box.follow(process);
  const [child] = await childrenOf(box, {});
  for (const each of [box, child]) await each.sh("touch /tmp/done");
  expect(String((await following).stdout)).toBe("0 True\n");
  expect(String((await child.follow(process.replace(box.id, child.id))).stdout)).toBe("0 True\n");
  await child.close();
});

test("a snapshot outlives its source and a restart, with its memory or only its files", async () => {
  const source = await mark(await api.sandbox({ memory_mib: 512 }));
  const whole = await act(source, "snapshot", { name: "Whole" });
  await act(source, "pause", { to_disk: true });
  const [files, ofPaused] = [await act(source, "snapshot", { files_only: true }), await act(source, "snapshot")];
  expect([whole, files, ofPaused]).toMatchObject([
    { name: "whole", has_memory: true },
    { has_memory: false },
    { has_memory: true },
  ]);
  expect(await api.call("POST", `${source.path}/snapshot`, { name: "whole" })).toMatchObject({
    error: "already_exists",
  });
  await source.close();
  await server.restart();

  const cases = [
    [{ snapshot: "whole" }, EVERYTHING],
    [{ snapshot: ofPaused.snapshot_id }, EVERYTHING],
    [{ snapshot: "whole", files_only: true, memory_mib: 1024 }, FILES],
    [{ snapshot: files.snapshot_id }, FILES],
  ];
  const made = await Promise.all(cases.map(([params]) => api.sandbox(params)));
  expect(await api.call("POST", "/sandboxes", { snapshot: "whole", memory_mib: 1024 })).toMatchObject({
    error: "invalid_request",
  });
  const stranger = await api.withNewKey();
  expect(await stranger.call("POST", "/sandboxes", { snapshot: whole.snapshot_id })).toMatchObject({
    error: "snapshot_not_found",
  });
  expect((await stranger.ok("GET", "/snapshots")).snapshots).toEqual([]);

  for (const { snapshot_id } of (await api.ok("GET", "/snapshots")).snapshots)
    await api.ok("DELETE", `/snapshots/${snapshot_id}`);
  expect(stored()).toEqual([]);
  expect(await Promise.all(made.map(marksOf))).toEqual(cases.map(([, marks]) => marks));
});

test("a rollback brings back files and memory, under the same id", async () => {
  const box = await mark(await api.sandbox());
  await act(box, "snapshot", { name: "good", retention_ms: 600_000 });
  await tell(box, 50);
  await box.exec("rm ~/mark; sudo rm -rf /etc");
  expect(await act(box, "rollback", { snapshot: "good" })).toMatchObject({ sandbox_id: box.id, state: "running" });
  expect([await marksOf(box), (await tell(box, 1)).sum]).toEqual([EVERYTHING, 2]);
  await act(box, "pause");
  expect(await act(box, "rollback", { snapshot: "good", files_only: true })).toMatchObject({ state: "paused" });
  await act(box, "resume");
  expect(await marksOf(box)).toBe(FILES);
  const other = await api.sandbox({ vcpus: 1 });
  expect(await api.call("POST", `${other.path}/rollback`, { snapshot: "good" })).toMatchObject({
    error: "invalid_request",
  });
  await api.ok("DELETE", "/snapshots/good");
});

test("a snapshot ends with its retention, counts as storage, and carries no rights that its key has lost", async () => {
  const agent = await api.withNewKey();
  const change = (policy) => new Api(server, "ownerKey").ok("PATCH", `/keys/${agent.name}`, policy);
  const box = await agent.sandbox({ disk_mib: 100, network: { allow: ["example.com"] } });
  await act(box, "snapshot", { name: "brief", retention_ms: 8000 });
  await change({ network: "none", max_storage_mib: 101 });
  expect(await agent.call("POST", "/sandboxes", { snapshot: "brief" })).toMatchObject({ error: "network_not_allowed" });
  expect(await agent.call("POST", `${box.path}/snapshot`)).toMatchObject({ error: "quota_exceeded" });
  await until(() => stored().length === 0, "its files to go");
  expect(await agent.call("GET", "/snapshots/brief")).toMatchObject({ error: "snapshot_not_found" });
});

test("the SDK and the command line do the same", async () => {
  await using sandbox = await Sandbox.create({ url: server.url, apiKey: server.key, autoSleepMs: 0 });
  await sandbox.exec("echo one > /tmp/n");
  const [child] = await sandbox.fork();
  expect((await child.exec("cat /tmp/n")).stdout).toBe("one\n");
  await child.close();
  const { stdout, stderr, code } = await cliWith(() => server.env).script(`set -e; id=${sandbox.id}
corral snapshot $id start >/dev/null; corral pause $id --to-disk | grep -o 'paused (requested)'; corral resume $id >/dev/null
corral stop $id | grep -o stopped; corral update-image $id >/dev/null; corral start $id >/dev/null
corral rollback $id start >/dev/null; corral run -q --snapshot start -- cat /tmp/n
corral kill $(corral fork $id --count 2 --files-only); corral snapshots list | grep -c start; corral snapshots remove start`);
  expect([code, stdout], stderr).toEqual([0, "paused (requested)\nstopped\none\n1\n"]);
});

test("a download that a fork interrupts is whole or fails, and is never cut short in silence", async () => {
  await using sandbox = await Sandbox.create({ url: server.url, apiKey: server.key });
  await sandbox.exec("head -c 60M /dev/zero > big");
  const reader = (await sandbox.files.readStream("big")).getReader();
  let bytes = (await reader.read()).value.length;
  await (await sandbox.fork())[0].close();
  const readRest = async () => {
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) bytes += piece.value.length;
    return bytes;
  };
  expect([60 * 2 ** 20, "connection_failed"]).toContain(await readRest().catch(({ code }) => code));
});
