import { connect, performServerHandshake } from "node:http2";
import { Duplex, duplexPair } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Exchange } from "../../src/gate/intercept/exchange.ts";
import { serveHttp2 } from "../../src/gate/intercept/http2.ts";
import { cases, garbled } from "../support/cases.ts";

const ignore = () => {};
const wire = (onWrite) => new Duplex({ read() {}, write: (piece, _, done) => done(void onWrite(piece)) });

async function settle() {
  for (let turn = 0; turn < 12; turn++) await new Promise(setImmediate);
}

/** What a real client writes for one request with a body. */
async function recordRequest() {
  const pieces = [];
  const session = connect("https://h.test", {
    createConnection: () => wire((piece) => pieces.push(Buffer.from(piece))),
  });
  session
    .on("error", ignore)
    .request({ ":method": "POST", ":path": "/a", key: "PLACEHOLDER" })
    .on("error", ignore)
    .end("hi");
  await settle();
  const written = [...pieces];
  session.destroy();
  return written;
}

test("whatever bytes a guest sends as HTTP/2, the value leaves only for the secret's host, and never comes back", async () => {
  let carried = 0;
  const property = fc.asyncProperty(garbled(await recordRequest()), async (pieces) => {
    const [requests, answer] = [[], []];
    const [near, far] = duplexPair();
    const server = performServerHandshake(far).on("error", ignore);
    server.on("stream", (stream, headers) => {
      requests.push(headers);
      stream.on("error", ignore).respond({ ":status": 200 });
      stream.resume().end(JSON.stringify(headers));
    });
    const guest = wire((piece) => answer.push(Buffer.from(piece)));
    serveHttp2(guest, {
      target: { host: "h.test", port: 443 },
      begin: () => new Exchange([{ name: "KEY", placeholder: "PLACEHOLDER", value: "the-value" }], ignore),
      connect: async () => Object.assign(near, { alpnProtocol: "h2" }),
      ...{ fail: String, cut: () => guest.destroy() },
    });
    guest.push(Buffer.concat(pieces));
    await settle();
    for (const end of [guest, server, near]) end.destroy();

    for (const headers of requests.filter((each) => JSON.stringify(each).includes("the-value"))) {
      carried++;
      expect(headers[":authority"] ?? headers.host).toMatch(/^h\.test\.?(:443)?$/i);
    }
    expect(String(Buffer.concat(answer))).not.toContain("the-value");
  });
  await fc.assert(property, cases(20261231, 100));
  expect(carried).toBeGreaterThan(10);
});
