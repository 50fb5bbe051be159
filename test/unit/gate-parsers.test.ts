/** What the gate reads from a guest, and what it masks for one. */
import { once } from "node:events";
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Duplex, Readable } from "node:stream";
import { connect } from "node:tls";
import packet from "dns-packet";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { parseAddress } from "../../src/contract/rules.ts";
import { Audit } from "../../src/gate/audit.ts";
import { answerQuery } from "../../src/gate/dns.ts";
import { checkDestination, Exchange } from "../../src/gate/intercept/exchange.ts";
import { serveHttp1 } from "../../src/gate/intercept/http1.ts";
import { Scrubber } from "../../src/gate/intercept/scrubber.ts";
import { classifyOpening } from "../../src/gate/opening.ts";
import { Refused, refuse } from "../../src/gate/refusals.ts";
import { isStandIn, StandIns } from "../../src/gate/stand-ins.ts";
import { cases, damaged } from "../support/cases.ts";

const SEEDED = cases(3, 1000);

function cutAt(bytes, cuts) {
  const ends = [...new Set([...cuts.map((cut) => 1 + (cut % bytes.length)), bytes.length])].sort((a, b) => a - b);
  return ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end));
}

/** A socket that keeps what is written to it. */
function wire(onWrite) {
  return new Duplex({ read() {}, write: (piece, _, done) => done(void onWrite(piece)) });
}

const realHello = await new Promise((resolve) => {
  const client = connect({ socket: wire(resolve), servername: "API.example.com", ALPNProtocols: ["h2", "http/1.1"] });
  client.on("error", () => {});
});

test("a TLS greeting gives its name however it is cut into records, and not before it is whole", () => {
  const record = (piece) => Buffer.concat([Buffer.of(22, 3, 1, piece.length >> 8, piece.length & 255), piece]);
  const check = (cuts, end, port) => {
    const bytes = Buffer.concat(cutAt(realHello.subarray(5), cuts).map(record));
    expect(classifyOpening(bytes, port)).toEqual({ serverName: "api.example.com", protocols: ["h2", "http/1.1"] });
    expect(classifyOpening(bytes.subarray(0, end % bytes.length), port)).toBe("incomplete");
  };
  fc.assert(fc.property(fc.array(fc.nat(), { maxLength: 20 }), fc.nat(), fc.constantFrom(443, 8443), check), SEEDED);
});

test("a damaged greeting is read or refused, and on port 443 no record passes for another protocol", () => {
  const check = (bytes) => {
    try {
      if (classifyOpening(bytes, 443) === "other") expect(bytes[0] < 20 || bytes[0] > 24).toBe(true);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
    }
  };
  fc.assert(fc.property(fc.oneof(damaged(realHello), fc.uint8Array().map(Buffer.from)), check), SEEDED);
  const alertFirst = Buffer.concat([Buffer.of(21, 3, 1, 0, 2, 1, 90), realHello]);
  expect(() => classifyOpening(alertFirst, 443)).toThrow(Refused);
  expect(() => classifyOpening(Buffer.of(22, 3, 1, 255, 255, 1), 443)).toThrow(Refused);
  expect(classifyOpening(Buffer.of(22, 3, 0, 0, 7, 0, 0, 0), 27017)).toBe("other");
});

test("any datagram gets a small reply or none, and only well-formed names are ever judged", async () => {
  const query = packet.encode({ id: 7, type: "query", questions: [{ name: "Api.example.com", type: "TXT" }] });
  const asked = new Set();
  const names = async (name) => asked.add(name) && Array(50).fill({ type: "TXT", data: "x".repeat(200) });
  const check = async (bytes) => {
    const reply = await answerQuery(bytes, names);
    if (!reply) return;
    expect(reply.length).toBeLessThanOrEqual(1232);
    expect([reply.readUInt16BE(0), reply[2] >> 7]).toEqual([bytes.readUInt16BE(0), 1]);
  };
  await fc.assert(
    fc.asyncProperty(fc.oneof(damaged(query), fc.uint8Array({ maxLength: 600 }).map(Buffer.from)), check),
    SEEDED,
  );
  expect(asked).toContain("api.example.com");
  expect([...asked].filter((name) => !/^[a-z0-9_.-]+$/.test(name))).toEqual([]);
  const pointerLoop = Buffer.concat([query.subarray(0, 12), Buffer.of(0xc0, 12, 0, 1, 0, 1)]);
  expect(await answerQuery(pointerLoop, names)).toBeUndefined();
});

test("whatever bytes a guest sends as HTTP, the value leaves only in a request for the secret's host", async () => {
  const request = Buffer.from("POST /a HTTP/1.1\r\nHost: h.test\r\nKey: PLACEHOLDER\r\nContent-Length: 2\r\n\r\nhi");
  let carried = 0;
  const check = async (bytes) => {
    let sent = "";
    const guest = wire(() => {});
    const upstream = Object.assign(
      wire((piece) => (sent += piece.toString("latin1"))),
      { setTimeout() {} },
    );
    const begin = () => new Exchange([{ name: "KEY", placeholder: "PLACEHOLDER", value: "the-value" }], () => {});
    const ends = { connect: async () => upstream, fail: String, cut: () => guest.destroy() };
    serveHttp1(guest, { target: { host: "h.test", port: 443 }, begin, ...ends });
    guest.push(bytes);
    for (let turn = 0; turn < 3; turn++) await new Promise(setImmediate);
    guest.destroy();
    if (!sent.includes("the-value")) return;
    carried++;
    expect(sent).toMatch(/^[A-Z-]+ [/*]\S* HTTP\/1\.1\r\n/);
    expect(
      sent
        .split("\r\n\r\n")[0]
        .match(/^host:.*/gim)
        .join()
        .toLowerCase(),
    ).toBe("host: h.test");
  };
  await fc.assert(fc.asyncProperty(damaged(request), check), cases(3, 500));
  expect(carried).toBeGreaterThan(20);
});

test.each([[[]], [["h.test", "x.test"]], [["h.test:444"]], [["h.test@x.test"]], [["xh.test"]]])(
  "Host %j is refused",
  (hosts) => {
    expect(() => checkDestination({ host: "h.test", port: 443 }, hosts, "/")).toThrow(Refused);
  },
);

test("a secret is masked wherever the stream is cut, in base64 too, and all else stays as it was", async () => {
  const value = fc.stringMatching(/^[ab/]{6,12}$/);
  const parts = fc.array(fc.oneof(fc.stringMatching(/^[abc]{0,8}$/), fc.constant(null)), { minLength: 1 });
  const check = async (secret, pieces, cuts, inBase64) => {
    const plain = `${pieces.map((piece) => piece ?? secret).join("")}.`;
    const text = inBase64 ? btoa(plain) : plain;
    const scrubber = new Scrubber([secret]);
    const shown = (
      await Readable.from(cutAt(Buffer.from(text), cuts))
        .pipe(scrubber.stream())
        .toArray()
    ).join("");
    expect(shown).toBe(scrubber.text(text));
    expect([...shown].map((letter, at) => (letter === "*" ? text[at] : letter)).join("")).toBe(text);
    expect(inBase64 ? atob(shown.replaceAll("*", "A")) : shown).not.toContain(secret);
  };
  await fc.assert(fc.asyncProperty(value, parts, fc.array(fc.nat()), fc.boolean(), check), SEEDED);
});

test("a long start of a secret is held back for as long as it takes", async () => {
  const stream = new Scrubber(["secret-value"]).stream();
  stream.write("a secre");
  expect(String((await once(stream, "data"))[0])).toBe("a ");
  stream.pause();
  await new Promise((resolve) => setTimeout(resolve, 150));
  expect((await stream.end("t-value").toArray()).join("")).toBe("*".repeat(12));
});

test("stand-in addresses are bounded, never shared, and the same after a restart", () => {
  const folder = mkdtempSync(join(tmpdir(), "corral-stand-ins-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const path = join(folder, "stand-ins");
  const standIns = new StandIns(path);
  const favourite = standIns.addressFor("favourite.test");
  const addresses = Array.from({ length: 20_000 }, (_, index) => {
    if (index % 1000 === 0) expect(standIns.addressFor("favourite.test")).toBe(favourite);
    return standIns.addressFor(`n${index}.test`);
  });
  expect(new Set([favourite, ...addresses]).size).toBe(20_001);
  expect(addresses.every((address) => isStandIn(address) && parseAddress(address))).toBe(true);
  expect(statSync(path).size).toBeLessThan(200_000);
  const later = new StandIns(path);
  expect([later.nameAt(addresses[0]), later.nameAt(addresses.at(-1))]).toEqual([undefined, "n19999.test"]);
  expect(addresses).not.toContain(later.addressFor("new.test"));
});

test("under a flood the audit stays small, and its counts and bytes still add up", () => {
  const audit = new Audit("s1", () => {});
  for (let index = 0; index < 5000; index++) {
    const entry = audit.open(`n${index % 700}.test`, 80, { bytesRead: 2, bytesWritten: 3 });
    if (index % 2) entry.fail(refuse.notAllowed());
    audit.close(entry);
  }
  const reports = audit.collect();
  const total = (field) => reports.reduce((sum, report) => sum + report[field], 0);
  expect(reports.length).toBeLessThanOrEqual(202);
  expect([total("count"), total("sent_bytes"), total("received_bytes")]).toEqual([5000, 10_000, 15_000]);
  expect(audit.collect()).toEqual([]);
});
