/** Unusual HTTP/1, from either side of a connection that the gate reads. */
import { once } from "node:events";
import { writeSync } from "node:fs";
import { createServer as createHttpsServer } from "node:https";
import { createServer as createTcpServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { createServer } from "node:tls";
import { expect, test } from "vitest";
import { until } from "../support/server.ts";
import { PUBLIC } from "./lab.ts";
import { GRANT, listenTo, useRig } from "./rig.ts";

const { before, identity } = useRig();
const soon = (check, what) => until(check, what, 10_000);
const head = (line, ...more) => [line, `Host: ${PUBLIC}`, "Key: PLACEHOLDER", ...more, "", ""].join("\r\n");
const GET = head("GET / HTTP/1.1");
const OK = "HTTP/1.1 200 OK\r\n";
const BIG = Buffer.alloc(20_000_000, "x");

async function ask(server, request) {
  const rig = await before(server, { grants: [GRANT] });
  const raw = rig.dial();
  const guest = listenTo(await rig.dialTls("http/1.1", raw));
  guest.socket.write(request, "latin1");
  const hears = (text) => soon(() => guest.text.includes(text), JSON.stringify(text));
  return { ...rig, raw, guest, hears };
}

/** A server that answers the first bytes with `reply`. */
const saying = (reply, certificate = identity.good) =>
  createServer(certificate, (socket) => socket.on("error", () => {}).once("data", () => socket.write(reply, "latin1")));

test.each([
  ["a control character in its status", "HTTP/1.1 200 O\x01K\r\nContent-Length: 0\r\n\r\n"],
  ["a status below 100", "HTTP/1.1 099 Low\r\nContent-Length: 0\r\n\r\n"],
  ["an upgrade that nobody asked for", "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"],
  ["no HTTP in it", "the-value\r\n\r\n"],
  ["an unknown coding after many headers", `${OK}${"a: b\r\n".repeat(2100)}Content-Encoding: zstd\r\n\r\n`],
])("a reply with %s is a 502", async (_, reply) => {
  const { guest, hears } = await ask(saying(reply), GET);
  await hears("did not pass");
  expect(guest.text).toMatch(/^HTTP\/1.1 502 Bad Gateway/);
  expect(guest.text).not.toContain(GRANT.value);
});

test.each([
  ["a Trailer header and a length", `${OK}Trailer: x\r\nContent-Length: 2\r\n\r\nhi`, "\r\n\r\nhi"],
  ["a header that is not ASCII", `${OK}Name: \xc3\xa9\r\nContent-Length: 2\r\n\r\nhi`, "Name: \xc3\xa9\r\n"],
  [
    "a file name that is not ASCII",
    `${OK}Content-Length: 2\r\nContent-Disposition: a; filename=\xc3\xa9\r\n\r\nhi`,
    "filename=\xc3\xa9\r\n",
  ],
  [
    "a coding and no body",
    `${OK}Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n`,
    "\r\n0\r\n\r\n",
  ],
])("a reply with %s arrives", async (_, reply, expected) => {
  const { guest, hears } = await ask(saying(reply), GET);
  await hears(expected);
  expect(guest.text).toMatch(/^HTTP\/1.1 200/);
});

test("a server cannot pile up interim replies in the gate", async () => {
  const reply = `${"HTTP/1.1 100 Continue\r\n\r\n".repeat(500)}${OK}Content-Length: 2\r\n\r\nhi`;
  const { guest, hears } = await ask(
    saying(reply),
    head("PUT / HTTP/1.1", "Expect: 100-continue", "Content-Length: 1"),
  );
  await hears("\r\n\r\nhi");
  expect(guest.text.match(/100 Continue/g)).toHaveLength(1);
});

test.each(["1.1", "1.0"])("a reply with no length that is reset never looks whole in HTTP/%s", async (version) => {
  const { guest, hears, remote } = await ask(saying(`${OK}\r\nhalf`), head(`GET / HTTP/${version}`));
  await hears("half");
  for (const socket of remote.sockets) socket.resetAndDestroy();
  await soon(() => guest.ending, "the end");
  expect([guest.ending, guest.text.endsWith("0\r\n\r\n")]).toEqual(["ECONNRESET", false]);
});

test.each([
  ["a length after many headers", ["GET / HTTP/1.1", ...Array(2100).fill("a: b"), "Content-Length: 2"], "hi"],
  ["an offer to upgrade", ["POST / HTTP/1.1", "Connection: Upgrade", "Upgrade: h2c", "Content-Length: 2"], "hi"],
  ["a rare method and no body", ["MKCOL / HTTP/1.1"], ""],
])("a request with %s keeps its framing", async (_, lines, body) => {
  const server = createHttpsServer({ ...identity.good, maxHeaderSize: 65_536 }, async (request, response) =>
    response.end(`<${request.headers["content-length"]} ${(await request.toArray()).join("")}>`),
  );
  server.maxHeadersCount = 0;
  const { hears } = await ask(server, head(...lines) + body);
  await hears(`<${body.length} ${body}>`);
});

test.each(["keep-alive", "close"])(
  "an upload goes on after an early reply, with Connection: %s",
  async (connection) => {
    let receivedBytes = 0;
    const server = createServer(identity.good, (socket) => {
      socket.on("error", () => {}).once("data", () => socket.write(`${OK}Content-Length: 2\r\n\r\nhi`));
      socket.on("data", (piece) => (receivedBytes += piece.length));
    });
    const request = head("PUT / HTTP/1.1", `Connection: ${connection}`, `Content-Length: ${BIG.length}`);
    const { guest, hears } = await ask(server, request);
    await hears("\r\n\r\nhi");
    guest.socket.write(BIG);
    await soon(() => receivedBytes > BIG.length, "the whole upload");
  },
);

test("a client that sends all before it reads gets the refusal of its upload, and can ask again", async () => {
  const server = createHttpsServer(identity.good, (request, response) =>
    request.method === "GET" ? response.end("again") : response.writeHead(413, { connection: "close" }).end("too big"),
  );
  const { guest, hears } = await ask(server, head("PUT / HTTP/1.1", `Content-Length: ${BIG.length}`));
  await hears("too big");
  guest.socket.write(BIG);
  guest.socket.write(GET);
  await hears("again");
});

test("an upgrade may be declined with a long reply", async () => {
  const server = saying(`${OK}Content-Length: 1000003\r\n\r\n${"x".repeat(1_000_000)}end`);
  const { hears } = await ask(server, head("GET / HTTP/1.1", "Connection: Upgrade", "Upgrade: websocket"));
  await hears("xend");
});

test("bytes that are not TLS after the handshake end the connection, and do not pile up", async () => {
  const { raw, relay, hears } = await ask(saying(`${OK}Content-Length: 2\r\n\r\nhi`), GET);
  await hears("hi");
  // Under the client's TLS, which must not hear the gate's alert and close by itself.
  raw._handle.readStop();
  writeSync(raw._handle.fd, Buffer.alloc(1000, "x"));
  await soon(() => relay.sockets.size === 0, "the gate to close it");
});

test("the audit names a secret only once it was sent, and says when the handshake with the host failed", async () => {
  const impostor = await ask(saying("", identity.selfSigned), GET);
  await impostor.hears("Nothing was sent");
  const rude = await ask(
    createTcpServer((socket) => socket.once("data", () => socket.resetAndDestroy())),
    GET,
  );
  await soon(() => rude.guest.ending, "the end");
  for (const { guest } of [impostor, rude]) guest.socket.destroy();
  await soon(() => impostor.relay.sockets.size + rude.relay.sockets.size === 0, "both to close");
  expect([...impostor.gates.collect(), ...rude.gates.collect()]).toMatchObject([
    { verdict: "refused", rule: "certificate", secrets: [] },
    { verdict: "failed", secrets: [] },
  ]);
});

test("a secret that is removed while its host is being dialled is not sent", async () => {
  const requests = [];
  const secure = createHttpsServer(identity.good, (request) => requests.push(request.headers.key));
  const { gate, guest, remote } = await ask(createTcpServer({ pauseOnConnect: true }), GET);
  const [socket] = remote.sockets.size > 0 ? remote.sockets : await once(remote.server, "connection");
  gate.apply({ network: "public", grants: [] });
  secure.emit("connection", socket);
  await soon(() => guest.ending, "the end");
  await sleep(50);
  expect(requests).toEqual([]);
});
