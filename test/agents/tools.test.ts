import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { generateText } from "ai";
import OpenAI from "openai";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { Corral, Sandbox, withTools } from "../../src/sdk/node.ts";
import { useServer } from "../support/server.ts";
import { scriptedModel } from "./model.ts";

const server = useServer();
const client = () => new Corral({ url: server.url, apiKey: server.key });
const TOOLS = ["run_command", "read_file", "write_file"];
const start = (options, loop) => withTools({ tools: TOOLS, sandbox: { client: client() }, ...options }, loop);
const never = () => new Promise(() => {});

afterEach(async () => expect(await Sandbox.list({ client: client() })).toEqual([]));

/** The examples have the loop for Chat Completions. */
const LOOPS = {
  async responses(model, { openAiResponses: { tools, answer }, signal }) {
    const input = [{ role: "user", content: "Go" }];
    for (;;) {
      const response = await new OpenAI(model.connection).responses.create({ model: "m", input, tools }, { signal });
      const results = await answer(response);
      if (results.length === 0) return response.output_text;
      input.push(...response.output, ...results);
    }
  },
  async anthropic(model, { anthropic: { tools, answer }, signal }) {
    const claude = new Anthropic({ baseURL: model.origin, apiKey: "made-up" });
    const messages = [{ role: "user", content: "Go" }];
    for (;;) {
      const reply = await claude.messages.create({ model: "m", max_tokens: 9, messages, tools }, { signal });
      const results = await answer(reply);
      if (results.length === 0) return reply.content[0].text;
      messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
    }
  },
  async vercel(model, { vercelAi }) {
    return (await generateText({ model: createOpenAI(model.connection)("m"), prompt: "Go", ...vercelAi })).text;
  },
};

test.each(Object.keys(LOOPS))("%s: calls run in order, and bad ones go back to the model", async (format) => {
  const model = await scriptedModel(
    [
      ["write_file", { path: "a/é.sh", content: "echo hi; echo oh >&2; exit 3" }],
      ["run_command", { command: "bash a/é.sh" }],
    ],
    [
      ["run_command", '{"command": "ls'],
      ["run_python", { code: "1" }],
      ["run_command", { command: 7 }],
      ["read_file", { path: "missing" }],
    ],
    "Done",
  );
  expect(await start({}, (run) => LOOPS[format](model, run))).toBe("Done");
  expect(model.results).toEqual([
    "Wrote 28 bytes to /home/user/a/é.sh.",
    "exit code: 3\nstdout:\nhi\nstderr:\noh",
    ...["JSON", "run_command, read_file, write_file", "must be a string", "missing"].map((part) =>
      expect.stringContaining(part),
    ),
  ]);
  const offered = model.requests[0].body.tools;
  expect(offered.map(({ name }) => name)).toEqual(TOOLS);
  expect(offered[2].parameters ?? offered[2].input_schema).toMatchObject({ required: ["path", "content"] });
  if (format === "anthropic") {
    const flags = model.requests[2].body.messages.flatMap(({ content }) => content).map((block) => block.is_error);
    expect(flags.filter((flag) => flag !== undefined)).toEqual([false, false, true, true, true, true]);
  }
});

test.each([
  ["responses", { command: "true" }],
  ["vercel", { command: "true" }],
  ["vercel", "{broken"],
])("%s: a model that sends %j for ever meets the step limit", async (format, input) => {
  const model = await scriptedModel([["run_command", input]]);
  await expect(start({ maxSteps: 2 }, (run) => LOOPS[format](model, run))).rejects.toMatchObject({
    code: "step_limit",
  });
  expect(model.requests).toHaveLength(3);
});

test("output is bounded, and a slow or impossible call is only that call's failure", async () => {
  await start({ maxOutputBytes: 300, stepTimeoutMs: 4000 }, async ({ call, sandbox }) => {
    await sandbox.exec("seq 20000 > long; mkfifo pipe");
    const { output } = await call("run_command", { command: "cat long" });
    expect(output).toMatch(/^exit code: 0\nstdout:\n1\n.*output cut.*\n20000$/s);
    const file = await call("read_file", { path: "long" });
    expect(file.output).toMatch(/^1\n2\n.*The file goes on/s);
    expect(Math.max(output.length, file.output.length)).toBeLessThanOrEqual(300);
    expect((await call("run_command", { command: "sleep 60" })).output).toMatch(/^exit code: 124\n/);
    for (const path of ["/bin/ls", "/dev/zero", "pipe", "/etc", "", "a\0b", "x".repeat(50_000)]) {
      expect(await call("read_file", { path }), path.slice(0, 20)).toMatchObject({ isError: true });
    }
    for (const path of ["long/below", "/tmp"]) {
      expect(await call("write_file", { path, content: "" }), path).toMatchObject({ isError: true });
    }
    for (const command of ["a\0b", "x".repeat(200_000)]) {
      expect(await call("run_command", { command })).toMatchObject({ isError: true });
    }
  });
});

test("the time limit ends a loop that heeds no signal, and the server knows the limit too", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  let info;
  const run = start({ timeoutMs: 3000 }, async ({ sandbox }) => {
    info = await sandbox.info();
    vi.advanceTimersByTime(3000);
    await never();
  });
  await expect(run).rejects.toMatchObject({ code: "time_limit" });
  expect(Date.parse(info.expiresAt) - Date.parse(info.createdAt)).toBeLessThan(40_000);
});

test("an abort, a throw and a lost sandbox each end the run with their own error", async () => {
  const stop = new AbortController();
  const silent = await scriptedModel(() => stop.abort() ?? never());
  const aborted = start({ signal: stop.signal }, (run) => LOOPS.anthropic(silent, run));
  await expect(aborted).rejects.toMatchObject({ code: "aborted" });

  const mine = new Error("mine");
  await expect(start({}, () => Promise.reject(mine))).rejects.toBe(mine);

  const model = await scriptedModel([["run_command", { command: "true" }]]);
  const lost = start({}, (run) => run.sandbox.close().then(() => LOOPS.vercel(model, run)));
  await expect(lost).rejects.toMatchObject({ code: "sandbox_ended" });
  expect(model.requests).toHaveLength(1);
});

test.each([{ maxSteps: 0 }, { timeoutMs: Number.NaN }, { maxOutputBytes: 9 }, { tools: ["rm"] }, { steps: 3 }])(
  "%j is refused",
  (options) => expect(start(options, never)).rejects.toMatchObject({ code: "invalid_request" }),
);
