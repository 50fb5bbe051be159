import { Duplex, Readable, Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { atMost } from "../../src/worker/runtimes/vm/control.ts";
import { Lines, MAX_LINE_BYTES } from "../../src/worker/runtimes/vm/lines.ts";
import { Qmp } from "../../src/worker/runtimes/vm/qmp.ts";
import { askSteward } from "../../src/worker/runtimes/vm/steward.ts";
import { cases, damaged } from "../support/cases.ts";

const seeded = cases(20261226, 200);
const NEVER = new AbortController().signal;

/** Answers the first line that it hears with these pieces, and hangs up. */
function peer(answer: (heard: string) => Iterable<string | Uint8Array>) {
  let pieces: Iterator<string | Uint8Array> | undefined;
  const stream = new Duplex({
    write(heard, _encoding, done) {
      pieces = answer(String(heard))[Symbol.iterator]();
      this._read(0);
      done();
    },
    read() {
      if (pieces) this.push(pieces.next().value ?? null);
    },
  });
  return new Lines(stream);
}

const ask = (answer) => new Qmp(peer(answer), "", NEVER).execute("query-status");
const cut = (text: string, size: number) => text.match(new RegExp(`[^]{1,${size}}`, "g"));
function* forEver(piece: string) {
  for (;;) yield piece;
}

const noise = fc.array(
  fc.oneof(
    fc.string({ unit: "binary" }),
    fc.json(),
    fc.jsonValue().map((value) => JSON.stringify({ id: 2, return: value })),
    fc.jsonValue().map((value) => JSON.stringify({ id: 1, return: { status: [value] } })),
  ),
  { maxLength: 10 },
);

test("QEMU's answer is found among any other lines, however they are cut", async () => {
  const property = fc.asyncProperty(noise, fc.integer({ min: 1, max: 200 }), async (others, size) => {
    const text = [...others, '{"return": {"status": "paused"}, "id": 1}\r', ""].join("\n");
    expect(await ask(() => cut(text, size))).toEqual({ status: "paused" });
  });
  await fc.assert(property, seeded);
});

test("bytes that hold no answer fail cleanly, from QEMU and from a steward", async () => {
  const property = fc.asyncProperty(fc.array(fc.uint8Array({ minLength: 1, maxLength: 300 })), async (pieces) => {
    await expect(ask(() => pieces)).rejects.toThrow("the machine did not answer");
    const lines = peer(() => pieces);
    await expect(askSteward(lines, "ping")).rejects.toThrow("the machine did not answer");
  });
  await fc.assert(property, seeded);
});

test("a damaged answer is a valid one or a failure in Corral's words", async () => {
  const answer = Buffer.from('{"return": {"status": "paused"}, "id": 1}\n');
  const refusal = Buffer.from('{"error": {"desc": "no"}, "id": 1}\n');
  const count = fc.oneof(damaged(Buffer.from(" 12345\n")), damaged(Buffer.from(" failed 5\n")));
  const expectOurs = (error) =>
    expect([error.name, error.message]).toEqual(["Error", expect.stringMatching(/^[ -~]+$/)]);
  const property = fc.asyncProperty(fc.oneof(damaged(answer), damaged(refusal)), count, async (line, rest) => {
    await ask(() => [line]).then(({ status = "" }) => expect(status).toBeTypeOf("string"), expectOurs);
    const lines = peer((heard) => [heard.split(" ")[0], rest]);
    await askSteward(lines, "ping").then((number) => expect(Number.isFinite(number)).toBe(true), expectOurs);
  });
  await fc.assert(property, seeded);
});

test("a steward's answer to an earlier question is passed over", async () => {
  const lines = peer((heard) => ["0123456789abcdef 5\n", `${heard.split(" ")[0]} 77\n`]);
  expect(await askSteward(lines, "ping")).toBe(77);
});

test("a machine that never stops talking is cut off", async () => {
  await expect(ask(() => forEver("x".repeat(MAX_LINE_BYTES / 4)))).rejects.toThrow("too long");
  await expect(ask(() => forEver('{"event": "RESET"}\n'))).rejects.toThrow("does not answer");
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  await expect(pipeline(Readable.from(forEver("x".repeat(1000))), atMost(50_000), nowhere)).rejects.toThrow("larger");
});

test("what QEMU says of a failure is shortened and made printable", async () => {
  const refusal = JSON.stringify({ id: 1, error: { desc: `\u001b[2J${"a".repeat(5000)}` } });
  await expect(ask(() => [`${refusal}\n`])).rejects.toThrow(/^QEMU failed to query-status: \?\[2Ja{196}$/);
});
