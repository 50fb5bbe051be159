/** Streams that end early or oddly, on an HTTP/2 connection that the gate reads. */
import { once } from "node:events";
import { connect, constants, createSecureServer } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { createServer } from "node:tls";
import { expect, test } from "vitest";
import { until } from "../support/server.ts";
import { PUBLIC } from "./lab.ts";
import { GRANT, useRig } from "./rig.ts";

const { before, identity } = useRig();
const soon = (check, what) => until(check, what, 10_000);
const ignore = () => {};
const serving = (onStream) =>
  createSecureServer(identity.good).on("stream", (stream, headers) => onStream(stream.on("error", ignore), headers));

async function open(server) {
  const rig = await before(server, { grants: [GRANT] });
  const socket = await rig.dialTls("h2");
  socket.allowHalfOpen = false;
  const session = connect(`https://${PUBLIC}:${rig.remote.port}`, {
    createConnection: () => socket,
    maxSessionMemory: 100,
  });
  session.on("error", ignore);
  const request = (headers = {}, options = {}) => session.request(headers, options).on("error", ignore);
  return { ...rig, session, request };
}

const FRAME = { data: 0, headers: 1, reset: 3, settings: 4 };
const [END_STREAM, END_HEADERS] = [1, 4];
const frame = (type, flags, streamId, payload = "") =>
  Buffer.concat([Buffer.of(0, 0, payload.length, type, flags, 0, 0, 0, streamId), Buffer.from(payload, "latin1")]);
const STATUS_200 = frame(FRAME.headers, END_HEADERS, 1, "\x88");

/** A server that shows each frame that it gets to `onFrame`. Node's own hides how a stream ended. */
function framing(onFrame) {
  return createServer({ ...identity.good, ALPNProtocols: ["h2"] }, (socket) => {
    let [bytes, at] = [Buffer.alloc(0), 24];
    socket.on("error", ignore).write(frame(FRAME.settings, 0, 0));
    socket.on("data", (piece) => {
      bytes = Buffer.concat([bytes, piece]);
      while (bytes.length >= at + 9 && bytes.length >= at + 9 + bytes.readUIntBE(at, 3)) {
        onFrame({ type: bytes[at + 3], flags: bytes[at + 4] }, socket);
        at += 9 + bytes.readUIntBE(at, 3);
      }
    });
  });
}

test("trailers that cannot be passed on break only their stream", async () => {
  const trailers = frame(FRAME.headers, END_HEADERS | END_STREAM, 1, "\0\x0ehttp2-settings\x01x");
  const { request } = await open(
    framing(({ type }, socket) => type === FRAME.headers && socket.write(Buffer.concat([STATUS_200, trailers]))),
  );
  const stream = request().resume();
  await soon(() => stream.closed, "the stream to close");
  expect(stream.rstCode).not.toBe(0);
});

test("a server that hangs up in the middle of a reply breaks it for the guest", async () => {
  const half = Buffer.concat([STATUS_200, frame(FRAME.data, 0, 1, "half")]);
  const server = framing(({ type }, socket) => type === FRAME.headers && socket.end(half));
  server.on("secureConnection", (socket) => (socket.allowHalfOpen = true));
  const stream = (await open(server)).request().resume();
  await soon(() => stream.closed, "the stream to close");
  expect(stream.rstCode).not.toBe(0);
});

test.each(["its stream", "its connection"])(
  "an upload that the guest breaks with %s never looks whole",
  async (what) => {
    const frames = [];
    const { request, session, remote } = await open(framing((each) => frames.push(each)));
    const cancel = new AbortController();
    request({ ":method": "POST" }, { signal: cancel.signal }).write("half");
    await soon(() => frames.some(({ type }) => type === FRAME.data), "the first half");
    if (what === "its stream") cancel.abort();
    else session.destroy();
    await soon(() => remote.sockets.size === 0 || frames.some(({ type }) => type === FRAME.reset), "the reset");
    expect(frames.filter(({ type, flags }) => type <= FRAME.headers && flags & END_STREAM)).toEqual([]);
  },
);

test("requests that are cancelled while the host is being dialled are not left open there", async () => {
  const streams = [];
  const { request } = await open(
    serving((stream, headers) => (headers.last ? stream.respond({}, { endStream: true }) : streams.push(stream))),
  );
  const cancelled = Array.from({ length: 20 }, () => request());
  await new Promise(setImmediate);
  for (const stream of cancelled) stream.close(constants.NGHTTP2_CANCEL);
  await once(request({ last: "1" }), "response");
  await soon(() => streams.every(({ closed }) => closed), "them to close");
});

test("a stream that the server refuses is refused for the guest, and the connection goes on", async () => {
  const { request, gates } = await open(
    serving((stream, { no }) => (no ? stream.close(constants.NGHTTP2_REFUSED_STREAM) : stream.end("yes"))),
  );
  const refused = request({ no: "1" }).resume();
  await soon(() => refused.closed, "the stream to close");
  expect(refused.rstCode).toBe(constants.NGHTTP2_REFUSED_STREAM);
  expect((await request().toArray()).join("")).toBe("yes");
  expect(gates.collect()).toMatchObject([{ verdict: "allowed" }]);
});

test("an early reply arrives, and does not leave the upload stuck", async () => {
  const { request } = await open(
    serving((stream) => {
      stream.respond({ ":status": 413 });
      stream.end("too big");
    }),
  );
  const stream = request({ ":method": "POST" }).end(Buffer.alloc(3_000_000));
  let text = "";
  stream.on("data", (piece) => (text += piece));
  await soon(() => stream.closed, "the stream to close");
  expect([text, stream.rstCode]).toEqual(["too big", 0]);
});

test("as many streams as the gate offers can be busy at once", async () => {
  const body = Buffer.alloc(300_000, "x");
  const server = createSecureServer({ ...identity.good, maxSessionMemory: 100 }, (_, response) => response.end(body));
  const { request } = await open(server);
  const held = Array.from({ length: 90 }, () => request());
  await Promise.all(held.map((stream) => once(stream, "response")));
  await sleep(200);
  const bodies = await Promise.all([request(), ...held].map((stream) => stream.toArray()));
  expect(new Set(bodies.map((pieces) => Buffer.concat(pieces).length))).toEqual(new Set([body.length]));
});
