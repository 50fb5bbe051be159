import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Sandbox } from "../../src/sdk/node.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { useServer } from "../support/server.ts";
import { CLI, launch } from "./support.ts";

const server = useServer();
const connection = () => ({ url: server.url, apiKey: server.key });

/** Runs the CLI on a real terminal, which `script` provides, and then reports what state that was left in. */
function onTerminal(args: string) {
  const cwd = temporaryFolder();
  const line = `tty > tty; stty rows 30 cols 100; before=$(stty -g); "$CLI_NODE" "$CLI" ${args}; echo "exit $?"
    [ "$(stty -g)" = "$before" ] && echo restored`;
  const env = { ...server.env, SHELL: "/bin/bash", CLI, CLI_NODE: process.execPath };
  const running = launch("script", ["--quiet", "--command", line, "/dev/null"], { env, cwd, stdin: null });
  return {
    ...running,
    type: (keys: string) => running.child.stdin.write(keys),
    resize: (...size: string[]) => execFileSync("stty", ["-F", readFileSync(join(cwd, "tty"), "utf8").trim(), ...size]),
  };
}

test("a temporary shell has our size, follows a resize, takes Ctrl-C and restores the terminal", async () => {
  const { type, printed, output, resize, done } = onTerminal("shell");
  await printed("$ ");
  type('stty size; until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; sh -c "echo $((6*7))up; exec sleep 100"\r');
  await printed("30 100");
  resize("rows", "40", "cols", "120");
  await printed("42up");
  type("\u0003");
  await expect.poll(output).toMatch(/42up.*\$ /s);
  type("exit 9\r");
  expect((await done).stdout).toMatch(/corral: charged .*\s+exit 9\s+restored/);
  expect(await Sandbox.list(connection())).toEqual([]);
});

test("a shell in a sandbox leaves it running", async () => {
  await using sandbox = await Sandbox.create(connection());
  const { type, printed, done } = onTerminal(`shell ${sandbox.id} -- python3 -q`);
  await printed(">>> ");
  type("open('typed', 'w').write('é'); exit()\r");
  expect((await done).stdout).toMatch(/exit 0\s+restored/);
  expect(await sandbox.files.readText("typed")).toBe("é");
});

test("closing the terminal closes a temporary sandbox", async () => {
  const { child, printed } = onTerminal("shell");
  await printed("$ ");
  child.kill("SIGKILL");
  await expect.poll(() => Sandbox.list(connection())).toEqual([]);
});

test("run does not read a terminal", async () => {
  expect((await onTerminal("run -q cat").done).stdout).toMatch(/^exit 0\s+restored/);
});
