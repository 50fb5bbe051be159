/** What reads a guest's bytes or decides what leaves the machine, against git itself and seeded random input. */
import { execFileSync } from "node:child_process";
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import tarStream from "tar-stream";
import { expect, test } from "vitest";
import { saveFolder } from "../../src/cli/mcp/download.ts";
import { parsePatch } from "../../src/cli/mcp/patch-parser.ts";
import { Project } from "../../src/cli/mcp/project.ts";
import { Tally } from "../../src/cli/mcp/transfer.ts";
import { selectFiles } from "../../src/cli/mcp/upload.ts";
import { hasCode } from "../../src/contract/errors.ts";
import { Excerpt } from "../../src/edges/mcp/excerpt.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { cases } from "../support/cases.ts";
import { commit, git } from "../support/decoys.ts";
import { writeFiles } from "./support.ts";

const seed = 20_260_728;
const rawGit = (cwd, args, input?) => execFileSync("git", args, { cwd, input, stdio: "pipe" });
const nulSeparated = (bytes) => bytes.toString().split("\0").slice(0, -1);

test("an excerpt is the whole text, or its true start and end within the limit", () => {
  const text = fc.string({ unit: "binary", maxLength: 80, size: "max" });
  const property = fc.property(
    text,
    fc.nat(120),
    fc.integer({ min: 1, max: 40 }),
    fc.nat(9),
    (whole, max, step, from) => {
      const bytes = Buffer.from(whole);
      const excerpt = new Excerpt(from, max);
      for (let at = 0; at < bytes.length; at += step) excerpt.add(bytes.subarray(at, at + step));
      const { text, omittedBytes, nextOffset } = excerpt.render({ hasEnded: true });
      expect(nextOffset).toBe(from + bytes.length);
      if (bytes.length <= max) return void expect([text, omittedBytes]).toEqual([whole, 0]);
      const [head, tail] = text.split(/\n\[\d+ bytes left out, from offset \d+\]\n/);
      expect(whole.startsWith(head) && whole.endsWith(tail)).toBe(true);
      expect(Buffer.byteLength(head + tail)).toBe(bytes.length - omittedBytes);
      expect(max - (bytes.length - omittedBytes)).toBeOneOf([0, 1, 2, 3, 4, 5, 6]);
    },
  );
  fc.assert(property, cases(seed, 2000));
});

test("an excerpt never joins bytes across a gap", () => {
  const excerpt = new Excerpt(0, 100);
  excerpt.add(Buffer.from("ab"));
  excerpt.skip(5);
  excerpt.add(Buffer.from("cd"));
  expect(excerpt.render({ hasEnded: false })).toEqual({
    text: "ab\n[5 bytes left out, from offset 2]\ncd",
    omittedBytes: 5,
    nextOffset: 9,
  });
});

test("the files chosen for an upload are those that git would not ignore", async () => {
  const folders = ["", "a/", "a/b/", "b/", "[x] y/", "a/b/a/"];
  const files = folders.flatMap((folder) => ["f", "g.log", "#h"].map((name) => folder + name));
  const patterns = [
    "f",
    "/f",
    "*.log",
    "a",
    "a/",
    "b/",
    "/b",
    "b/f",
    "**/f",
    "a/**",
    "*",
    "*/",
    "#h",
    "\\#h",
    "f ",
    "",
  ];
  const rule = fc.tuple(fc.constantFrom("", "", "!"), fc.constantFrom(...patterns)).map((parts) => parts.join(""));
  const rulesByFolder = fc.tuple(...folders.map(() => fc.array(rule, { maxLength: 2 })));
  const root = temporaryFolder();
  git(root, "init", "-q");
  writeFiles(root, Object.fromEntries(files.map((path) => [path, ""])));
  const project = await Project.open(root);
  const property = fc.asyncProperty(rulesByFolder, async (rules) => {
    writeFiles(root, Object.fromEntries(folders.map((folder, at) => [`${folder}.gitignore`, rules[at].join("\n")])));
    const expected = nulSeparated(rawGit(root, ["ls-files", "-z", "--others", "--exclude-standard"]));
    expect((await selectFiles(project, "")).names.sort()).toEqual(expected.sort());
  });
  await fc.assert(property, cases(seed, 150));
});

function samplePatch() {
  const root = temporaryFolder();
  commit(root, { "a b": "-- a/x\nsame\n", gone: "x", 'é\t"': "1\n", binary: "\0a" });
  rmSync(join(root, "gone"));
  writeFiles(root, { "a b": "++ b/x\nsame\n@@ -1 +1 @@", 'é\t"': "2\r\n", binary: "\0b", empty: "" });
  git(root, "add", "-A");
  return { root, patch: rawGit(root, ["diff-index", "--cached", "-p", "--binary", "--no-renames", "HEAD"]) };
}

test("a patch is split into its files without loss", () => {
  const { patch } = samplePatch();
  const files = parsePatch(patch);
  expect(files.map(({ path }) => path)).toEqual(["a b", "binary", "empty", "gone", 'é\t"']);
  expect(Buffer.concat(files.map(({ bytes }) => bytes))).toEqual(patch);
});

test("a link's target is reported only when the patch replaces all of it", () => {
  const header = "diff --git a/l b/l\nindex 1..2 120000\n--- a/l\n+++ b/l\n";
  const targetIn = (hunk) => parsePatch(Buffer.from(header + hunk))[0].linkTarget;
  expect(targetIn("@@ -1 +1 @@\n-old\n+new\n")).toBe("new");
  expect(targetIn("@@ -2,0 +2 @@\n+.\n")).toBe("");
});

test("a tampered patch is refused, or git finds in it the same files as we do", () => {
  const { root, patch } = samplePatch();
  const lines = patch.toString("latin1").split("\n").slice(0, -1);
  const forged = ["--- a/.env", "+++ b/.env", "rename to .env", "copy to .env", "@@ -0,0 +1 @@", "+x", "", "\\ x"];
  const edit = fc.tuple(
    fc.nat(lines.length),
    fc.nat(2),
    fc.array(fc.constantFrom(...lines, ...forged), { maxLength: 2 }),
  );
  let compared = 0;
  const property = fc.property(fc.array(edit, { minLength: 1, maxLength: 2 }), (edits) => {
    const tampered = edits.reduce((all, [at, count, added]) => all.toSpliced(at, count, ...added), lines);
    const bytes = Buffer.from(`${tampered.join("\n")}\n`, "latin1");
    let ours;
    let theirs;
    try {
      ours = parsePatch(bytes).map(({ path }) => path);
      theirs = nulSeparated(rawGit(root, ["apply", "--numstat", "-z"], bytes));
    } catch (error) {
      return void expect(hasCode(error, "file_error") || error.status > 0, String(error)).toBe(true);
    }
    compared++;
    expect(ours).toEqual(expect.arrayContaining(theirs.map((line) => line.replace(/^\S+\t\S+\t/, ""))));
  });
  fc.assert(property, cases(seed, 2000));
  expect(compared).toBeGreaterThan(50);
});

test("no archive writes outside its folder, into .git, or anything but files", async () => {
  const around = temporaryFolder();
  writeFiles(around, { "project/keep": "" });
  const project = await Project.open(join(around, "project"));
  const parts = fc.array(fc.constantFrom("a", "b", "..", ".", "", ".git", ".GIT ", "..\\a"), {
    minLength: 1,
    maxLength: 4,
  });
  const entry = fc.record({
    name: parts.map((names) => `${names.join("/")}/f`),
    type: fc.constantFrom("file", "symlink", "link", "directory", "fifo"),
    linkname: fc.constantFrom("..", "../..", around),
  });
  let savedFiles = 0;
  const property = fc.asyncProperty(fc.array(entry, { maxLength: 6 }), async (entries) => {
    const archive = tarStream.pack();
    for (const header of entries) archive.entry(header, "");
    archive.finalize();
    savedFiles += (await saveFolder(project, archive, "out", true)).saved.length;
    for (const found of readdirSync(around, { recursive: true, withFileTypes: true })) {
      const path = join(found.parentPath, found.name).slice(around.length);
      expect(path).toMatch(/^\/project(\/keep|\/out(\/[abf])*)?$/);
      expect(found.isFile() || found.isDirectory()).toBe(true);
    }
  });
  await fc.assert(property, cases(seed, 200));
  expect(savedFiles).toBeGreaterThan(10);
});

test("one call moves a bounded amount", () => {
  expect(() => new Tally().add(20_000, 2 ** 30)).not.toThrow();
  expect(() => new Tally().add(20_001, 0)).toThrow("at most 20000 files");
  expect(() => new Tally().add(0, 2 ** 30 + 1)).toThrow("1 GiB");
});
