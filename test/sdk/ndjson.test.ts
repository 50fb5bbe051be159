import { Readable } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { splitLines } from "../../src/sdk/http/ndjson.ts";
import { cases } from "../support/cases.ts";
import { codeOf } from "./support.ts";

const SEEDED = cases(20_240_611, 500);

async function linesOf(bytes: Uint8Array, cuts: number[], maxLineBytes?: number): Promise<string[]> {
  const edges = [0, ...cuts.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
  const chunks = edges.slice(1).map((end, index) => bytes.subarray(edges[index], end));
  const lines: string[] = [];
  for await (const line of splitLines(Readable.from(chunks), maxLineBytes)) lines.push(line);
  return lines;
}

test("gives the same lines wherever the chunks are cut, and drops an unfinished one", async () => {
  const line = fc.string({ unit: "binary" }).map((text) => JSON.stringify({ text }));
  await fc.assert(
    fc.asyncProperty(fc.array(line), line, fc.array(fc.nat()), async (lines, unfinished, cuts) => {
      const bytes = Buffer.from(lines.map((text) => `${text}\n`).join("") + unfinished);
      expect(await linesOf(bytes, cuts)).toEqual(lines);
    }),
    SEEDED,
  );
});

test("takes any bytes at all", async () => {
  const byte = fc.oneof(fc.constant(10), fc.nat(255));
  await fc.assert(
    fc.asyncProperty(fc.array(byte), fc.array(fc.nat()), async (values, cuts) => {
      const bytes = Buffer.from(values);
      expect(await linesOf(bytes, cuts)).toEqual(bytes.toString().split("\n").slice(0, -1).filter(Boolean));
    }),
    SEEDED,
  );
});

test("bounds a line, finished or not", async () => {
  expect(await linesOf(Buffer.from("12345\n12345\n"), [3, 8], 5)).toEqual(["12345", "12345"]);
  expect(await codeOf(linesOf(Buffer.from("123456\n"), [3], 5))).toBe("internal");
  expect(await codeOf(linesOf(Buffer.from("123456"), [3], 5))).toBe("internal");
});
