import { NotFoundError, Sandbox, TimeoutError } from "@e2b/code-interpreter";
import { beforeAll, expect, test } from "vitest";
import { python } from "../support/python.ts";
import { failureOf, sandboxOf, useE2b } from "./support.ts";

const { server, api } = useE2b();
let sandbox: Sandbox;
beforeAll(async () => {
  await api
    .ok("POST", "/sandboxes", { template: "code-interpreter" })
    .then(({ data }) => api.ok("DELETE", `/sandboxes/${data.sandbox_id}`));
  sandbox = await Sandbox.create({ envs: { WHO: "e2b" }, timeoutMs: 900_000 });
}, 600_000);

test("cells give their logs, values, errors, tables and charts", async () => {
  const heard = [];
  const code = "import os, sys; x = 1; print(os.environ['WHO']); print(os.environ['ONCE'], file=sys.stderr); 'it'";
  const first = await sandbox.runCode(code, { envs: { ONCE: "1" }, onStdout: (message) => heard.push(message) });
  expect(first).toMatchObject({ text: "it", logs: { stdout: ["e2b\n"], stderr: ["1\n"] }, executionCount: 1 });
  expect(heard).toEqual([{ line: "e2b\n", error: false, timestamp: expect.any(Number) }]);
  expect((await sandbox.runCode("x / 0")).error).toMatchObject({
    name: "ZeroDivisionError",
    traceback: expect.stringContaining("x / 0"),
  });
  const { results } = await sandbox.runCode("import pandas; t = pandas.DataFrame({'a': [1, 3]}); t.a.plot.pie(); t");
  expect(results[0]).toMatchObject({ isMainResult: true, data: { a: [1, 3] } });
  expect(results[1]).toMatchObject({
    png: expect.any(String),
    chart: { type: "pie", elements: [{ angle: 90 }, { angle: 270 }] },
  });
});

test("a timeout interrupts the cell, and keeps the context", async () => {
  await sandbox.runCode("y = 1");
  const interrupted = sandbox.runCode("import time; y = 2; time.sleep(100)", { timeoutMs: 5000 });
  expect(await failureOf(interrupted)).toBeInstanceOf(TimeoutError);
  expect((await sandbox.runCode("y")).text).toBe("2");
});

test("contexts are created, listed, restarted and removed", async () => {
  const context = await sandbox.createCodeContext({ language: "ts", cwd: "/tmp" });
  expect(context).toEqual({ id: expect.any(String), language: "typescript", cwd: "/tmp" });
  expect((await sandbox.runCode("const at: string = process.cwd(); at", { context })).text).toBe("/tmp");
  expect((await sandbox.listCodeContexts()).map(({ id }) => id)).toEqual(["python", context.id]);
  await sandbox.restartCodeContext(context);
  expect((await sandbox.runCode("at", { context })).error?.name).toBe("ReferenceError");
  await sandbox.removeCodeContext(context);
  expect(await failureOf(sandbox.runCode("1", { context }))).toBeInstanceOf(NotFoundError);
  expect(await failureOf(sandbox.restartCodeContext("no such"))).toBeInstanceOf(NotFoundError);
});

test("only the sandbox's own access token runs code, and only with the interpreter", async () => {
  const plain = await sandboxOf({ Sandbox }, { template: "base" });
  expect((await failureOf(plain.runCode("1"))).message).toContain('"code-interpreter"');
  async function statusWith(path, token) {
    const headers = { "e2b-sandbox-id": sandbox.sandboxId, "e2b-sandbox-port": "49999", ...token };
    const body = path === "/execute" ? '{"code": "1"}' : undefined;
    const response = await fetch(server.url + path, { method: body ? "POST" : "GET", headers, body });
    await response.text();
    return response.status;
  }
  const traffic = ({ trafficAccessToken }) => ({ "e2b-traffic-access-token": trafficAccessToken });
  for (const token of [{}, traffic(sandbox), { "x-access-token": plain.envdAccessToken }]) {
    expect(await statusWith("/execute", token)).toBe(401);
  }
  for (const token of [{}, traffic(plain)]) expect(await statusWith("/contexts", token)).toBe(401);
  expect(await statusWith("/health", traffic(sandbox))).toBe(200);
});

test.concurrent.each(["Synchronous", "Asynchronous"])("E2B's Python client: %s", async (suite) => {
  const { stderr } = await python(["-m", "unittest", `python_interpreter.${suite}`], { cwd: import.meta.dirname });
  expect(stderr).toMatch(/Ran [1-9]\d* tests?.*\n\nOK\n$/);
});

test("a sandbox that is killed under a cell raises what it would on E2B", async () => {
  const cell = sandbox.runCode("import time; print(1); time.sleep(100)", { onStdout: () => sandbox.kill() });
  expect(await failureOf(cell)).toBeInstanceOf(TimeoutError);
  expect(await failureOf(sandbox.runCode("1"))).toBeInstanceOf(TimeoutError);
});
