import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished } from "vitest";
import { CLI } from "../cli/support.ts";

export const REVISIONS = ["2025-11-25", "2026-07-28"];
export const GUEST_PROJECT = "/home/user/project";

/** The official client, with the replies taken apart as a model's host would. */
export class Agent {
  /** Anything but the protocol on stdout ends up here. */
  errors = [];

  constructor(readonly client: Client) {
    client.onerror = (error) => this.errors.push(error.message);
  }

  async call(name: string, args = {}, options = {}) {
    const result = await this.client.callTool({ name, arguments: args }, options);
    const reply = JSON.parse(result.content[0].text);
    expect(result.structuredContent).toEqual(reply);
    expect(result.isError ?? false).toBe(!reply.ok);
    return reply;
  }

  async data(name: string, args = {}) {
    const reply = await this.call(name, args);
    expect(reply.ok, JSON.stringify(reply)).toBe(true);
    return reply.data;
  }

  /** Its tools, with the id filled in. It is closed when the test ends. */
  async sandbox(args = { network: "none" }) {
    const { sandbox_id } = await this.data("create_sandbox", args);
    onTestFinished(async () => void (await this.call("close_sandbox", { sandbox_id })));
    const call = (name, more = {}, options = {}) => this.call(name, { sandbox_id, ...more }, options);
    const data = (name, more = {}) => this.data(name, { sandbox_id, ...more });
    const sh = async (command, more = {}) => {
      const result = await data("run_command", { command, ...more });
      expect(result.exit_code, JSON.stringify(result)).toBe(0);
      return result.stdout;
    };
    return { sandbox_id, call, data, sh };
  }
}

async function connect(transport, { revision = REVISIONS[1], roots }) {
  const versionNegotiation = { mode: revision === REVISIONS[0] ? "legacy" : { pin: revision } };
  const capabilities = roots ? { roots: {} } : {};
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation, capabilities });
  if (roots) {
    client.setRequestHandler("roots/list", () => ({ roots: roots.map((path) => ({ uri: pathToFileURL(path).href })) }));
  }
  await client.connect(transport);
  onTestFinished(() => client.close());
  expect(client.getNegotiatedProtocolVersion()).toBe(revision);
  return new Agent(client);
}

export function overHttp(server, { key = server.key, ...options } = {}) {
  const requestInit = { headers: { authorization: `Bearer ${key}` } };
  return connect(new StreamableHTTPClientTransport(new URL(`${server.url}/mcp`), { requestInit }), options);
}

export function overStdio(server, { args = [], cwd = undefined, env = {}, ...options } = {}) {
  const variables = { CORRAL_ASSETS_DIR: process.env.CORRAL_ASSETS_DIR, ...server.env, ...env };
  const command = { command: process.execPath, args: [CLI, "mcp", ...args], cwd, env: variables, stderr: "ignore" };
  return connect(new StdioClientTransport(command), options);
}

export function writeFiles(folder: string, files) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
}
