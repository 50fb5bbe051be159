/** Runs the programs of examples/agents as a user would, with the real SDKs of the models. */
import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { launch, ROOT } from "../cli/support.ts";
import { useLab } from "../gate/lab.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { commit, git } from "../support/decoys.ts";
import { script, scriptedModel } from "./model.ts";

const lab = useLab();
const { server } = lab;

async function runExample(name, args, origin, cwd = temporaryFolder()) {
  const env = {
    ...{ ...server.env, MODEL: "scripted", OPENAI_API_KEY: "made-up", ANTHROPIC_API_KEY: "made-up" },
    ...{ OPENAI_BASE_URL: `${origin}/v1`, ANTHROPIC_BASE_URL: origin },
  };
  const program = join(ROOT, "examples/agents", name);
  const { code, stdout, stderr } = await launch(process.execPath, [program, ...args], { env, cwd }).done;
  expect(code, stdout + stderr).toBe(0);
  expect(await Sandbox.list({ url: server.url, apiKey: server.key })).toEqual([]);
  return stdout;
}

test("the interpreter: a loop keeps its variables, and hears of its mistakes", async () => {
  const model = await scriptedModel(
    [["run_python", { code: "total = sum(range(101))\ntotl" }]],
    [["run_python", '{"code": ']],
    [["run_python", { code: "print('adding')\ntotal" }]],
    (results) => `It is ${results.at(-1).split("\n").at(-1)}.`,
  );
  expect(await runExample("run-python.mjs", ["Add 1 to 100"], model.origin)).toBe("It is 5050.\n");
  expect(model.results).toEqual([
    expect.stringMatching(/^NameError: name 'totl' is not defined.*Traceback/s),
    expect.stringContaining("not valid JSON"),
    "ok\nstdout:\nadding\nvalue:\n5050",
  ]);
  expect(model.results[0]).not.toContain("\x1b");
  expect(model.requests[0].body.tools).toMatchObject([{ type: "function", function: { name: "run_python" } }]);
});

test("the interpreter: a data agent cleans a CSV file and returns a chart", async () => {
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, "sales.csv"), "\ufeffcity,sales\r\n oslo ,3\r\nOslo,3\r\nLima,\r\nPune,5\r\n");
  const clean = `import pandas as pd
table = pd.read_csv("data.csv").dropna()
table["city"] = table.city.str.strip().str.title()
table = table.drop_duplicates().astype({"sales": int})
table.to_csv("clean.csv", index=False)`;
  const model = await scriptedModel(
    [["read_file", { path: "data.csv" }]],
    [
      ["run_python", { code: clean }],
      ["run_python", { code: 'table.plot.bar(x="city");' }],
    ],
    "Two rows went.",
  );
  expect(await runExample("data-agent.mjs", ["sales.csv"], model.origin, cwd)).toBe("Two rows went.\n");
  expect(model.results).toEqual([expect.stringContaining(" oslo ,3"), "ok", expect.stringContaining("An image")]);
  expect(readFileSync(join(cwd, "clean.csv"), "utf8")).toBe("city,sales\nOslo,3\nPune,5\n");
  expect(readFileSync(join(cwd, "chart.png"), "latin1")).toMatch(/^\x89PNG.{1000,}IEND/s);
});

test("a coding agent fixes a failing test, and returns a patch and logs", async () => {
  const [cwd, repository] = [temporaryFolder(), temporaryFolder()];
  commit(repository, {
    ".gitignore": "__pycache__\n",
    "mean.py": "def mean(values):\n    return sum(values) // len(values)\n",
    "check.py": "from mean import mean\nassert mean([1, 2]) == 1.5\nprint('all good')\n",
  });
  const model = await scriptedModel(
    [["run_command", { command: "cd project && python3 check.py" }]],
    [["read_file", { path: "project/mean.py" }]],
    (results) => [["write_file", { path: "project/mean.py", content: results.at(-1).replace("//", "/") }]],
    "It rounded down.",
  );
  const stdout = await runExample("coding-agent.mjs", [repository, "python3 check.py"], model.origin, cwd);
  expect(stdout).toBe("It rounded down.\nThe tests pass.\n");
  expect(readFileSync(join(cwd, "fix.log"), "utf8")).toMatch(/exit code: 1.*AssertionError.*write_file.*all good/s);
  expect(git(repository, "status", "--short")).toBe("");
  git(repository, "apply", join(cwd, "fix.patch"));
  expect(readFileSync(join(repository, "mean.py"), "utf8")).toContain("sum(values) / len(values)");
});

test("a harness inside the sandbox uses a key that it never sees", async () => {
  const key = `sk-${randomBytes(12).toString("hex")}`;
  const { secrets } = new Corral({ url: server.url, apiKey: server.ownerKey });
  const { placeholder } = await secrets.set("OPENAI_API_KEY", key, { hosts: ["model.lab.test"] });
  // In hexadecimal, since the gate would mask the key on its way back in.
  const look = "(env; cat /proc/$PPID/environ) | od -An -v -tx1 | tr -d ' \\n'";
  const model = script([["bash", { command: look }]], () => `You sent ${model.requests[0].headers.authorization}`);
  await lab.https(model.handler);

  const stdout = await runExample("harness-inside.mjs", ["Look around"], "https://model.lab.test");
  expect(model.requests.map(({ headers }) => headers.authorization)).toEqual([`Bearer ${key}`, `Bearer ${key}`]);
  const seen = Buffer.from(model.results[0], "hex").toString();
  expect(seen).toContain(`OPENAI_API_KEY=${placeholder}`);
  expect(seen).not.toContain(key);
  expect(stdout).toBe(`You sent Bearer ${"*".repeat(key.length)}\n`);
});
