/** What the CLI does before it needs a server. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { guestLocation, splitCopyIn, splitCopyOut } from "../../src/cli/locations.ts";
import { buildProgram } from "../../src/cli/program.ts";
import { standIn, temporaryFolder } from "../sdk/support.ts";
import { cliWith, ROOT } from "./support.ts";

async function cliWithNoServer() {
  const { url, stop } = await standIn(() => {});
  await stop();
  return cliWith(() => ({ CORRAL_URL: url, CORRAL_API_KEY: "key" })).corral;
}

test("--version and --help", async () => {
  const corral = await cliWithNoServer();
  const { version } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  expect(await corral(["--version"])).toMatchObject({ code: 0, stdout: `${version}\n` });
  expect(await corral(["exec", "abc", "--help"])).toMatchObject({ code: 0, stdout: expect.stringMatching(/--detach/) });
});

test("the manual has every command and flag", () => {
  const manual = readFileSync(join(ROOT, "docs/cli.md"), "utf8");
  const isNamed = (word) => new RegExp(`${word}(?![\\w-])`).test(manual);
  const wordsUnder = (command, prefix) =>
    command
      .createHelp()
      .visibleCommands(command)
      .filter((each) => each.name() !== "help")
      .flatMap((each) => [
        prefix + each.name(),
        ...each.options.flatMap(({ long, hidden }) => (hidden ? [] : long)),
        // A row may name a group once, and then its commands alone.
        ...wordsUnder(each, `(${each.name()} |\`)`),
      ]);
  const words = wordsUnder(buildProgram({ exitCode: 0, wantsJson: () => false }), "corral ");
  expect(words).toEqual(expect.arrayContaining(["corral run", "corral update-image", "--size-mib"]));
  expect(words.filter((word) => !isNamed(word))).toEqual([]);
});

test.each([
  [["rnu"], "Did you mean run?"],
  [["run"], "missing required argument"],
  [["run", "--timeout", "soon", "true"], "30s"],
  [["run", "--max-cost-cents", "", "true"], "number of cents"],
  [["run", "--env", "NOT_SET_HERE", "true"], "is not set"],
  [["run", "--copy-in", "no-such-file", "true"], "file_not_found"],
  [["exec", "abc", "--nope", "true"], "unknown option '--nope'"],
  [["exec", "abc", "--"], "missing required argument"],
  [["cp", "here", "there"], "ID:PATH"],
  [["shell"], "needs a terminal"],
  [["shell", "abc", "--memory-mib", "512"], "--memory-mib describes a new sandbox"],
  [["shell", "abc", "--deny", "example.com"], "--deny describes a new sandbox"],
  [["run", "true"], "connection_failed"],
  [["list"], "connection_failed"],
  [["close", "abc"], "connection_failed"],
])("%j exits 125 and says why", async (args, reason) => {
  const corral = await cliWithNoServer();
  expect(await corral(args)).toMatchObject({ code: 125, stdout: "", stderr: expect.stringContaining(reason) });
});

test("with --json an error is JSON too", async () => {
  const { stdout } = await (await cliWithNoServer())(["ls", "--json"]);
  expect(JSON.parse(stdout)).toMatchObject({ ok: false, error: "connection_failed" });
});

test("a client command loads no package but commander", async () => {
  const folder = temporaryFolder();
  const hooks = `import { appendFileSync } from "node:fs";
  export function resolve(name, context, next) {
    if (!/^(node:|file:|[./])/.test(name)) throw new Error("loaded " + name);
    return next(name, context);
  }
  export async function load(url, context, next) {
    const loaded = await next(url, context);
    appendFileSync(new URL("sources", import.meta.url), loaded.source ?? "");
    return loaded;
  }`;
  writeFileSync(join(folder, "hooks.mjs"), hooks);
  writeFileSync(join(folder, "on.mjs"), '(await import("node:module")).register("./hooks.mjs", import.meta.url);');
  const env = { NODE_OPTIONS: `--import=${pathToFileURL(join(folder, "on.mjs"))}` };
  expect((await (await cliWithNoServer())(["run", "true"], { env })).stderr).toContain("[connection_failed]");
  // The bundler heads each file that it took in with its path.
  const bundled = readFileSync(join(folder, "sources"), "utf8").match(/(?<=^\/\/ .*node_modules\/)[^/]+/gm);
  expect(new Set(bundled)).toEqual(new Set(["commander"]));
});

test("a colon separates the two sides, except after a Windows drive", () => {
  expect(guestLocation("abc:/tmp/a:b", "win32")).toEqual({ id: "abc", path: "/tmp/a:b" });
  expect(guestLocation("abc:", "linux")).toEqual({ id: "abc", path: "." });
  for (const local of ["c:\\data", "C:/data", "./abc:d"]) expect(guestLocation(local, "win32")).toBeUndefined();
  expect(splitCopyIn("C:\\data", "win32")).toEqual({ local: "C:\\data" });
  expect(splitCopyIn("C:\\data:/tmp", "win32")).toEqual({ local: "C:\\data", guest: "/tmp" });
  expect(splitCopyIn("a:b", "linux")).toEqual({ local: "a", guest: "b" });
  expect(splitCopyOut("out:C:\\results")).toEqual({ guest: "out", local: "C:\\results" });
});
