import * as fs from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import fc from "fast-check";
import { Header, type HeaderData } from "tar";
import { expect, test } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { extract } from "../../src/sdk/node/extract.ts";
import { cases, garbled } from "../support/cases.ts";
import { codeOf, temporaryFolder } from "./support.ts";

type Entry = HeaderData & { content?: string };

function archiveOf(entries: Entry[]): Buffer {
  const blocks = entries.flatMap(({ content = "", ...fields }) => {
    const header = Buffer.alloc(512);
    new Header({ type: "File", mode: 0o644, size: content.length, ...fields }).encode(header);
    return [header, Buffer.from(content.padEnd(Math.ceil(content.length / 512) * 512, "\0"))];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}

const link = (path: string, linkpath: string): Entry => ({ type: "SymbolicLink", path, linkpath });
const unpack = (entries: Entry[], folder: string) => extract(Readable.from([archiveOf(entries)]), folder);

/** A target folder, beside a folder with a file that must stay as it is. */
function scene() {
  const root = temporaryFolder();
  const [target, outside] = [join(root, "target"), join(root, "outside")];
  fs.mkdirSync(target);
  fs.mkdirSync(outside);
  fs.writeFileSync(join(outside, "precious"), "untouched");
  const expectContained = () => {
    expect(fs.readdirSync(root)).toEqual(["outside", "target"]);
    expect(fs.readdirSync(outside)).toEqual(["precious"]);
    expect(fs.readFileSync(join(outside, "precious"), "utf8")).toBe("untouched");
    expect(fs.statSync(join(outside, "precious")).nlink).toBe(1);
  };
  return { target, outside, expectContained };
}

test("skips and reports names and links that lead out", async () => {
  const { target, outside, expectContained } = scene();
  const hostile: Entry[] = [
    { path: "../outside/precious", content: "owned" },
    { path: "a/../../new", content: "owned" },
    { path: join(outside, "new"), content: "owned" },
    link("absolute", outside),
    link("relative", "../outside"),
    link("deep/relative", "../../outside"),
    link("chained", "self/../outside"),
    { type: "Link", path: "hard", linkpath: "../outside/precious" },
    { type: "Link", path: "hard-absolute", linkpath: join(outside, "precious") },
    { type: "CharacterDevice", path: "device", devmaj: 1, devmin: 3 },
    { type: "FIFO", path: "fifo" },
  ];
  const summary = await unpack([link("self", "."), ...hostile, { path: "good", content: "fine" }], target);
  expect(summary.skipped.map(({ path }) => path)).toEqual(hostile.map(({ path }) => path));
  expect(fs.readdirSync(target)).toEqual(["good", "self"]);
  expectContained();
});

test("writes nothing through a link of the archive's own", async () => {
  const { target, outside, expectContained } = scene();
  const entries = [
    link("door", outside),
    { path: "door/precious", content: "owned" },
    link("a/b/up", "../.."),
    link("a/b/up/out", "../outside"),
  ];
  const { skipped } = await unpack(entries, target);
  expect(skipped.map(({ path }) => path)).toEqual(["door", "a/b/up/out"]);
  expect(fs.readdirSync(target)).toEqual(["a", "door"]);
  expectContained();
});

test("writes nothing through links that were there before", async () => {
  const { target, outside, expectContained } = scene();
  fs.symlinkSync(outside, join(target, "door"));
  fs.symlinkSync(join(outside, "precious"), join(target, "soft"));
  fs.linkSync(join(outside, "precious"), join(target, "hard"));
  const entries: Entry[] = [
    { path: "door/precious", content: "owned" },
    { type: "Directory", path: "door/folder" },
    { type: "Link", path: "stolen", linkpath: "door/precious" },
    link("door/link", "x"),
    { path: "soft", content: "replaced" },
    { path: "hard", content: "replaced" },
  ];
  const { skipped } = await unpack(entries, target);
  expect(skipped.map(({ path }) => path).sort()).toEqual(["door/folder", "door/link", "door/precious", "stolen"]);
  expect(fs.readFileSync(join(target, "soft"), "utf8")).toBe("replaced");
  expectContained();
});

test("keeps the executable bit, but no owner, set-uid bit or mode for the folder itself", async () => {
  const { target } = scene();
  fs.chmodSync(target, 0o700);
  const entries: Entry[] = [
    { type: "Directory", path: "./", mode: 0o777 },
    { type: "Directory", path: "shared", mode: 0o3755 },
    { path: "tool", mode: 0o6755, uid: 1234, gid: 1234, content: "#!/bin/sh" },
  ];
  await unpack(entries, target);
  const tool = fs.statSync(join(target, "tool"));
  expect([tool.mode & 0o7100, tool.uid]).toEqual([0o100, process.getuid?.()]);
  expect(fs.statSync(join(target, "shared")).mode & 0o7000).toBe(0);
  expect(fs.statSync(target).mode & 0o777).toBe(0o700);
});

test("keeps links that stay inside, chains included", async () => {
  const { target } = scene();
  const entries = [{ path: "lib/x.1.2", content: "code" }, link("lib/x.1", "x.1.2"), link("bin/x", "../lib/x.1")];
  expect(await unpack(entries, target)).toEqual({ entries: 3, sizeBytes: 4, skipped: [] });
  expect(fs.readFileSync(join(target, "bin/x"), "utf8")).toBe("code");
});

test("takes an empty archive, and stops reading at an archive's end", async () => {
  const { target } = scene();
  async function* endless() {
    yield archiveOf([]);
    for (;;) yield Buffer.alloc(65_536, 1);
  }
  expect(await extract(endless(), target)).toEqual({ entries: 0, sizeBytes: 0, skipped: [] });
});

test.each([
  ["cut inside a file", (whole: Buffer) => whole.subarray(0, 2000)],
  ["cut between files", (whole: Buffer) => whole.subarray(0, 1024)],
  ["with no bytes", () => Buffer.alloc(0)],
  ["of noise", () => Buffer.alloc(4096, "noise")],
  ["that looks compressed", () => Buffer.alloc(4096, "1f8b", "hex")],
])("fails on an archive %s", async (_, spoil) => {
  const whole = archiveOf([
    { path: "first", content: "1" },
    { path: "second", content: "2".repeat(5000) },
  ]);
  expect(await codeOf(extract(Readable.from([spoil(whole)]), scene().target))).toBe("file_error");
});

test("makes hard links, and skips one that leads below its own name", async () => {
  const { target } = scene();
  const hard = (path: string, linkpath: string): Entry => ({ type: "Link", path, linkpath });
  const { skipped } = await unpack([{ path: "a", content: "same" }, hard("in/b", "a"), hard("c", "c/d")], target);
  expect(skipped).toEqual([{ path: "c", reason: "it is a link to no file" }]);
  expect(fs.statSync(join(target, "in/b")).ino).toBe(fs.statSync(join(target, "a")).ino);
});

test("no archive, whole or damaged, reaches outside the folder or fails in words that are not Corral's", async () => {
  const { target, outside, expectContained } = scene();
  const name = fc.array(fc.constantFrom("a", "a", "b", ".", "..", "outside", "precious"), {
    minLength: 1,
    maxLength: 3,
  });
  const path = fc.oneof(
    { weight: 9, arbitrary: name.map((parts) => parts.join("/")) },
    { weight: 1, arbitrary: fc.constant(outside) },
  );
  const entry = fc.oneof(
    fc.record({ path, content: fc.constant("owned") }),
    fc.record({ path, type: fc.constantFrom("Directory", "FIFO") }),
    fc.record({ path, type: fc.constantFrom("SymbolicLink", "Link"), linkpath: path }),
  );
  const pieces = fc
    .array(entry, { maxLength: 6 })
    .chain((entries) => garbled([...entries.map((each) => archiveOf([each]).subarray(0, -1024)), archiveOf([])]));
  let unpacked = 0;
  const property = fc.asyncProperty(pieces, async (archive) => {
    await extract(Readable.from(archive), target).then(
      ({ entries }) => (unpacked += entries),
      // Its caller puts the file system's errors into words.
      (error) => expect(error instanceof CorralError || /^E[A-Z]+$/.test(error.code), error.stack).toBe(true),
    );
    expectContained();
    fs.rmSync(target, { recursive: true, maxRetries: 5 });
    fs.mkdirSync(target);
  });
  await fc.assert(property, cases(20261231, 100));
  expect(unpacked).toBeGreaterThan(10);
});
