/** `computer.ports`, on a real sandbox of a worker in this process, since no route hands out a bare connection. */
import { createHash, randomBytes } from "node:crypto";
import { once, setMaxListeners } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { LIMITS } from "../../src/contract/limits.ts";
import { ConfigSchema } from "../../src/server/config-schema.ts";
import { startWorker } from "../../src/server/parts.ts";
import { findAssets, setup } from "../../src/server/setup/index.ts";
import { expectNoLeftovers, until } from "../support/server.ts";

const NEVER = new AbortController().signal;
setMaxListeners(0, NEVER);
const MIB = 2 ** 20;
const shape = { vcpus: 2, memoryMib: 1024, diskMib: 256 };
const [ECHO, DIGEST, FLOOD, DEAF, RUDE, EARLY, COUNT, V6, NAMED] = Array.from(
  { length: 9 },
  (_, index) => 9000 + index,
);
const SERVERS = `
import asyncio, hashlib, socket, struct
open_echoes, early = 0, asyncio.Queue()
async def echo(r, w):
    global open_echoes
    open_echoes += 1
    try:
        while data := await r.read(65536):
            w.write(data)
            await w.drain()
    finally:
        open_echoes -= 1
        w.close()
async def hashed(r):
    digest = hashlib.md5()
    while data := await r.read(1 << 20): digest.update(data)
    return digest.hexdigest().encode()
async def digest(r, w):
    w.write(await hashed(r)); w.close()
async def flood(r, w):
    while True:
        w.write(bytes(65536)); await w.drain()
async def deaf(r, w):
    w.transport.pause_reading(); await asyncio.sleep(600)
async def rude(r, w):
    await r.read(1); w.write(b"last words"); await asyncio.sleep(0.1)
    w.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    w.transport.abort()
async def ends_early(r, w):
    if await r.read(1) == b"?": w.write(await early.get())
    else:
        w.write_eof(); await asyncio.sleep(0.3); early.put_nowait(await hashed(r))
    w.close()
async def count(r, w):
    w.write(str(open_echoes).encode()); w.close()
async def main():
    for port, serve in enumerate([echo, digest, flood, deaf, rude, ends_early, count], ${ECHO}):
        await asyncio.start_server(serve, "127.0.0.1", port, backlog=1000)
    await asyncio.start_server(echo, "::1", ${V6})
    await asyncio.start_server(echo, socket.gethostname(), ${NAMED})
    await asyncio.Event().wait()
asyncio.run(main())`;

let worker;
let home;
const create = (id, more = {}) =>
  worker.create({ id, tenant: "t", template: "base", shape, leaseMs: 600_000, volumes: [], ...more });
const run = (command, id = "main") =>
  worker.computer(id).commands.run({ command, env: { CODE: SERVERS }, maxOutputBytes: 1000 }, NEVER);
const connect = (port, id = "main", signal = NEVER) => worker.computer(id).ports.connect(port, signal);
const ask = async (port, question, id = "main") => text((await connect(port, id)).end(question));
const failureOf = async (stream) => stream.errored ?? (await once(stream.resume(), "error"))[0];
const md5 = (bytes) => createHash("md5").update(bytes).digest("hex");
async function allClosed(id = "main") {
  await until(() => worker.computer(id).ports.openCount === 0, "all to close", 10_000);
  await until(async () => (await ask(COUNT, "", id)) === "0", "the server to see all close", 10_000);
}

beforeAll(async () => {
  home = mkdtempSync(join(tmpdir(), "corral-test-"));
  const config = { ...ConfigSchema.parse({ pool: { size: 0 } }), home };
  await setup(config, { templates: [], report() {} });
  worker = await startWorker(config, findAssets(config), { ...console, debug() {}, info() {} });
  await create("main");
  await run('python3 -c "$CODE" >/dev/null 2>&1 &');
  await until(() => ask(NAMED, "up").catch(() => false), "the servers");
}, 620_000);

afterAll(async () => {
  for (const id of worker.ids()) worker.destroy(id, "done");
  await worker.stop();
  await expectNoLeftovers(home);
  rmSync(home, { recursive: true });
});

test("it reaches servers bound to 127.0.0.1, ::1 or the guest's name, and names a closed port", async () => {
  expect(await Promise.all([ECHO, V6, NAMED].map((port) => ask(port, "hello")))).toEqual(["hello", "hello", "hello"]);
  await expect(connect(9)).rejects.toMatchObject({ code: "port_closed", message: expect.stringContaining("on 9.") });
  for (const port of [0, 65_536, 1.5]) await expect(connect(port)).rejects.toMatchObject({ code: "invalid_request" });
  await allClosed();
});

test("bytes pass whole both ways at once, and either side may end first", async () => {
  const bytes = randomBytes(8 * MIB);
  expect(md5(await buffer((await connect(ECHO)).end(bytes)))).toBe(md5(bytes));
  expect(await ask(DIGEST, bytes)).toBe(md5(bytes));

  const early = await connect(EARLY);
  early.write("!");
  await once(early.resume(), "end");
  await once(early.end(bytes), "close");
  expect(early.errored).toBe(null);
  expect(await ask(EARLY, "?")).toBe(md5(bytes));
  await allClosed();
});

test("a side that does not read holds the other back, and nothing else", async () => {
  const [flood, deaf] = await Promise.all([connect(FLOOD), connect(DEAF)]);
  let takenMib = 0;
  const pour = () => deaf.write(Buffer.alloc(MIB), (error) => error || pour(takenMib++));
  pour();
  await once(flood, "readable");
  const isStill = async () => Date.now() - worker.condition("main").activeAtMs > 300;
  await until(isStill, "both to stall");
  expect(takenMib).toBeLessThan(64);
  expect(flood.readableLength).toBeLessThan(MIB);
  expect(await ask(ECHO, "still here")).toBe("still here");
  flood.destroy();
  deaf.destroy();
  await allClosed();
});

test("a reset is an error, which comes after the bytes before it", async () => {
  const rude = await connect(RUDE);
  rude.write("x");
  await sleep(300);
  let heard = "";
  expect(await failureOf(rude.on("data", (bytes) => (heard += bytes)))).toMatchObject({ code: "port_failed" });
  expect(heard).toBe("last words");
});

test("aborting closes it, before or after it has connected", async () => {
  const leaving = new AbortController();
  const open = await connect(ECHO, "main", leaving.signal);
  const opening = connect(ECHO, "main", leaving.signal);
  leaving.abort();
  await expect(opening).rejects.toMatchObject({ code: "aborted" });
  expect(open.destroyed).toBe(true);
  await allClosed();
});

test("open connections have their own limit, take no calls' places, and are activity only while bytes move", async () => {
  await until(() => worker.computer("main").ports.openCount === 0, "a clean start");
  const open = await Promise.all(Array.from({ length: LIMITS.portConnections }, () => connect(ECHO)));
  await expect(connect(ECHO)).rejects.toMatchObject({ code: "too_many_operations" });
  expect((await run("echo fine")).stdout.toString()).toBe("fine\n");
  await until(() => Date.now() - worker.condition("main").activeAtMs > 1200, "it to look idle");
  const beforeMs = Date.now();
  open[0].write("x");
  await once(open[0], "data");
  expect(worker.condition("main").activeAtMs).toBeGreaterThanOrEqual(beforeMs);
  for (const stream of open) stream.destroy();
  await allClosed();
});

test("a pause or a snapshot breaks open connections, their server sees them close, and copies serve too", async () => {
  const paused = await connect(ECHO);
  worker.pause("main", "It is paused.");
  expect(await failureOf(paused)).toMatchObject({ code: "sandbox_paused" });
  await expect(connect(ECHO)).rejects.toMatchObject({ code: "sandbox_paused" });
  worker.lease("main", Date.now() + 600_000);
  await allClosed();

  const saved = await connect(ECHO);
  const snapshot = { id: "snap_1", withMemory: true };
  const saving = worker.snapshot("main", { ...snapshot, toKeep: false });
  expect(await ask(ECHO, "during")).toBe("during");
  await saving;
  expect(await failureOf(saved)).toMatchObject({ message: expect.stringContaining("as a snapshot or a fork does") });
  await create("copy", { snapshot });
  await Promise.all([allClosed(), allClosed("copy")]);

  const ended = await connect(ECHO, "copy");
  worker.destroy("copy", "It has ended.");
  expect(await failureOf(ended)).toMatchObject({ code: "sandbox_ended" });
});

test("the last bytes of a server that has exited reach a slow reader", async () => {
  await create("brief");
  const once9000 = "import socket; socket.create_server(('127.0.0.1', 9000)).accept()[0].sendall(bytes(1 << 20))";
  await run(`python3 -c "${once9000}" >/dev/null 2>&1 &`, "brief");
  const stream = await until(() => connect(9000, "brief").catch(() => undefined), "the server");
  await sleep(2200);
  expect((await buffer(stream)).length).toBe(MIB);
});
