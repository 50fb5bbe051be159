/** Installs python/ by path into an empty environment, as a user would, and runs suites.py there. */
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { launch, ROOT } from "../cli/support.ts";
import { useFolder } from "../support/decoys.ts";
import { python } from "../support/python.ts";
import { useServer } from "../support/server.ts";

const server = useServer();
const folder = useFolder();
const installed = join(folder, "bin/python");

beforeAll(async () => {
  await python(["-m", "venv", "--without-pip", folder]);
  const options = ["--quiet", "--no-compile", "--disable-pip-version-check", "--constraint", "test/requirements.txt"];
  await python(["-m", "pip", "--python", installed, "install", ...options, "./python"], { cwd: ROOT });
});

async function run(...args) {
  const env = { CORRAL_HOME: server.home, PYTHONPYCACHEPREFIX: join(folder, "cache") };
  const outcome = await launch(installed, args, { env, cwd: import.meta.dirname }).done;
  expect(outcome.code, outcome.stdout + outcome.stderr).toBe(0);
  return outcome;
}

test.each(["Commands", "Lifecycle", "Money", "Connecting", "Interpreter"])("%s", async (suite) => {
  const { stderr } = await run("-m", "unittest", `suites.${suite}`);
  expect(stderr).toMatch(/Ran [1-9]\d* tests?.*\n\nOK\n$/);
});

test("the programs of docs/python.md print what it says", async () => {
  const page = readFileSync(join(ROOT, "docs/python.md"), "utf8");
  const blocks = [...page.matchAll(/```python\n(.*?)```\n\n```text\n(.*?)```/gs)];
  expect(blocks).toHaveLength(page.split("```python").length - 1);
  for (const [, code, output] of blocks) expect((await run("-c", code)).stdout).toBe(output);
});

test("a streamed command loses no byte when the server restarts", async () => {
  const program = `from corral import Sandbox
with Sandbox.create() as sandbox:
    command = "echo one; until [ -e go ]; do sleep 0.1; done; echo two"
    print(repr(sandbox.exec(command, on_stdout=lambda text: print(sandbox.id, flush=True)).stdout))`;
  const running = promisify(execFile)(installed, ["-c", program], { env: server.env, timeout: 100_000 });
  const id = await new Promise((resolve, reject) => {
    running.child.stdout.once("data", (text) => resolve(text.trim()));
    running.catch(reject);
  });
  await server.restart();
  const headers = { authorization: `Bearer ${server.key}` };
  await fetch(`${server.url}/api/v1/sandboxes/${id}/files/content?path=go`, { method: "PUT", headers, body: "" });
  expect((await running).stdout).toBe(`${id}\n${id}\n'one\\ntwo\\n'\n`);
});
