import fc from "fast-check";
import { expect, test } from "vitest";
import { ExecParams } from "../../src/contract/commands.ts";
import { CorralError } from "../../src/contract/errors.ts";
import { parseRequest } from "../../src/contract/parse.ts";
import { CreateParams } from "../../src/contract/sandboxes.ts";
import { parseJson } from "../../src/edges/rest/bodies.ts";

const seeded = { seed: 20261225, numRuns: 1000 };

function refusalOf(parse) {
  try {
    parse();
    return undefined;
  } catch (error) {
    expect(error).toBeInstanceOf(CorralError);
    expect(error.message.length).toBeLessThan(2500);
    return error.code;
  }
}

test("any bytes are JSON or get a short, coded refusal", () => {
  const body = fc.oneof(
    fc.uint8Array(),
    fc.json().map((text) => Buffer.from(text)),
  );
  const property = fc.property(body, (bytes) => {
    expect([undefined, "invalid_json", "invalid_request"]).toContain(refusalOf(() => parseJson(bytes)));
  });
  fc.assert(property, seeded);
});

test.each([
  ["create", CreateParams],
  ["exec", ExecParams],
])("any values in %s's fields are accepted or get a short, coded refusal", (_name, schema) => {
  const field = fc.oneof({ weight: 9, arbitrary: fc.constantFrom(...Object.keys(schema.shape)) }, fc.string());
  const property = fc.property(fc.dictionary(field, fc.jsonValue(), { maxKeys: 3 }), (params) => {
    expect([undefined, "invalid_request"]).toContain(refusalOf(() => parseRequest(schema, params)));
  });
  fc.assert(property, seeded);
});
