import { Duplex } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { CELL_LIMITS, CellOutput, CellStatus } from "../../src/contract/interpreter.ts";
import { GuestInterpreter } from "../../src/worker/interpreter/interpreter.ts";
import { cases } from "../support/cases.ts";

const SEEDED = cases(7, 300);
const END = {
  ...{ type: "end", context_id: "python", execution_count: 1, error: null, reason: null },
  ...{ death: null, earlier_death: null, truncated: false },
};
const linesOf = (messages) => Buffer.from(messages.map((message) => `${JSON.stringify(message)}\n`).join(""));

/** Runs a cell against a bridge that answers each connection with the next list of chunks. An error cuts it. */
async function runAgainst(connections, maxOutputBytes = 1000) {
  const requests = [];
  async function connect() {
    const chunks = [...connections.shift()];
    return new Duplex({
      readableHighWaterMark: 0,
      read() {
        const chunk = chunks.shift() ?? null;
        if (chunk instanceof Error) this.destroy(chunk);
        else this.push(chunk);
      },
      write(line, _encoding, done) {
        requests.push(JSON.parse(line));
        done();
      },
    });
  }
  const interpreter = new GuestInterpreter({
    computer: () => ({ ports: { connect } }),
    wake: async () => ({ [Symbol.dispose]() {} }),
    services: () => [],
    variables: () => ({}),
  });
  const outputs = [];
  const cell = { code: "", maxOutputBytes, setting: { env: {} } };
  const status = await interpreter.run(cell, (output) => outputs.push(output), new AbortController().signal);
  return { status, outputs, requests };
}

function split(bytes: Buffer, sizes: number[]) {
  const chunks = [];
  for (let at = 0; at < bytes.length; at += chunks.at(-1).length) {
    chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]));
  }
  return chunks;
}

const sizes = fc.array(fc.integer({ min: 1, max: 80 }), { minLength: 1 });
const text = fc.string({ unit: "binary", minLength: 1, maxLength: 10 });
const output = fc.oneof(
  fc.record({ type: fc.constantFrom("stdout", "stderr"), text }),
  fc.record({ type: fc.constant("result"), result: fc.record({ is_main: fc.boolean(), text }) }),
);

test("a cell's output arrives whole, however its bytes are split", () =>
  fc.assert(
    fc.asyncProperty(fc.array(output), sizes, async (sent, sizes) => {
      const { status, outputs } = await runAgainst([split(linesOf([...sent, END]), sizes)]);
      expect(outputs).toEqual(sent);
      expect(status).toMatchObject({ error: null, state_lost: false });
    }),
    SEEDED,
  ));

test("whatever a bridge sends ends in a valid status or one of its own refusals, within the limits", () => {
  const spoilt = fc
    .tuple(
      fc.oneof(output, fc.constant(END)),
      fc.constantFrom(...Object.keys(END), "text", "result", "code"),
      fc.jsonValue(),
    )
    .map(([message, field, value]) => ({ ...message, [field]: value }));
  const refusal = fc.record({
    type: fc.constant("refusal"),
    code: fc.constantFrom("unsupported", "unauthorized"),
    message: text,
  });
  const other = fc.constantFrom(END, { type: "contexts", contexts: [] });
  const line = fc.oneof(output, output, spoilt, refusal, other, fc.jsonValue()).map((message) => linesOf([message]));
  const piece = fc.oneof({ weight: 9, arbitrary: line }, fc.uint8Array({ minLength: 1 }));
  return fc.assert(
    fc.asyncProperty(fc.array(piece), sizes, fc.nat(30), async (pieces, sizes, limit) => {
      const outcome = await runAgainst([split(Buffer.concat(pieces), sizes)], limit).catch((error) => error);
      if (outcome instanceof Error)
        return void expect(outcome).toMatchObject({ name: "CorralError", code: "unsupported" });
      CellStatus.parse(outcome.status);
      const outputs = outcome.outputs.map((each) => CellOutput.parse(each));
      for (const stream of ["stdout", "stderr"]) {
        const texts = outputs.flatMap((each) => (each.type === stream ? each.text : []));
        expect(Buffer.byteLength(texts.join(""))).toBeLessThanOrEqual(limit);
      }
    }),
    SEEDED,
  );
});

test("an endless line and endless results are cut off, and a deep one is left out", async () => {
  const result = { type: "result", result: { is_main: false } };
  const endless = await runAgainst([Array(1000).fill(Buffer.alloc(2 ** 20, "x"))]);
  expect(endless.status).toMatchObject({ reason: "kernel_died", message: expect.stringContaining("too long") });
  const many = await runAgainst([[linesOf([...Array(CELL_LIMITS.results + 1).fill(result), END])]]);
  expect([many.outputs.length, many.status.reason]).toEqual([CELL_LIMITS.results, "kernel_died"]);
  const deep = `{"type":"result","result":{"is_main":true,"json":${"[".repeat(1e5)}${"]".repeat(1e5)}}}\n`;
  expect(await runAgainst([[Buffer.from(deep), linesOf([END])]])).toMatchObject({
    outputs: [],
    status: { truncated: true },
  });
});

test("a cut connection is taken up where it stopped, but not for ever", async () => {
  const cut = new CorralError("sandbox_unavailable", "It was cut.");
  const [a, b] = ["a", "b"].map((text) => ({ type: "stdout", text }));
  const { outputs, requests } = await runAgainst([
    [linesOf([a]), linesOf([b]).subarray(0, 9), cut],
    [linesOf([b, END])],
  ]);
  expect(outputs).toEqual([a, b]);
  expect(requests).toMatchObject([{ offset: 0 }, { offset: 1, id: requests[0].id }]);
  expect((await runAgainst(Array(100).fill([cut]))).requests).toHaveLength(6);
});
