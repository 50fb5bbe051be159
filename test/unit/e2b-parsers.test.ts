import fc from "fast-check";
import { expect, test } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { newId } from "../../src/contract/ids.ts";
import { parseAddress } from "../../src/contract/rules.ts";
import { toBuildId, toCorralRef, toUuid } from "../../src/edges/e2b/control/build-ids.ts";
import { networkFor } from "../../src/edges/e2b/control/network.ts";
import { headerRulesFor, shownTransforms, Transforms } from "../../src/edges/e2b/control/transforms.ts";
import { parseRange } from "../../src/edges/e2b/envd/download.ts";
import { namesIn } from "../../src/edges/e2b/envd/entries.ts";
import { envelope, openEnvelopes } from "../../src/edges/e2b/envd/envelopes.ts";
import { readFileParts } from "../../src/edges/e2b/envd/multipart.ts";
import { noteOf, readNote } from "../../src/edges/e2b/envd/process-notes.ts";
import { Policy } from "../../src/gate/policy.ts";
import { cases } from "../support/cases.ts";

const seeded = cases(20261225, 200);
const bytes = (maxLength) => fc.uint8Array({ maxLength, size: "max" }).map((array) => Buffer.from(array));
const pieceSizes = fc.array(fc.integer({ min: 1, max: 300 }), { minLength: 1 });

async function* cut(whole, sizes) {
  for (let at = 0, turn = 0; at < whole.length; at += sizes[turn++ % sizes.length]) {
    yield whole.subarray(at, at + sizes[turn % sizes.length]);
  }
}

async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

test("messages come back as they were sent, however the stream is cut", async () => {
  const property = fc.asyncProperty(
    fc.array(fc.record({ text: fc.string({ unit: "grapheme" }) })),
    pieceSizes,
    async (messages, sizes) => {
      const opened = await collect(
        openEnvelopes(cut(Buffer.concat(messages.map((message) => envelope(message))), sizes)),
      );
      expect(opened.map((json) => JSON.parse(json))).toEqual(messages);
    },
  );
  await fc.assert(property, seeded);
});

test("a stream that is not whole messages is refused, and a huge one before it is read", async () => {
  const property = fc.asyncProperty(bytes(40), pieceSizes, async (noise, sizes) => {
    const outcome = await collect(openEnvelopes(cut(noise, sizes))).catch((error) => error);
    if (Array.isArray(outcome)) expect(outcome.reduce((sum, { length }) => sum + 5 + length, 0)).toBe(noise.length);
    else expect(outcome).toBeInstanceOf(CorralError);
  });
  await fc.assert(property, seeded);
  await expect(collect(openEnvelopes(cut(Buffer.from([0, 2, 0, 0, 0]), [1])))).rejects.toMatchObject({
    code: "body_too_large",
  });
});

const fileName = fc.stringMatching(/^[a-c"é/ ;=\n]{1,12}$/).map((name) => `x${name}`);
const formFiles = fc.array(fc.record({ name: fileName, content: bytes(600) }), { minLength: 1, maxLength: 5 });

async function formOf(files) {
  const form = new FormData();
  form.append("comment", "not a file");
  for (const { name, content } of files) form.append("file", new Blob([content]), name);
  const response = new Response(form);
  return { type: response.headers.get("content-type"), body: Buffer.from(await response.arrayBuffer()) };
}

async function taken(type, body) {
  const files = [];
  const take = async (name, content) => void files.push({ name, content: Buffer.concat(await collect(content)) });
  return { files, error: await readFileParts(type, body, take).catch((error) => error) };
}

test("a form's files come out whole and in order, however it is cut", async () => {
  const property = fc.asyncProperty(formFiles, pieceSizes, async (files, sizes) => {
    const { type, body } = await formOf(files);
    expect(await taken(type, cut(body, sizes))).toEqual({ files, error: undefined });
  });
  await fc.assert(property, seeded);
});

test("a form that is cut short is refused, and gives no part of a file as the whole", async () => {
  const property = fc.asyncProperty(formFiles, pieceSizes, fc.nat(), async (files, sizes, place) => {
    const { type, body } = await formOf(files);
    const outcome = await taken(type, cut(body.subarray(0, place % body.lastIndexOf("--")), sizes));
    expect(outcome.error).toMatchObject({ code: "invalid_request" });
    expect(outcome.files).toEqual(files.slice(0, outcome.files.length));
  });
  await fc.assert(property, seeded);
});

test("a form is read no faster than its files are taken, and a taker's failure ends it", async () => {
  const { type, body } = await formOf(Array.from({ length: 2000 }, () => ({ name: "a", content: Buffer.alloc(100) })));
  let readBytes = 0;
  async function* counted() {
    for await (const piece of cut(body, [1000])) {
      readBytes += piece.length;
      yield piece;
    }
  }
  const full = new CorralError("disk_full", "As planned.");
  await expect(
    readFileParts(type, counted(), () => new Promise((_, reject) => setTimeout(reject, 100, full))),
  ).rejects.toBe(full);
  expect(readBytes).toBeLessThan(body.length / 4);
});

test("a range lies within its file", () => {
  const header = fc.oneof(
    fc.string(),
    fc.stringMatching(/^bytes=\d{0,22}-\d{0,22}$/),
    fc.stringMatching(/^bytes=\d?-\d?$/),
  );
  const property = fc.property(header, fc.nat(12), (text, sizeBytes) => {
    const [start, end] = parseRange(text, sizeBytes) ?? [0, sizeBytes];
    expect([0, start, end, sizeBytes]).toEqual([0, start, end, sizeBytes].toSorted((a, b) => a - b));
  });
  fc.assert(property, seeded);
});

test("whatever a guest has for a note or an account table reads as one, or as none", () => {
  const property = fc.property(fc.oneof(fc.json(), fc.string({ unit: "binary" })), (text) => {
    expect(readNote(text)).toBeUndefined();
    expect(namesIn(`root:x:0:0\r\n${text}\ntoor:x:0:0`).get(0)).toBe("root");
  });
  fc.assert(property, seeded);
  const huge = "\u0001".repeat(100_000);
  const config = { cmd: huge, args: Array(50).fill(huge), envs: {}, cwd: huge.slice(0, 4000) };
  expect(Buffer.byteLength(noteOf({ config }))).toBeLessThan(192 * 1024);
});

test("an address is reachable exactly when E2B's rules say so, in which an allow wins", () => {
  const range = fc.tuple(fc.nat(255), fc.integer({ min: 24, max: 32 }));
  const textOf = ([last, prefix]) => `11.0.0.${last}/${prefix}`;
  const holds =
    (last) =>
    ([base, prefix]) =>
      last >> (32 - prefix) === base >> (32 - prefix);
  const property = fc.property(
    fc.array(range),
    fc.array(range),
    fc.boolean(),
    (allowed, denied, allowInternetAccess) => {
      const egress = { allowOut: allowed.map(textOf), denyOut: denied.map(textOf), allowInternetAccess };
      const policy = new Policy(networkFor(egress, { policy: { network: "public" } }), {});
      const lasts = Array.from({ length: 256 }, (_, last) => last);
      expect(lasts.filter((last) => typeof policy.judge(parseAddress(`11.0.0.${last}`), 80) === "string")).toEqual(
        lasts.filter((last) => allowed.some(holds(last)) || (allowInternetAccess && !denied.some(holds(last)))),
      );
    },
  );
  fc.assert(property, cases(20261225, 60));
});

test("a build's id survives being a UUID, and other tags stay as they are", () => {
  const ids = fc.oneof(fc.constant(newId("bld_")), fc.stringMatching(/^bld_[0-9a-z]{12}[0-9a-f]{10}$/));
  const property = fc.property(
    ids,
    fc.uuid({ version: 4 }),
    fc.stringMatching(/^[a-z0-9.]{1,20}$/),
    (id, uuid, tag) => {
      expect(toUuid(id)).toMatch(/^\w{8}(-\w{4}){3}-\w{12}$/);
      expect([toCorralRef(`a:${toUuid(id)}`), toCorralRef(`a:${tag}`)]).toEqual([`a:${id}`, `a:${tag}`]);
      expect(toBuildId(`f${uuid.slice(1)}`)).toBe(`f${uuid.slice(1)}`);
    },
  );
  fc.assert(property, seeded);
});

test("a header's value is taken whole or refused, and its own text is never shown", () => {
  const pieces = fc.constantFrom("Bearer ", "PRIVATE", "${", "}", "$", "\r\n", `\${e2b.secrets.key}`, "${e2b.secrets.");
  const property = fc.property(fc.array(pieces, { maxLength: 6 }), (chosen) => {
    const text = chosen.join("");
    const { data } = Transforms.safeParse({ "example.com": [{ transform: { headers: { "X-A": text } } }] });
    if (!data) return void expect(text).toMatch(/\r\n|\$\{e2b\./);
    let rules: ReturnType<typeof headerRulesFor>;
    try {
      rules = headerRulesFor(data);
    } catch (error) {
      return void expect(error).toBeInstanceOf(CorralError);
    }
    const [[name, parts]] = rules[0].headers;
    const joined = parts.map((part) => (typeof part === "string" ? part : `\${e2b.secrets.${part.secret}}`)).join("");
    // A secret's name is trimmed, as it is everywhere.
    const trimmed = text.trim().replace(/(\$\{e2b\.secrets\.\w+) +\}/g, "$1}");
    expect([name, joined.toLowerCase()]).toEqual(["x-a", trimmed.toLowerCase()]);
    expect(JSON.stringify(shownTransforms(data))).not.toMatch(/(?<!secrets\.\w*)PRIVATE/);
  });
  fc.assert(property, seeded);
});
