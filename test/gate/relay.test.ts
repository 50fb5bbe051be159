/** How connections that are only relayed end. */
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { until } from "../support/server.ts";
import { PUBLIC } from "./lab.ts";
import { listenTo, useRig } from "./rig.ts";

const { before } = useRig();
const soon = (check, what) => until(check, what, 10_000);

async function pair() {
  const rig = await before(createServer({ allowHalfOpen: true }));
  const guest = rig.dial();
  const [server] = await once(rig.remote.server, "connection");
  guest.write("hello");
  await once(server, "data");
  return { ...rig, guest, server };
}

test.each([
  ["server", "guest"],
  ["guest", "server"],
])("a reset by the %s that comes together with its last bytes is a reset for the %s", async (from, to) => {
  const ends = await pair();
  const heard = listenTo(ends[to]);
  ends[from].write("half of it");
  ends[from].resetAndDestroy();
  await soon(() => heard.ending, "the end");
  expect(heard).toMatchObject({ text: "half of it", ending: "ECONNRESET" });
});

test("a guest that has gone after closing its half gives its place back, though the server stays silent", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const { guest, server, relay } = await pair();
  await Promise.all([once(guest.end(), "finish"), once(server, "end")]);
  vi.advanceTimersByTime(60_000);
  await sleep(50);
  expect(relay.sockets.size).toBe(1);
  await once(guest.resetAndDestroy(), "close");
  vi.advanceTimersByTime(60_000);
  await soon(() => relay.sockets.size === 0, "the gate to let go");
});

test("a connection whose last bytes wait for the server is still under the policy, and is cut, not ended", async () => {
  const rig = await before(createServer({ allowHalfOpen: true }, (socket) => socket.end()));
  const dialled = vi.spyOn(rig.gates.dialer, "dial");
  const guest = rig.dial().resume();
  await once(guest, "end");
  const upstream = await dialled.mock.results[0].value;
  // Stands for a server whose window is full.
  upstream._write = () => {};
  guest.end("last");
  await soon(() => rig.relay.sockets.size === 0, "the guest's side to close");
  const heard = listenTo([...rig.remote.sockets][0]);
  rig.gate.apply({ network: "none", grants: [] });
  await soon(() => heard.ending, "the end");
  expect(heard.ending).toBe("ECONNRESET");
});

test("a connection that the guest had finished with is not called refused when its host is closed", async () => {
  const { guest, server, gate, gates, relay } = await pair();
  guest.end();
  await once(server, "end");
  gate.apply({ network: "none", grants: [] });
  await soon(() => relay.sockets.size === 0, "it to close");
  expect(gates.collect()).toMatchObject([{ verdict: "allowed", sent_bytes: 5 }]);
});

test("behind a proxy, a guest may be slow to send its request, and the login may hold a bare %", async () => {
  const rig = await before(createServer(), { proxy: "me:100%" });
  const accepted = once(rig.remote.server, "connection").then(([socket]) => once(socket, "data"));
  const guest = rig.dial();
  await sleep(400);
  guest.write(`GET /a HTTP/1.1\r\nHost: ${PUBLIC}\r\n\r\n`);
  const asked = String(await Promise.race([accepted, sleep(5000, "nothing", { ref: false })]));
  expect(asked).toContain(`GET http://${PUBLIC}/a `);
  expect(asked).toContain(btoa("me:100%"));
});

test("a proxy is never asked to repeat its login to the guest", async () => {
  const { dial, remote, gate, gates } = await before(createServer(), { proxy: "me:hidden" });
  const heard = listenTo(dial());
  heard.socket.write(`TRACE / HTTP/1.1\r\nHost: ${PUBLIC}\r\nMax-Forwards: 0\r\n\r\n`);
  await soon(() => heard.text.includes("did not pass"), "the refusal");
  expect(remote.seen).toEqual([]);
  // The guest has not closed its side, and the refusal is known all the same.
  expect(gate.lastRefusalMs).toBeGreaterThan(0);
  expect(gates.collect()).toMatchObject([{ verdict: "refused", rule: "uninspectable" }]);
});
