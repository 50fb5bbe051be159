import fc from "fast-check";
import { expect, test } from "vitest";
import { CELL_LIMITS } from "../../src/contract/interpreter.ts";
import { readMessages } from "../../src/worker/interpreter/protocol.ts";
import { cases } from "../support/cases.ts";

const read = async (line) => (await readMessages([Buffer.from(`${line}\n`)]).next()).value;
const resultOf = (json) => read(`{"type":"result","result":{"is_main":true,"json":${json}}}`);
const nested = (depth, inner) => "[".repeat(depth) + inner + "]".repeat(depth);

test("a result is left out past its depth, whatever its text holds", async () => {
  const text = fc.string({ unit: fc.constantFrom(...'"\\,[]{}é') }).map(JSON.stringify);
  const property = fc.asyncProperty(text, async (inner) => {
    const deepest = `[${inner},${nested(CELL_LIMITS.resultDepth - 1, inner)}]`;
    expect((await resultOf(deepest)).result.json).toEqual(JSON.parse(deepest));
    expect((await resultOf(nested(1, deepest))).type).toBe("too_deep");
  });
  await fc.assert(property, cases(20261225, 50));
});

test("a result is left out past its number of values, and text has none", async () => {
  const many = "0,".repeat(CELL_LIMITS.resultValues);
  expect((await resultOf(`[${many}0]`)).type).toBe("too_deep");
  expect((await resultOf(`"${many}"`)).type).toBe("result");
});
