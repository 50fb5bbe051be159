import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { volumeSteps } from "../../src/worker/volumes.ts";

const root = join(import.meta.dirname, "../..");
const sourcesIn = (folder: string) =>
  readdirSync(join(root, folder), { recursive: true, encoding: "utf8" })
    .filter((name) => /\.(ts|c)$/.test(name))
    .map((name) => [join(folder, name), readFileSync(join(root, folder, name), "utf8")] as const);

/** A literal that takes in nothing but other constants. */
const FIXED_TEXT = /^('[^']*'|`(?:[^`$]|\$(?!\{)|\$\{[A-Z_]+\})*`);/;

/** What follows `"sh", "-c"`, with the ways to a shell that hide its line. */
function shellUsesIn(source: string): string[] {
  const scripts = [...source.matchAll(/"[\w/]*\b(?:ba|da)?sh",\s*"-\w*c",\s*([^,\]]+)/g)].map(([, script]) => {
    const [, value = ""] = /^[A-Z_]+$/.test(script) ? source.split(new RegExp(`^const ${script} =\\s+`, "m")) : [];
    return FIXED_TEXT.test(value) ? `the constant ${script}` : `a line built as ${script}`;
  });
  return [...scripts, ...(source.match(/(?<![.\w])(exec|execSync|system|popen)\(|\bshell:/g) ?? [])];
}

test("every script that the host gives a shell is a constant", () => {
  // The other folders of the server start no program, so the shell lines that they hold are guests'.
  const starters = sourcesIn("src").filter(([, source]) => /child_process|\brunTool\b/.test(source));
  expect([...new Set(starters.map(([path]) => path.split("/")[1]))].sort()).toEqual(["cli", "sdk", "server", "worker"]);

  const uses = ["src/server", "src/worker", "native"].flatMap(sourcesIn).flatMap(([, source]) => shellUsesIn(source));
  expect(uses.sort()).toEqual(["CLEAR_THE_WAY", "MAKE_ONCE", "REPLAY_JOURNAL"].map((name) => `the constant ${name}`));
});

test("a line that is built, or a call that implies a shell, is noticed", () => {
  const built = `const LINE = \`rm \${path}\`;\nrun("/bin/sh", "-c", LINE, "bash", "-ec", line); exec(line, { shell: true })`;
  expect(shellUsesIn(built)).toEqual([
    "a line built as LINE",
    expect.stringContaining("built as line"),
    "exec(",
    "shell:",
  ]);
});

test("a volume's path, the one text of a user's that such a script gets, is only a name to it", () => {
  const dir = mkdtempSync(join(tmpdir(), "corral-shell-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  mkdirSync(join(dir, "disk/home"), { recursive: true });
  // The API refuses all of these. The script must not depend on that.
  const names = ["*", "$(touch made)", "`touch made`", "a; touch made", 'it\'s "so"', "-rf"];
  for (const name of names) {
    const [[, program, ...args]] = volumeSteps([{ file: "volume.img", path: `/home/user/${name}`, readOnly: false }]);
    execFileSync(program, args, { cwd: dir, stdio: "ignore" });
  }
  expect(readdirSync(join(dir, "disk/home")).sort()).toEqual(names.sort());
  expect(readdirSync(dir)).toEqual(["disk"]);
});
