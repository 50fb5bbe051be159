/** E2B's own clients, pointed at a real server by what `corral env` prints and by nothing else. */
import "../support/offline.ts";
import { execFileSync } from "node:child_process";
import * as newest from "e2b";
import * as older from "e2b-older";
import { beforeAll, expect, onTestFinished } from "vitest";
import { CLI } from "../cli/support.ts";
import { Api, Box } from "../support/api.ts";
import { python } from "../support/python.ts";
import { useServer } from "../support/server.ts";

/** They speak the two generations of the routes. */
export const CLIENTS = [
  { name: "e2b 2.62", e2b: newest },
  { name: "e2b 2.45", e2b: older },
];

/** Sets the variables in this process, and so in those that it starts. */
export function useE2b(server = useServer()) {
  beforeAll(() => {
    const env = { PATH: process.env.PATH, CORRAL_HOME: server.home };
    const printed = JSON.parse(String(execFileSync(process.execPath, [CLI, "env", "--json"], { env })));
    for (const name of Object.keys(process.env)) if (name.startsWith("E2B_")) delete process.env[name];
    for (const [name, value] of Object.entries(printed)) if (name.startsWith("E2B_")) process.env[name] = value;
  });
  const api = new Api(server);
  return {
    server,
    api,
    /** The same sandbox through Corral's own API. */
    own: (sandbox) => new Box(api, sandbox.sandboxId),
    /** The control plane, for what no client's method reaches. */
    async control(method, path, body?, headers = {}) {
      const init = { method, body: body && JSON.stringify(body), headers: { "x-api-key": server.key, ...headers } };
      const response = await fetch(server.url + path, init);
      const text = await response.text();
      return { status: response.status, headers: response.headers, body: text && JSON.parse(text) };
    },
    async newKey(policy = {}) {
      const api = await new Api(server).withNewKey(policy);
      return { api, apiKey: api.key.replace("corral_", "e2b_") };
    },
  };
}

/** Killed when the test ends. A concurrent test gives its own `onTestFinished`. */
export async function sandboxOf(e2b, options = {}, whenFinished = onTestFinished) {
  const sandbox = await e2b.Sandbox.create(options);
  whenFinished(async () => void (await sandbox.kill()));
  return sandbox;
}

export const sh = async (sandbox, command, options = {}) =>
  (await sandbox.commands.run(command, options)).stdout.trim();

export const failureOf = (promise) =>
  promise.then(
    (value) => Promise.reject(new Error(`It succeeded, with ${JSON.stringify(value)}`)),
    (error) => error,
  );

export const envdHeaders = (sandbox, token = sandbox.envdAccessToken) => ({
  "e2b-sandbox-id": sandbox.sandboxId,
  "e2b-sandbox-port": "49983",
  "x-access-token": token,
});

/** Runs one class of python_extras.py. */
export async function inPython(suite, env = {}) {
  const { stderr } = await python(["-m", "unittest", `python_extras.${suite}`], { cwd: import.meta.dirname, env });
  expect(stderr).toMatch(/Ran [1-9]\d* test.*\n\nOK\n$/);
}
