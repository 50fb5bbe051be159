import { once } from "node:events";
import { connect, createServer } from "node:net";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { createSecureContext } from "node:tls";
import fc from "fast-check";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { rank } from "../../src/providers/cluster/choice.ts";
import { makeSecrets } from "../../src/server/cluster/secrets.ts";
import { createAnswerer } from "../../src/worker/wire/answerer.ts";
import { Caller, Unreachable } from "../../src/worker/wire/caller.ts";
import { decode, encode } from "../../src/worker/wire/messages.ts";
import { dispatchTo, serviceOver } from "../../src/worker/wire/service.ts";

const MIB = 2 ** 20;
const never = new AbortController().signal;
const identityOf = (files) => ({ ca: files["ca.crt"], cert: files["tls.crt"], key: files["tls.key"] });
let [ours, theirs] = [];
beforeAll(async () => {
  [ours, theirs] = [await makeSecrets(), await makeSecrets()];
});

async function wired(service, { worker = identityOf(ours.worker), replica = identityOf(ours.api) } = {}) {
  const server = createAnswerer(worker, dispatchTo(service), console);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const caller = new Caller(`127.0.0.1:${server.address().port}`, createSecureContext(replica));
  onTestFinished(() => {
    caller.hangUp();
    server.close();
  });
  return { caller, ...serviceOver(caller) };
}

const computerWith = async (parts) => (await wired({ computer: () => parts })).computer("s1");

test("messages come out as they went in, however the bytes are cut", async () => {
  const values = fc.array(fc.oneof(fc.jsonValue(), fc.uint8Array({ maxLength: 300 })));
  const holds = fc.asyncProperty(
    values,
    fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 }),
    async (sent, cuts) => {
      const bytes = Buffer.concat(sent.map((value) => encode({ type: "item", value })));
      async function* pieces() {
        for (let [at, turn] = [0, 0]; at < bytes.length; at += cuts[turn++ % cuts.length]) {
          yield bytes.subarray(at, at + cuts[turn % cuts.length]);
        }
      }
      const received = [];
      for await (const { value } of decode(pieces())) received.push(value);
      expect(received).toEqual(sent);
    },
  );
  await fc.assert(holds, { seed: 1 });
});

test("only a replica of the same cluster is answered, and only by one of its workers", async () => {
  let calls = 0;
  const service = { snapshotIds: async () => [`${++calls}`] };
  const { ca } = identityOf(ours.api);
  const strangers = [
    { replica: { ca } },
    { replica: identityOf(ours.worker) },
    { replica: { ...identityOf(theirs.api), ca } },
    { worker: { ...identityOf(theirs.worker), ca } },
    { worker: identityOf(ours.api) },
  ];
  for (const ends of strangers) await expect((await wired(service, ends)).snapshotIds()).rejects.toThrow(Unreachable);
  expect(await (await wired(service)).snapshotIds()).toEqual(["1"]);
});

test("a worker answers no method but the service's", async () => {
  const { caller } = await wired({});
  await expect(caller.call("constructor.constructor", ["1"])).rejects.toMatchObject({ code: "unsupported" });
});

test("an error keeps its code, whichever end it began at", async () => {
  const { files } = await computerWith({ files: { write: (_target, bytes) => buffer(bytes) } });
  async function* tooLarge() {
    yield Buffer.from("begun");
    throw new CorralError("body_too_large", "Send less.", { retryAfterS: 3 });
  }
  await expect(files.write({}, tooLarge())).rejects.toMatchObject({ code: "body_too_large", retryAfterS: 3 });
});

test("neither an upload nor a download runs far ahead of its reader", async () => {
  const made = { up: 0, down: 0 };
  async function* endless(way) {
    for (;;) yield Buffer.alloc(MIB, made[way]++);
  }
  const stall = async (bytes) => {
    for await (const _ of bytes) return sleep(500);
  };
  const { files } = await computerWith({
    files: { write: (_target, bytes) => stall(bytes), read: () => endless("down") },
  });
  await Promise.all([files.write({}, endless("up")), stall(files.read({}))]);
  expect(Math.max(made.up, made.down)).toBeLessThan(10);
});

test("a callback is answered while an upload waits", async () => {
  const unpack = async (_id, bytes, admit) => [await admit("label"), (await buffer(bytes)).length];
  const { backups } = await wired({ backups: { unpack } });
  expect(await backups.unpack("snap", [Buffer.alloc(8 * MIB)], async (label) => `${label}!`)).toEqual([
    "label!",
    8 * MIB,
  ]);
});

test("the work is aborted when its caller aborts, stops reading or hangs up", async () => {
  let aborts = 0;
  const aborted = async (signal) => void (signal.aborted || (await once(signal, "abort"))) ?? ++aborts;
  const node = await wired({
    computer: () => ({ commands: { run: (_launch, signal) => aborted(signal) } }),
    async *stayAwake(_id, signal) {
      yield;
      await aborted(signal);
    },
  });
  expect(await node.computer("s1").commands.run({}, AbortSignal.timeout(20))).toBe(1);
  for await (const _ of node.stayAwake("s1", never)) break;
  await expect.poll(() => aborts).toBe(2);
  const held = node.stayAwake("s1", never);
  await held.next();
  node.caller.hangUp();
  await expect(held.next()).rejects.toThrow(Unreachable);
  await expect.poll(() => aborts).toBe(3);
});

test("a port's connection can be closed either way first, and loses nothing", async () => {
  const heard = [];
  const guest = createServer({ allowHalfOpen: true }, async (socket) => {
    if (heard.length > 0) socket.end("first");
    let sizeBytes = 0;
    await once(
      socket.on("data", (bytes) => (sizeBytes += bytes.length)),
      "end",
    );
    heard.push(sizeBytes);
    socket.end(socket.writable ? "last" : undefined);
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void guest.close());
  await once(guest, "listening");
  const dial = async (port) => connect({ port, host: "127.0.0.1", allowHalfOpen: true });
  const { ports } = await computerWith({ ports: { connect: dial } });

  const asking = await ports.connect(guest.address().port, never);
  expect(String(await buffer(asking.end(Buffer.alloc(5 * MIB))))).toBe("last");
  const told = await ports.connect(guest.address().port, never);
  await once(told.resume(), "end");
  told.end(Buffer.alloc(3 * MIB));
  await expect.poll(() => heard).toEqual([5 * MIB, 3 * MIB]);
});

test("a create goes to a warm node unless that is much fuller, and never to one that cannot have it", () => {
  const maxShape = { vcpus: 4, memoryMib: 8192 };
  const node = (name, own) => ({
    name,
    report: {
      tiers: { gvisor: {} },
      maxShape,
      processor: "a",
      shortage: null,
      load: 0,
      warm: {},
      layerIds: [],
      ...own,
    },
  });
  const nodes = [
    node("empty"),
    node("warm", { load: 0.2, warm: { kind: 1 } }),
    node("crowded", { load: 0.8, warm: { kind: 4 } }),
    node("has files", { load: 0.1, layerIds: ["layer"] }),
    node("full", { shortage: "It is full." }),
    node("small", { maxShape: { vcpus: 1, memoryMib: 8192 } }),
    node("other", { processor: "b" }),
  ];
  const wish = {
    isolation: "gvisor",
    kind: "kind",
    layerId: "layer",
    processor: "a",
    shape: { vcpus: 2, memoryMib: 1 },
  };
  expect(rank(nodes, wish).map(({ name }) => name)).toEqual(["warm", "has files", "empty", "crowded"]);
  expect(() => rank(nodes, { isolation: "vm" })).toThrow(/none has vm isolation/);
});
