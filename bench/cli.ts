/** One command from the shell, beside Anthropic's sandbox for local commands. */
import { execFile } from "node:child_process";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { packageRoot } from "../src/server/package-root.ts";
import { compare } from "./compare.ts";
import { type Report, timeMs } from "./report.ts";
import { CORRAL, inheritedVariables, startServer } from "./server.ts";

const run = promisify(execFile);
const SRT = "@anthropic-ai/sandbox-runtime@0.0.84";

export async function cli(report: Report): Promise<void> {
  const dir = mkdtempSync(join(tmpdir(), "corral-bench-"));
  using _dir = { [Symbol.dispose]: () => rmSync(dir, { recursive: true }) };
  await run(join(packageRoot, "scripts/lib/install-test-packages"), ["bubblewrap", "socat", "ripgrep"]);
  await run("npm", ["install", "--prefix", dir, "--ignore-scripts", "--no-audit", SRT]);
  // As it is installed. In a clone it first looks whether its build is current.
  for (const name of ["bin", "dist", "package.json"])
    cpSync(join(packageRoot, name), join(dir, "corral", name), { recursive: true });
  await using server = await startServer();
  const env = { ...inheritedVariables(), CORRAL_HOME: server.home, HOME: dir };
  const command = (program: string, args: string[]) => () =>
    timeMs(() => {
      const running = run(process.execPath, [program, ...args], { cwd: dir, env, timeout: 60_000 });
      running.child.stdin?.end();
      return running;
    });
  const trials = {
    "corral run -- true": command(join(dir, "corral/bin/corral"), ["run", "--", "true"]),
    "the same, in a clone": command(CORRAL, ["run", "--", "true"]),
    "srt true": command(join(dir, "node_modules/.bin/srt"), ["true"]),
    "node, doing nothing": command("--eval", [""]),
  };
  (await compare(report, trials, server.settle, 21))("corral run -- true", "srt true", 0.5);
}
