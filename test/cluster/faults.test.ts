/** One fault after another, under load. The cases share a cluster and its books, so they run in order. */
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { act, EVERYTHING, mark, marksOf, tell } from "../state/task.ts";
import type { Api, Box } from "../support/api.ts";
import { decoy } from "../support/decoys.ts";
import { isGroupFrozen } from "../support/machine.ts";
import { eventually, ImpatientApi, LIMIT_CENTS, Load, newKey, SHAPE } from "./load.ts";
import { NODES, setLink } from "./machines.ts";
import { PATIENCE_MS, useRelease } from "./release.ts";

const SLICE_MS = 8000;
/** The keeper is a process, and must be scheduled before it can freeze anything. */
const FREEZE_SLACK_MS = 1000;
const DECOY_IP = "11.0.0.2";
vi.setConfig({ testTimeout: 3 * PATIENCE_MS });

const small = { resources: { requests: { cpu: "100m" } } };
// A session costs a tenth of a cent a second, and nothing while it is paused.
const prices = { slice_ms: SLICE_MS, gib_hour_cents: 1440, storage_gib_month_cents: 0 };
const release = useRelease({ api: small, worker: small, settings: { prices, pool: { size: 1, max_size: 1 } } });
const load = new Load(release);
const owner = new ImpatientApi(release, "ownerKey");
const witnesses: Box[] = [];
let api: Api;
let veteran: Box;

const expectSoon = (box: Box, expected: object) =>
  eventually(async () => {
    const info = await box.info();
    expect(info).toMatchObject(expected);
    return info;
  });

/** A session that has never been saved, on a node that must be the only open one. Its task holds 42 in memory. */
async function witnessOn(node: string): Promise<Box> {
  const box = await eventually(async () => {
    const made = await api.create({ ...SHAPE, lifetime_ms: 3_600_000, auto_sleep_ms: 0, network: "public" });
    const info = await made.info();
    if (info.node === node && info.saved_at === null) return made;
    await made.close();
    throw new Error(`It was put on ${info.node}.`);
  });
  witnesses.push(box);
  await tell(await mark(box), 41);
  return box;
}

async function whileCordoned<Result>(node: string, work: () => Promise<Result>): Promise<Result> {
  await release.kubectl("cordon", node);
  return work().finally(() => release.kubectl("uncordon", node));
}

async function expectIntact(box: Box, where = {}) {
  await expectSoon(box, { state: "running", ...where });
  expect(await eventually(() => marksOf(box))).toBe(EVERYTHING);
  expect((await eventually(() => tell(box, 0))).sum).toBe(42);
  expect((await eventually(() => box.info())).crashes).toBe(0);
}

/** Notes the time in a file whenever it runs, and tells the decoy. */
const beacon = (name: string, port: number) => `
import socket, time
while True:
    now = round(time.time() * 1000)
    with open("/tmp/ticks", "a") as ticks: print(now, file=ticks)
    try:
        with socket.create_connection(("${DECOY_IP}", ${port}), 0.3) as out: out.sendall(f"${name} {now}".encode())
    except OSError: pass
    time.sleep(0.3)`;

beforeAll(async () => {
  api = await newKey(release, { monthly_limit_cents: 100_000 });
  veteran = await whileCordoned("node-2", () => witnessOn("node-1"));
  load.start();
  await load.awaitProgress();
});
afterAll(async () => {
  await load.stop();
  for (const box of witnesses) await box.close();
});

test("each replica is killed in turn, and so the leader is", async () => {
  for (const { name, restarts } of await release.pods("api")) {
    release.kill("api", name);
    await load.awaitProgress();
    await release.awaitHealth();
    expect(await release.pods("api")).toContainEqual(expect.objectContaining({ name, restarts: restarts + 1 }));
  }
  const { cost_cents } = await veteran.info();
  await eventually(async () => expect((await veteran.info()).cost_cents).toBeGreaterThan(cost_cents));
  await expectIntact(veteran, { node: "node-1" });
});

test("a drained node's sandboxes carry on elsewhere, with their memory and files", async () => {
  onTestFinished(async () => void (await release.kubectl("uncordon", "node-1")));
  await release.kubectl("drain", "node-1", "--ignore-daemonsets", "--delete-emptydir-data");
  await expectIntact(veteran, { node: "node-2" });
  const emptied = expect.objectContaining({ name: "node-1", sandboxes: 0, volumes: 0 });
  await eventually(async () => expect((await owner.ok("GET", "/nodes")).nodes).toContainEqual(emptied));
  await eventually(async () => expect(release.hasCopy("node-1", veteran.id)).toBe(false));
  await load.awaitProgress();
});

test("an upgrade replaces every pod, and sandboxes keep their memory and files", async () => {
  const names = async () => [...(await release.pods("api")), ...(await release.pods("worker"))].map(({ name }) => name);
  const before = await names();
  await release.upgrade({ settings: { limits: { max_sandboxes: 999 } } });
  expect((await names()).filter((name) => before.includes(name))).toEqual([]);
  await expectIntact(veteran);
  await load.awaitProgress();
});

test("a node that is cut off runs nothing unpaid and nothing twice", async () => {
  const heard: { name: string; atMs: number; node: string }[] = [];
  const listener = createServer((socket) =>
    socket.once("data", (bytes) => {
      const [name, atMs] = String(bytes).split(" ");
      heard.push({ name, atMs: Number(atMs), node: `node-${socket.remoteAddress?.split(".")[2]}` });
    }),
  );
  const { port } = await decoy(listener, 0, DECOY_IP);
  const lastHeardMs = (name: string, node: string) =>
    heard.findLast((each) => each.name === name && each.node === node)?.atMs ?? 0;
  const awaitBeacon = (name: string, node: string, sinceMs = Date.now()) =>
    eventually(async () => expect(lastHeardMs(name, node), `${name} on ${node}`).toBeGreaterThan(sinceMs));

  const [saved, unsaved] = await whileCordoned("node-1", async () => {
    const boxes = [await witnessOn("node-2"), await witnessOn("node-2")];
    await boxes[0].start(["python3", "-c", beacon("saved", port)]);
    await boxes[1].start(["python3", "-c", beacon("unsaved", port)]);
    await awaitBeacon("saved", "node-2");
    await act(boxes[0], "pause", { to_disk: true });
    await act(boxes[0], "resume");
    await expectIntact(veteran, { node: "node-2" });
    return boxes;
  });
  expect((await tell(saved, 100)).sum).toBe(142);
  // So that the replica that is cut off too is the leader.
  const replicas = await release.pods("api");
  expect(replicas.map(({ node }) => node).sort()).toEqual(NODES);
  release.kill("api", replicas.find(({ node }) => node === "node-1").name);
  await load.awaitProgress();
  await release.awaitHealth();
  for (const name of ["saved", "unsaved"]) await awaitBeacon(name, "node-2");
  const groups = [saved, unsaved].map((box) => release.cgroupOf(box.id));

  onTestFinished(async () => void (await setLink("node-2", "up")));
  await setLink("node-2", "down");
  const cutAtMs = Date.now();
  const lost = { state: "paused", state_reason: "node_lost", node: "node-2" };
  const costs = [await expectSoon(saved, lost), await expectSoon(unsaved, lost)].map((info) => info.cost_cents);
  await eventually(async () => expect(groups.map(isGroupFrozen)).toEqual([true, true]));
  const usedUs = groups.map((group) => group.cpuUs());
  await load.awaitProgress();
  await sleep(2 * SLICE_MS);
  expect(groups.map((group) => group.cpuUs())).toEqual(usedUs);
  expect([await expectSoon(saved, lost), await expectSoon(unsaved, lost)].map((info) => info.cost_cents)).toEqual(
    costs,
  );

  const restore = (box: Box) => eventually(() => api.call("POST", `${box.path}/resume`, { restore: true }));
  expect(await restore(unsaved)).toMatchObject({ ok: false });
  expect(await restore(saved)).toMatchObject({ ok: true, data: { state: "running", node: "node-1" } });
  expect(await eventually(() => marksOf(saved))).toBe(EVERYTHING);
  expect((await eventually(() => tell(saved, 0))).sum).toBe(42);
  await awaitBeacon("saved", "node-1");

  const healedAtMs = Date.now();
  await setLink("node-2", "up");
  await release.awaitHealth();
  for (const box of [unsaved, veteran]) await expectIntact(box, { node: "node-2" });
  await awaitBeacon("unsaved", "node-2");
  await eventually(async () => expect(release.hasCopy("node-2", saved.id)).toBe(false));
  const ticks = (await unsaved.sh("cat /tmp/ticks")).split("\n").map(Number);
  const lastTicksMs = [lastHeardMs("saved", "node-2"), ticks.findLast((atMs) => atMs < healedAtMs)];
  for (const atMs of lastTicksMs) expect(atMs - cutAtMs).toBeLessThan(SLICE_MS + FREEZE_SLACK_MS);
  await expectSoon(saved, { state: "running", node: "node-1" });
  for (const box of [saved, unsaved]) await box.close();
  await load.awaitProgress();
});

test("PostgreSQL crashes, stays down for longer than a lease, and no pod has to restart", async () => {
  const restarts = async () => (await release.pods("api")).map((pod) => `${pod.name} ${pod.restarts}`);
  const before = await restarts();
  const group = release.cgroupOf(veteran.id);
  await release.postgres.halt("immediate");
  await eventually(async () => expect(isGroupFrozen(group)).toBe(true)).finally(() => release.postgres.start());
  await load.awaitProgress();
  await release.awaitHealth();
  await expectIntact(veteran);
  expect(await restarts()).toEqual(before);
});

test("every acknowledged charge is in the books once, and no limit was passed", async () => {
  await load.stop();
  for (const box of witnesses) await box.close();
  const settled = { balanced: true, faults: [], open_holds: 0, held_cents: 0 };
  await eventually(async () => expect(await owner.ok("POST", "/ledger/verify")).toMatchObject(settled));

  const booked = [];
  for (const key of load.keys) {
    const { entries } = await (await key.raw("GET", "/history/export?format=json")).json();
    const { spent_cents } = await key.account();
    expect(spent_cents).toBeLessThanOrEqual(LIMIT_CENTS);
    expect(entries.reduce((sum, entry) => sum + entry.charged_cents, 0)).toBeCloseTo(spent_cents, 4);
    expect(entries.filter(({ outcome }) => outcome === "running")).toEqual([]);
    booked.push(...entries.filter((entry) => entry.intent && (entry.outcome === "ok" || entry.charged_cents > 0)));
  }
  const line = (intent, { transaction_id, charged_cents }) => `${intent} ${transaction_id} ${charged_cents}`;
  const acknowledged = [...load.receipts].map(([intent, receipt]) => line(intent, receipt));
  expect(booked.map((entry) => line(entry.intent, entry)).sort()).toEqual(acknowledged.sort());
  expect(load.surprises).toEqual([]);
  expect(load.spentKeys).toBeGreaterThanOrEqual(3);
  console.log(
    `${load.receipts.size} receipts, ${load.spentKeys} keys spent to their limits, and these errors:`,
    load.errors,
  );
});
