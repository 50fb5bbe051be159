/** Busy connections, broken at any moment and from any side. A throw in the gate fails the run as an unhandled error. */
import { readdirSync } from "node:fs";
import { connect, createSecureServer } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { until } from "../support/server.ts";
import { PUBLIC } from "./lab.ts";
import { GRANT, useRig } from "./rig.ts";

const { before, identity } = useRig();
const BODY = Buffer.alloc(300_000, "x");
const PACKED = gzipSync(BODY);
const ignore = () => {};
const descriptors = () => readdirSync("/proc/self/fd").length;

const REQUESTS = {
  plain: { path: "/" },
  packed: { path: "/packed" },
  upload: { path: "/", body: BODY },
  early: { path: "/early", body: BODY },
  last: { path: "/", more: "Connection: close\r\n" },
  upgrade: { path: "/", more: "Connection: upgrade\r\nUpgrade: websocket\r\n" },
  offer: { path: "/", more: "Connection: upgrade\r\nUpgrade: h2c\r\n", body: BODY },
};

function answer(request, response) {
  request.on("error", ignore);
  if (request.url === "/early") return response.writeHead(413).end("no");
  if (request.url === "/packed") return response.writeHead(200, { "content-encoding": "gzip" }).end(PACKED);
  request.resume().on("end", () => response.end(BODY));
}

function send(socket, protocol, port, requests) {
  if (protocol === "h2") {
    const session = connect(`https://${PUBLIC}:${port}`, { createConnection: () => socket }).on("error", ignore);
    const start = ({ path, body }) =>
      session.request({ ":method": "POST", ":path": path, key: "PLACEHOLDER" }).end(body);
    return requests.map((request) => start(request).on("error", ignore).resume());
  }
  for (const { path, more = "", body = "" } of requests) {
    const length = `Content-Length: ${body.length}`;
    socket.write(`POST ${path} HTTP/1.1\r\nHost: ${PUBLIC}\r\nKey: PLACEHOLDER\r\n${more}${length}\r\n\r\n`);
    socket.write(body);
  }
  return [socket.resume()];
}

test.each([
  ["HTTP/1", "http/1.1", [GRANT]],
  ["HTTP/2", "h2", [GRANT]],
  ["a relay", "http/1.1", []],
])("whenever %s breaks, the gate lets go of everything", async (_, protocol, grants) => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const server = createSecureServer({ ...identity.good, allowHTTP1: true }, answer).on("sessionError", ignore);
  const { gate, gates, remote, relay, dial, dialTls } = await before(server, { grants });
  const descriptorsBefore = descriptors();
  const breakers = {
    policy: () => gate.apply({ network: "none", grants }),
    secret: () => gate.apply({ network: "public", grants: [] }),
    serverReset: () => remote.sockets.forEach((socket) => void socket.resetAndDestroy()),
    serverClose: () => remote.sockets.forEach((socket) => void socket.destroy()),
    guestHalfClose: (socket) => socket.end(),
    guestClose: (socket) => socket.destroy(),
    guestCancel: (_, streams) => streams.forEach((stream) => void stream.destroy(new Error("cancelled"))),
  };
  const cases = fc.record({
    requests: fc.array(fc.constantFrom(...Object.values(REQUESTS)), { minLength: 1, maxLength: 4 }),
    breaker: fc.constantFrom(...Object.values(breakers)),
    afterMs: fc.nat(20),
  });
  for (const { requests, breaker, afterMs } of fc.sample(cases, { seed: 3, numRuns: 30 })) {
    gate.apply({ network: "public", grants });
    const socket = await dialTls(protocol, dial());
    const streams = send(socket, protocol, remote.port, requests);
    await sleep(afterMs);
    breaker(socket, streams);
    await sleep(5);
    socket.destroy();
  }
  await until(() => vi.advanceTimersByTime(5000) && relay.sockets.size === 0, "every connection to close", 10_000);
  // The decoy may not notice that its own have ended.
  await until(() => descriptors() - remote.sockets.size <= descriptorsBefore + 1, "the gate's descriptors", 10_000);
  gates.collect();
  expect(gates.collect()).toEqual([]);
});
