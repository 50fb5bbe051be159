import { afterAll, beforeAll, expect } from "vitest";
import { Corral, type CreateOptions, Sandbox } from "../../src/sdk/node.ts";
import { useServer } from "../support/server.ts";

export const TEMPLATE = "code-interpreter";

/** One server and one sandbox around a whole file. */
export function useInterpreter(options: CreateOptions = {}) {
  const server = useServer();
  const client = () => new Corral({ url: server.url, apiKey: server.key });
  const create = (more: CreateOptions = {}) => Sandbox.create({ client: client(), template: TEMPLATE, ...more });
  const shared = { server, client, create, sandbox: undefined as unknown as Sandbox };
  beforeAll(async () => {
    shared.sandbox = await create(options);
  }, 900_000);
  afterAll(async () => void (await shared.sandbox?.close()));
  return shared;
}

/** The last value of a cell that must succeed. */
export async function evaluate(sandbox: Sandbox, code: string, options = {}) {
  const result = await sandbox.runCode(code, options);
  expect(result.error, result.stderr).toBeNull();
  return result.text;
}

/** Resolves once the cell has printed something, with the cell still running. */
export async function begin(sandbox: Sandbox, code: string, options = {}) {
  let result;
  await new Promise((onStdout, reject) => {
    result = sandbox.runCode(code, { ...options, onStdout });
    result.then(onStdout, reject);
  });
  return { result };
}

export const untilFile = (path: string) =>
  `import os, time\nprint("waiting")\nwhile not os.path.exists("${path}"): time.sleep(0.02)\n`;
