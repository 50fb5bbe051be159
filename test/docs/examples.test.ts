/** Runs every `sh` and `ts` block of the README and the docs, and every program in examples/. */
import { mkdirSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { transform } from "esbuild";
import { afterEach, expect, test } from "vitest";
import { Sandbox } from "../../src/sdk/node.ts";
import { launch, ROOT } from "../cli/support.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { useServer, WITH_POOL } from "../support/server.ts";
import { allExamples, type Example, examplesIn } from "./blocks.ts";

const server = useServer({ env: WITH_POOL });
const connection = () => ({ url: server.url, apiKey: server.key });
const examples = allExamples();

/** A block that forgot its marker must not change this machine, reach another, or stop the server under the rest. */
const NEEDS_A_MARKER = /(^|[;&|(]) *(sudo|ssh|limactl|git clone|npm|scripts\/test|(bin\/)?corral (down|serve))\b/m;

/** An empty project that has Corral installed, and that also looks like a clone. */
function project(): string {
  const folder = temporaryFolder();
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(ROOT, join(folder, "node_modules/corral"));
  for (const name of ["bin", "examples"]) symlinkSync(join(ROOT, name), join(folder, name));
  return folder;
}

async function succeed(program: string, args: string[], cwd: string): Promise<string> {
  const PATH = [join(ROOT, "bin"), process.env.PATH].join(delimiter);
  const env = { CORRAL_HOME: server.home, PATH };
  const { code, stdout, stderr } = await launch(program, args, { env, cwd }).done;
  expect(code, stdout + stderr).toBe(0);
  return stdout;
}

async function run({ language, code }: Example): Promise<string> {
  const cwd = project();
  if (language === "sh") {
    expect(code, 'mark this block with skip="a reason"').not.toMatch(NEEDS_A_MARKER);
    return succeed("bash", ["-euo", "pipefail", "-c", code], cwd);
  }
  writeFileSync(join(cwd, "example.mjs"), (await transform(code, { loader: "ts", target: "node20" })).code);
  return succeed(process.execPath, ["example.mjs"], cwd);
}

afterEach(async () => {
  for (const { sandboxId } of await Sandbox.list(connection())) {
    await (await Sandbox.connect(sandboxId, connection())).close();
  }
});

test("blocks are found with their output and their reason to skip", () => {
  const page = '```sh\na\n```\n\n```text output\nb\n```\n\n- item\n  ```ts skip="why"\n  c\n  ```\n';
  expect(examplesIn("page", page)).toEqual([
    { place: "page:1", language: "sh", code: "a\n", output: "b\n" },
    { place: "page:10", language: "ts", code: "c\n", skip: "why" },
  ]);
  expect(() => examplesIn("page", "```sh skip\na\n```")).toThrow("a reason");
});

for (const example of examples) {
  test(example.place, async ({ skip }) => {
    if (example.skip) skip(example.skip);
    const stdout = await run(example);
    if (example.output !== undefined) expect(stdout).toBe(example.output);
  });
}

// Those of examples/agents need a model, and test/agents runs them.
const programs = readdirSync(join(ROOT, "examples")).filter((name) => name !== "agents");

test.each(programs)("examples/%s", async (name) => {
  const program = name.endsWith(".sh") ? "bash" : process.execPath;
  expect(await succeed(program, [join("examples", name)], project())).not.toBe("");
  expect(await Sandbox.list(connection())).toEqual([]);
});

test("the TypeScript blocks are well typed", async () => {
  const cwd = project();
  // The clients of models, which the reader has installed beside Corral.
  for (const name of ["ai", "openai", "@ai-sdk", "@anthropic-ai"]) {
    symlinkSync(join(ROOT, "node_modules", name), join(cwd, "node_modules", name));
  }
  const files = examples
    .filter(({ language }) => language === "ts")
    .map(({ place, code }) => {
      const name = `${place.replace(/\W/g, "-")}.mts`;
      writeFileSync(join(cwd, name), code);
      return name;
    });
  const compilerOptions = {
    typeRoots: [join(ROOT, "node_modules/@types")],
    paths: { corral: [join(ROOT, "src/sdk/node.ts")] },
  };
  const config = { extends: join(ROOT, "tsconfig.json"), compilerOptions, files, include: [] };
  writeFileSync(join(cwd, "tsconfig.json"), JSON.stringify(config));
  expect(await succeed(process.execPath, [join(ROOT, "node_modules/typescript/bin/tsc")], cwd)).toBe("");
});
