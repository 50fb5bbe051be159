import { createHash, randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { newId } from "../../src/contract/ids.ts";
import { snapshotKey } from "../../src/contract/nodes.ts";
import { HOUR_MS, MIB } from "../../src/contract/units.ts";
import { Bucket } from "../../src/worker/node/bucket.ts";
import { Depot } from "../../src/worker/node/depot.ts";
import { Sweeper } from "../../src/worker/node/sweeper.ts";
import { startBucket, type TestBucket } from "../support/s3.ts";
import { tarOf } from "../support/tars.ts";
import { move, never, startRelay, startTestNode, TENANT, type TestNode, takeOff } from "./support.ts";

const REMEMBER = "echo kept >~/home; sudo sh -c 'echo kept >/etc/system'; echo kept >/tmp/memory";
const RECALL = "cat ~/home /etc/system /tmp/memory 2>/dev/null | wc -l";

let s3: TestBucket;
let relay: Awaited<ReturnType<typeof startRelay>>;
let depot: Depot;
let a: TestNode;
let b: TestNode;

beforeAll(async () => {
  s3 = await startBucket();
  relay = await startRelay(s3.url);
  // The nodes make this one.
  const bucket = { ...s3, bucket: "made-by-nodes", keepAssets: false };
  [a, b] = await Promise.all([startTestNode({ ...bucket, url: relay.url }), startTestNode(bucket)]);
  depot = new Depot(new Bucket(bucket));
});

afterAll(async () => {
  depot?.bucket.close();
  await Promise.all([a?.end(), b?.end()]).finally(() => {
    relay?.close();
    return s3?.stop();
  });
});

const drafts = ({ home }: TestNode) => readdirSync(join(home, "trash")).filter((name) => name.startsWith(".draft"));

async function buildLayer(node: TestNode, step: string, layerId?: string) {
  const id = await node.make({ isBuild: true, layerId });
  expect(await node.run(id, step)).toBe("");
  const layer = await node.layers.commit(id, { tenant: TENANT, step });
  await node.destroy(id, "It is built.");
  return layer;
}

test("processes, memory, files, services and counters go with a sandbox, there and back", async () => {
  const id = await a.make();
  await a.run(id, REMEMBER);
  const { pid } = await a.computer(id).commands.start({ command: "sleep 1000", env: {} });
  const service = { name: "web", launch: { command: "sleep 2000", env: {} }, restart: "always", health: null } as const;
  await a.computer(id).services.put(service);
  await expect(a.shelve(id)).rejects.toMatchObject({ code: "invalid_request" });

  const save = await takeOff(a, id);
  expect(save.condition).toMatchObject({ memory: "on_disk", crashes: 0 });
  expect(save.meter.cpuUs).toBeGreaterThan(0);
  // The disk's 10 GiB are nearly all holes.
  expect((await depot.label(save.key))?.unpackedBytes).toBeLessThan(200 * MIB);
  await b.fetch(id, save, { withMemory: true });
  expect((await b.survey()).sandboxes).toMatchObject([{ id, isPutAway: true, isUnattended: true }]);
  expect((await b.status(id))?.meter).toMatchObject({ cpuUs: save.meter.cpuUs, awakeMs: save.meter.awakeMs });
  await b.setEgress(id, { network: "none", grants: [] });
  await b.wake(id);
  expect((await b.survey()).sandboxes).toMatchObject([{ id, isPutAway: false, isUnattended: false }]);
  expect(await b.run(id, `${RECALL}; kill -0 ${pid}`)).toBe("3");
  expect(await b.computer(id).services.list()).toMatchObject([{ name: "web" }]);
  expect(readFileSync(join(b.home, "sandboxes", id, "box.json"), "utf8")).not.toContain(a.home);

  await move(id, b, a);
  expect(await a.run(id, RECALL)).toBe("3");

  await expect(a.fetch(id, save, { withMemory: true })).rejects.toThrow(/older copy/);
  expect(await a.run(id, RECALL)).toBe("3");
  await a.destroy(id, "It is a stray.");
  await a.fetch(id, save, { withMemory: false, loss: "its node was lost" });
  await a.wake(id);
  expect(await a.run(id, RECALL)).toBe("2");
  const after = await a.status(id);
  expect(after?.condition).toMatchObject({ crashes: 1, lastCrash: "its node was lost" });
  expect(after?.meter.cpuUs).toBeGreaterThan(save.meter.cpuUs);
  await a.destroy(id, "Done.");
});

test("a snapshot of a sandbox on built layers starts on another node, with what the layers removed and replaced", async () => {
  const first = await buildLayer(
    a,
    "sudo sh -c 'rm /etc/debian_version; mkdir /opt/x; touch /opt/x/old; ln -s / /opt/up'",
  );
  const step = "sudo sh -c 'rm -r /opt/x; mkdir /opt/x; touch /opt/x/new; chown 7:8 /opt/x/new'";
  const second = await buildLayer(a, step, first.id);
  expect(await b.layers.find(first.id, { tenant: TENANT, step })).toEqual(second);
  expect(await b.layers.find(first.id, { tenant: "another", step })).toBeUndefined();

  const id = await a.make({ layerId: second.id });
  await a.run(id, REMEMBER);
  const snapshot = { id: newId("snap_"), withMemory: true };
  await a.snapshot(id, { ...snapshot, toKeep: true });
  await a.destroy(id, "Done.");
  expect(await b.bucket.snapshotIds()).toEqual([snapshot.id]);
  const [label] = await b.bucket.labels([snapshotKey(snapshot.id)]);
  expect(label?.needs).toEqual(expect.arrayContaining(await b.bucket.keysOf([first.id, second.id])));

  for (const copy of await Promise.all([b.make({ snapshot }), b.make({ snapshot })])) {
    const look = `${RECALL}; ls /etc/debian_version 2>/dev/null; stat -c '%n %u:%g' /opt/x/*; readlink /opt/up`;
    expect(await b.run(copy, look)).toBe("3\n/opt/x/new 7:8\n/");
    await b.destroy(copy, "Done.");
  }
  await b.removeSnapshot(snapshot.id);
  await b.layers.keepOnly([first.id]);
  expect(readdirSync(join(b.home, "layers"))).toEqual([first.id]);
  await b.bucket.remove([snapshotKey(snapshot.id)]);
  await expect(b.make({ snapshot })).rejects.toMatchObject({ code: "snapshot_not_found" });
});

test("a sandbox on a loaded image moves, and the image stays on the node until it is unwanted", async () => {
  const layer = await tarOf([{ name: "greeting", content: "hello" }]);
  const diff_ids = [`sha256:${createHash("sha256").update(layer).digest("hex")}`];
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  const config = { architecture, os: "linux", config: { Env: ["FROM_IMAGE=yes"] }, rootfs: { diff_ids } };
  const archive = await tarOf([
    { name: "layer.tar", content: layer },
    { name: "config.json", content: JSON.stringify(config) },
    { name: "manifest.json", content: JSON.stringify([{ Config: "config.json", Layers: ["layer.tar"] }]) },
  ]);
  const { name, layerId } = await a.images.load({ tenant: TENANT, roomMib: null }, "private:1", [archive], never);
  expect(readFileSync(join(a.home, "images/names.json"), "utf8")).not.toMatch(/private|key_test/);

  const id = await a.make({ template: name, layerId });
  await a.run(id, "echo kept >/tmp/memory");
  await move(id, a, b);
  expect(await b.run(id, "echo $(</greeting) $(</tmp/memory) $FROM_IMAGE")).toBe("hello kept yes");
  await b.destroy(id, "Done.");
  await expect.poll(() => readdirSync(join(b.home, "sandboxes"))).toEqual([]);
  await b.layers.keepOnly([layerId]);
  expect((await b.report()).layerIds).toContain(layerId);
  await b.layers.keepOnly([]);
  expect((await b.report()).layerIds).not.toContain(layerId);
  const foundation = await b.layers.foundationOf({ tenant: TENANT, template: name, layerId });
  expect(foundation).toMatchObject({ id: layerId, env: { FROM_IMAGE: "yes" } });
});

test("a volume moves once no sandbox has it, and its room is taken again", async () => {
  const volume = { id: newId("vol_"), name: "data", path: "/data", readOnly: false };
  await a.volumes.make(volume.id, 256);
  const id = await a.make({ volumes: [volume] });
  await a.run(id, "echo kept >/data/file; echo kept >/tmp/memory");
  expect((await a.survey()).volumes).toEqual([{ id: volume.id, idleMs: null }]);
  await expect(a.volumes.shelve(volume.id)).rejects.toMatchObject({ code: "volume_in_use" });
  const save = await takeOff(a, id);
  expect(save.volumeIds).toEqual([volume.id]);
  await expect(b.fetch(id, save, { withMemory: true })).rejects.toMatchObject({ code: "volume_not_found" });

  const ofVolume = await a.volumes.shelve(volume.id);
  expect((await depot.label(ofVolume.key))?.unpackedBytes).toBeLessThan(16 * MIB);
  await a.volumes.remove(volume.id);
  await b.volumes.fetch(volume.id, ofVolume);
  await expect(b.volumes.fetch(volume.id, ofVolume)).rejects.toThrow(/older copy/);
  expect(statSync(b.worker.volumes.mountOf(volume).file).blocks * 512).toBeGreaterThanOrEqual(256 * MIB);
  await b.fetch(id, save, { withMemory: true });
  await b.wake(id);
  expect(await b.run(id, "cat /data/file /tmp/memory")).toBe("kept\nkept");
  await b.destroy(id, "Done.");
  await b.volumes.remove(volume.id);
});

test("nothing is lost while the bucket is down, and a damaged save is refused and leaves nothing", async () => {
  const id = await a.make();
  await a.run(id, REMEMBER);
  await a.pause(id, "It is moving.");
  relay.cut(true);
  const snapshot = { id: newId("snap_"), withMemory: true, toKeep: true };
  const failure = { code: "sandbox_unavailable", message: expect.stringContaining(relay.url) };
  await expect(a.shelve(id)).rejects.toMatchObject(failure);
  await expect(a.snapshot(id, snapshot)).rejects.toMatchObject(failure);
  expect(await a.snapshotIds()).not.toContain(snapshot.id);
  relay.cut(false);
  await a.wake(id);
  expect(await a.run(id, RECALL)).toBe("3");

  const save = await takeOff(a, id);
  const piece = `data/${(await depot.label(save.key))?.upload}/0`;
  const sound = (await depot.bucket.get(piece)) as Buffer;
  await depot.bucket.put(piece, Buffer.from(sound).fill(7, 5000, 5010));
  await expect(b.fetch(id, save, { withMemory: true })).rejects.toThrow(/damaged/);
  expect([await b.status(id), existsSync(join(b.home, "sandboxes", id))]).toEqual([undefined, false]);
  expect([...drafts(a), ...drafts(b)]).toEqual([]);
});

test("a wrong key is named as that", async () => {
  const bucket = new Bucket({ ...s3, secret: "wrong", keepAssets: false });
  await expect(bucket.open()).rejects.toMatchObject({
    code: "invalid_config",
    message: expect.stringContaining("s3.secret"),
  });
  bucket.close();
});

test("any node has a context that one was given, for its tenant alone", async () => {
  const tar = await tarOf([{ name: "file", content: Buffer.concat([randomBytes(8 * MIB), Buffer.alloc(MIB)]) }]);
  const { id } = await a.contexts.put(TENANT, undefined, [tar]);
  expect(id).toBe(createHash("sha256").update(tar).digest("hex"));
  expect([await b.contexts.has(TENANT, id), await b.contexts.has("another", id)]).toEqual([true, false]);
  expect((await buffer(b.contexts.read(TENANT, id))).equals(tar)).toBe(true);
  await b.contexts.remove(TENANT, id);
  expect(await a.contexts.has(TENANT, id)).toBe(false);
});

test("a sandbox that is kept awake is active until it is let go", async () => {
  const id = await a.make();
  const waker = new AbortController();
  await a.stayAwake(id, waker.signal)[Symbol.asyncIterator]().next();
  let isQuiet = false;
  const quiet = a.awaitQuiet(id, HOUR_MS).then(() => (isQuiet = true));
  await a.awaitQuiet(id, 20);
  const nowMs = Date.now();
  expect((await a.status(id))?.condition.activeAtMs).toBeGreaterThanOrEqual(nowMs);
  expect(isQuiet).toBe(false);
  waker.abort();
  await quiet;
  await a.destroy(id, "Done.");
});

test("the bucket keeps what is young or wanted, with all that it rests on, and nothing else", async () => {
  const [wanted, unwanted] = [await buildLayer(a, "touch ~/wanted"), await buildLayer(a, "touch ~/unwanted")];
  const id = await a.make({ layerId: wanted.id });
  await a.run(id, REMEMBER);
  const save = await takeOff(a, id);
  const keys = async () => (await depot.list()).map(({ key }) => key).sort();
  const before = await keys();
  await b.bucket.keepOnly([]);
  expect(await keys()).toEqual(before);

  const sweeper = new Sweeper(depot);
  for (const _pass of ["labels", "pieces"]) await sweeper.sweep([save.key], Date.now() + 2 * HOUR_MS);
  const { needs = [] } = (await depot.label(save.key)) ?? {};
  const kept = [save.key, ...needs.filter((key) => !key.startsWith("assets/image-base"))].sort();
  expect(await keys()).toEqual(kept);
  const uploads = new Set((await depot.bucket.list("data/")).map(({ name }) => name.split("/")[1]));
  expect([uploads.size, (await depot.bucket.list("steps/")).length]).toEqual([kept.length, 1]);
  await expect(b.make({ layerId: unwanted.id })).rejects.toMatchObject({ code: "template_not_found" });
  await b.fetch(id, save, { withMemory: true });
  await b.wake(id);
  expect(await b.run(id, `${RECALL}; ls wanted`)).toBe("3\nwanted");
  await b.destroy(id, "Done.");
});

test("a node that is not emptied in time saves its sandboxes for its next worker", async () => {
  const id = await b.make();
  await b.run(id, REMEMBER);
  const leaving = b.leave(0);
  expect((await b.report()).isLeaving).toBe(true);
  await expect(b.make()).rejects.toMatchObject({ code: "at_capacity" });
  await leaving;
  expect((await b.status(id))?.condition.memory).toBe("on_disk");
  await b.halt();
  b = await startTestNode(s3, { home: b.home });
  await b.wake(id);
  expect(await b.run(id, RECALL)).toBe("3");

  const emptied = b.leave(HOUR_MS);
  await b.destroy(id, "Done.");
  await emptied;
});
