import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeEach, expect, onTestFailed, test } from "vitest";
import { Sandbox } from "../../src/sdk/node.ts";
import { makeImage } from "../gate/registry.ts";
import { act, EVERYTHING, FILES, mark, marksOf, tell } from "../state/task.ts";
import { Api, Box } from "../support/api.ts";
import { isFrozen } from "../support/machine.ts";
import { queryOnce } from "../support/postgres.ts";
import { until } from "../support/server.ts";
import { tarOf } from "../support/tars.ts";
import { build, run } from "../templates/support.ts";
import { corral, useCluster } from "./support.ts";

const SLICE_MS = 8000;
const cluster = useCluster({
  env: { CORRAL_PRICES_SLICE_MS: `${SLICE_MS}`, CORRAL_CLUSTER_DRAIN_MS: "40000" },
});
const [api, owner] = [new Api(cluster), new Api(cluster, "ownerKey")];
const AWAKE = { auto_sleep_ms: 0 };

const workerOf = async (box) => {
  const { node } = await box.info();
  return cluster.workers.find(({ name }) => name === node);
};
const hasCopy = (worker, box) => existsSync(join(worker.home, "sandboxes", box.id));
const becomes = (box, fields) => expect.poll(() => box.info(), { timeout: 90_000 }).toMatchObject(fields);

/** Waits until every replica has it in reach. */
async function bringBack(worker, act) {
  const count = ({ log }) =>
    log.split(`"node":"${worker.name}"`).filter((rest) => /^[^\n]*is in reach/.test(rest)).length;
  const before = cluster.replicas.map(count);
  await act();
  await until(() => cluster.replicas.every((replica, index) => count(replica) > before[index]), "it to be in reach");
}

// So that one failure does not become many.
beforeEach(async () => {
  for (const worker of cluster.workers) if (!worker.isRunning) await bringBack(worker, () => worker.start());
});

afterEach(async () => {
  onTestFailed(() =>
    console.error(
      cluster.log
        .split("\n")
        .filter((line) => /"level":[45]0/.test(line))
        .slice(-8),
    ),
  );
  expect((await owner.ok("POST", "/ledger/verify")).faults).toEqual([]);
});

test("a worker that is told to stop hands over all that it has, with its memory, network and files", async () => {
  await api.ok("POST", "/volumes", { name: "data", size_mib: 16 });
  await build(api, { name: "tool", steps: [run("echo built > /built")] });
  const image = await makeImage([[{ name: "greeting", content: "hello" }]]);
  await api.ok("PUT", "/images?name=app:1", undefined, { body: await image.ociArchive() });
  const session = await mark(await api.sandbox({ ...AWAKE, template: "tool", network: { allow: ["in-hosts.test"] } }));
  const withVolume = await api.sandbox({ ...AWAKE, volumes: [{ name: "data" }] });
  const onImage = await api.sandbox({ ...AWAKE, image: "app:1" });
  const oneOff = new Box(api, (await api.buy("sandbox-create")).data.sandbox_id);
  const paused = await api.sandbox();
  const all = [session, withVolume, onImage, oneOff, paused];
  for (const box of all) await box.sh("echo remembered > /tmp/memory");
  await withVolume.sh("echo stored > /mnt/data/file");
  await act(paused, "pause");

  // Both in turn, so that each sandbox moves, wherever it began.
  for (const worker of cluster.workers) {
    const slow = session.sh("sleep 1; echo finished");
    await sleep(300);
    await worker.signal("SIGTERM");
    expect(await slow).toBe("finished");
    expect([worker.child.exitCode, all.filter((box) => hasCopy(worker, box))]).toEqual([0, []]);
    await bringBack(worker, () => worker.start());
  }

  await becomes(session, { state: "running", node: "node-0", crashes: 0 });
  expect(await paused.info()).toMatchObject({ state: "paused", state_reason: "requested", node: null });
  await act(paused, "resume");
  for (const box of all) expect(await box.sh("echo $(</tmp/memory)")).toBe("remembered");
  expect([await marksOf(session), await session.sh("cat /built")]).toEqual([EVERYTHING, "built"]);
  expect(await session.sh("getent hosts in-hosts.test")).toContain("in-hosts.test");
  expect(await withVolume.sh("cat /mnt/data/file")).toBe("stored");
  expect(await onImage.sh("echo $(</greeting)")).toBe("hello");
  await oneOff.close();
});

test("the SDK follows a command's output across a move, with no byte lost or doubled", async () => {
  const sandbox = await Sandbox.create({ url: cluster.url, apiKey: cluster.key });
  const box = new Box(api, sandbox.id);
  const counting = await sandbox.start(
    "for n in $(seq 40); do echo $n; sleep 0.1; done; until [ -e go ]; do sleep 0.1; done; echo end",
  );
  const result = Readable.from(counting.output()).toArray();
  const worker = await workerOf(box);
  await worker.signal("SIGTERM");
  await box.sh("touch go");
  const numbers = Array.from({ length: 40 }, (_, index) => `${index + 1}\n`).join("");
  expect((await result).map(({ data }) => data).join("")).toBe(`${numbers}end\n`);
  await sandbox.close();
  await bringBack(worker, () => worker.start());
});

test("a snapshot, a backup and a stopped sandbox need no node in particular", async () => {
  const box = await mark(await api.sandbox(AWAKE));
  const first = await workerOf(box);
  const { snapshot_id } = await act(box, "snapshot");
  await act(box, "stop");
  await becomes(box, { state: "stopped", node: null, memory: "none" });
  await first.signal("SIGTERM");

  expect(await marksOf(await api.sandbox({ snapshot: snapshot_id }))).toBe(EVERYTHING);
  const backup = await (await api.raw("GET", `/snapshots/${snapshot_id}/export`)).arrayBuffer();
  await owner.ok("POST", "/snapshots/import?name=again&key=default", undefined, { body: backup });
  expect(await marksOf(await api.sandbox({ snapshot: "again" }))).toBe(EVERYTHING);
  await act(box, "resume");
  expect(await marksOf(box)).toBe(FILES);
  const { nodes } = JSON.parse(
    corral(["cluster", "nodes", "--json"], { CORRAL_URL: cluster.url, CORRAL_API_KEY: cluster.ownerKey }),
  );
  expect(nodes.find(({ name }) => name === first.name)).toMatchObject({ state: "out_of_reach", sandboxes: 0 });
  expect(nodes.find(({ name }) => name !== first.name)).toMatchObject({ state: "ready", sandboxes: 3 });
  expect(await api.call("GET", "/nodes")).toMatchObject({ error: "forbidden" });
  await bringBack(first, () => first.start());
});

test("a build copies from a context that was sent to another replica", async () => {
  const body = await tarOf([{ name: "note", content: "from the context" }]);
  const { context } = (await api.ok("POST", "/build-contexts", undefined, { body })).data;
  const request = { name: "copied", context, dockerfile: "FROM base\nCOPY note /note" };
  await build(api, request);
  expect((await build(api, request)).cached).toBe(1);
  expect(await (await api.sandbox({ template: "copied" })).sh("cat /note")).toBe("from the context");
});

test("a large file goes in through one replica and out through the other", async () => {
  const [box, bytes] = [await api.sandbox(), randomBytes(20 * 2 ** 20)];
  expect((await box.write("large", bytes)).status).toBe(200);
  expect((await box.read("large")).equals(bytes)).toBe(true);
});

test("a cut-off node's sandboxes stop with their meters, and one that is restored never runs there again", async () => {
  const saved = await mark(await api.sandbox(AWAKE));
  await act(saved, "pause", { to_disk: true });
  await act(saved, "resume");
  expect((await tell(saved, 10)).sum).toBe(11);
  const worker = await workerOf(saved);
  // A fork stays on its parent's node.
  const unsaved = new Box(api, (await act(saved, "fork")).sandboxes[0].sandbox_id);
  worker.cutOff();

  for (const box of [saved, unsaved]) await becomes(box, { state: "paused", state_reason: "node_lost" });
  for (const box of [saved, unsaved]) await until(() => isFrozen(worker.home, box.id), "the freezer", 1000);
  const { cost_cents } = await unsaved.info();
  expect(await unsaved.tryExec("true")).toMatchObject({
    error: "sandbox_paused",
    message: expect.stringMatching(/out of reach/),
  });
  const resume = (box, body) => api.call("POST", `${box.path}/resume`, body);
  expect(await resume(saved, {})).toMatchObject({ error: "sandbox_paused", message: expect.stringMatching(/restore/) });
  expect(await resume(unsaved, { restore: true })).toMatchObject({
    message: expect.stringMatching(/never been saved/),
  });
  await until(async () => (await resume(saved, { restore: true })).ok, "its lease to have run out");
  expect(await saved.info()).toMatchObject({
    state: "running",
    crashes: 1,
    last_crash: expect.stringMatching(/went back to its save/),
  });
  expect((await tell(saved, 0)).sum).toBe(1);
  expect((await unsaved.info()).cost_cents).toBe(cost_cents);

  await bringBack(worker, () => worker.heal());
  await becomes(unsaved, { state: "running", state_reason: null, crashes: 0 });
  expect((await tell(unsaved, 0)).sum).toBe(11);
  await until(() => !hasCopy(worker, saved), "the old copy to go");
  await unsaved.close();
});

test("a volume goes back only with its sandbox, and a change of network reaches a node that missed it", async () => {
  await api.ok("POST", "/volumes", { name: "notes", size_mib: 16 });
  const box = await api.sandbox({ ...AWAKE, volumes: [{ name: "notes" }], network: { allow: ["in-hosts.test"] } });
  await box.sh("echo saved > /mnt/notes/file");
  await act(box, "pause", { to_disk: true });
  await act(box, "resume");
  await box.sh("echo later > /mnt/notes/file; getent hosts in-hosts.test");
  const worker = await workerOf(box);
  await bringBack(worker, async () => {
    worker.cutOff();
    const narrowing = api.call("PATCH", box.path, { network: "none" });
    await becomes(box, { state_reason: "node_lost", network: "none" });
    await until(
      () =>
        cluster.replicas.every(({ log }) => log.lastIndexOf("worker is out of reach") > log.lastIndexOf("is in reach")),
      "both to hang up",
    );
    worker.heal();
    await narrowing;
  });
  await until(
    async () => (await box.tryExec("getent hosts in-hosts.test")).data?.exit_code === 2,
    "the network to be shut",
  );
  expect(await box.sh("cat /mnt/notes/file")).toBe("later");

  await worker.crash();
  await until(async () => (await api.call("POST", `${box.path}/resume`, { restore: true })).ok, "its lease to run out");
  expect([await box.sh("cat /mnt/notes/file"), (await box.info()).node === worker.name]).toEqual(["saved", false]);
  await bringBack(worker, () => worker.start());
});

test("a worker that dies loses its sandboxes' processes and none of their files, and they are told", async () => {
  const box = await mark(await api.sandbox(AWAKE));
  const worker = await workerOf(box);
  await worker.crash();
  await bringBack(worker, () => worker.start());
  await becomes(box, { state: "running", state_reason: null });
  expect([await marksOf(box), (await box.info()).crashes]).toEqual([FILES, 1]);
});

test("replicas that race for one budget admit exactly what it has room for", async () => {
  const tight = await api.withNewKey({ monthly_limit_cents: 13 });
  const replies = await Promise.all(Array.from({ length: 40 }, () => tight.buy("sandbox-create")));
  const made = replies.filter(({ ok }) => ok);
  expect([made.length, new Set(replies.flatMap(({ error }) => error ?? []))]).toEqual([3, new Set(["monthly_limit"])]);
  for (const { data } of made) await new Box(tight, data.sandbox_id).close();
  expect(await tight.account()).toMatchObject({ spent_cents: 12, held_cents: 0 });
});

test("twins at two replicas are carried out once", async () => {
  const box = await api.sandbox();
  const init = { headers: { "idempotency-key": "twin" } };
  const twin = () => api.ok("POST", `${box.path}/exec`, { command: "sleep 0.5; echo ran >> count" }, init);
  const [first, second] = await Promise.all([twin(), twin()]);
  expect([first.transaction_id, await box.sh("cat count")]).toEqual([second.transaction_id, "ran"]);
});

test("when a replica dies its calls are failed for nothing, and the other acts on each deadline once", async () => {
  for (const replica of cluster.replicas) {
    const own = await api.withNewKey();
    const there = new Api(replica, own.key);
    const session = await own.create({ ...AWAKE, lifetime_ms: SLICE_MS });
    const oneOff = new Box(there, (await own.buy("sandbox-create")).data.sandbox_id);
    const cutShort = oneOff.tryExec("touch begun; sleep 600").catch(() => "cut short");
    await until(async () => (await own.account()).held_cents >= 2, "the command's hold");
    await replica.crash();

    expect(await cutShort).toBe("cut short");
    await becomes(session, { state: "ended", state_reason: "expired" });
    await until(async () => (await own.account()).held_cents === 1, "the hold to be given back");
    const history = await own.history();
    expect(history.filter(({ action }) => action === "close")).toHaveLength(1);
    expect(history.find(({ action }) => action === "sandbox-exec")).toMatchObject({
      outcome: "failed",
      charged_cents: 0,
    });
    await new Box(own, oneOff.id).close();
    await replica.start();
  }
});

test("sandboxes run on through a restart of PostgreSQL", async () => {
  const box = await mark(await api.sandbox(AWAKE));
  await cluster.postgres.restart("immediate");
  for (const replica of cluster.replicas) {
    await until(async () => (await new Box(new Api(replica), box.id).tryExec("true")).ok, "the database");
  }
  const leaseOf = async () =>
    (await queryOnce(cluster.databaseUrl, `select lease_until_ms from tabs where sandbox_id = '${box.id}'`))[0];
  const before = await leaseOf();
  await until(async () => (await leaseOf()).lease_until_ms > before.lease_until_ms, "a renewal");
  expect(await marksOf(box)).toBe(EVERYTHING);
});
