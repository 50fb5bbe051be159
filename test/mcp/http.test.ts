import { request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { INSTANCE_HEADER } from "../../src/contract/local.ts";
import { requireTrustedCaller } from "../../src/edges/mcp/origins.ts";
import { launch, ROOT } from "../cli/support.ts";
import { standIn, temporaryFolder } from "../sdk/support.ts";
import { useServer } from "../support/server.ts";
import { overHttp, REVISIONS } from "./support.ts";

const server = useServer();
const PING = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" });
const CONFORMANCE = join(ROOT, "node_modules/@modelcontextprotocol/conformance/dist/index.js");
/** The others need the tool's own fixtures, or resources, prompts, logging or completion, which are not offered. */
const SCENARIOS = [
  "server-initialize",
  "ping",
  "tools-list",
  "server-sse-multiple-streams",
  "dns-rebinding-protection",
];

/** Not `fetch`, which will not send another Host. */
function post(body, headers = {}, method = "POST") {
  const usual = {
    authorization: `Bearer ${server.key}`,
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
  };
  return new Promise((resolve, reject) => {
    request(`${server.url}/mcp`, { method, headers: { ...usual, ...headers }, agent: false }, async (response) =>
      resolve({ status: response.statusCode, headers: response.headers, body: await text(response) }),
    )
      .on("error", reject)
      .end(body);
  });
}

test.each(SCENARIOS)("the official conformance scenario %s passes", async (scenario) => {
  // The tool cannot send a key, so this adds one and changes nothing else.
  const { url } = await standIn((incoming, outgoing) => {
    const headers = { ...incoming.headers, authorization: `Bearer ${server.key}` };
    const upstream = request(server.url + incoming.url, { method: incoming.method, headers }, (response) =>
      response.pipe(outgoing.writeHead(response.statusCode, response.headers)),
    );
    incoming.pipe(upstream.on("error", () => outgoing.destroy()));
  });
  const shim = join(import.meta.dirname, "glob-sync-shim.mjs");
  const args = ["--import", shim, CONFORMANCE, "server", "--url", `${url}/mcp`, "--scenario", scenario];
  const { code, stdout, stderr } = await launch(process.execPath, args, { cwd: temporaryFolder() }).done;
  expect(stdout, stderr).toMatch(/Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/);
  expect(code).toBe(0);
});

test("a request needs a key, a local name and no foreign origin", async () => {
  expect(await post(PING)).toMatchObject({ status: 200, body: expect.stringMatching(/"result":{}/) });
  expect(await post(PING, { host: "localhost:1", origin: "http://localhost:6274" })).toMatchObject({ status: 200 });
  for (const authorization of ["", "Bearer wrong"]) {
    const { status, headers, body } = await post(PING, { authorization });
    expect([status, headers["www-authenticate"], JSON.parse(body).error.data.error]).toEqual([
      401,
      "Bearer",
      "unauthorized",
    ]);
  }
  for (const headers of [{ host: "rebound.test" }, { origin: "https://site.test" }, { origin: "null" }]) {
    expect((await post(PING, headers)).status).toBe(403);
  }
  expect((await post(PING, { [INSTANCE_HEADER]: "another" })).status).toBe(421);
});

test("a server on other addresses answers to any name, but to no web page", () => {
  expect(() => requireTrustedCaller({ host: "corral.test" }, "0.0.0.0")).not.toThrow();
  expect(() => requireTrustedCaller({ host: "corral.test", origin: "http://corral.test" }, "0.0.0.0")).toThrow(
    "web page",
  );
});

test("bodies are bounded, and only POST is served", async () => {
  expect((await post(undefined, { "content-length": 17 * 2 ** 20 })).status).toBe(413);
  expect((await post(`${"[".repeat(99)}${"]".repeat(99)}`)).body).toContain("nested 16 deep");
  expect(JSON.parse((await post("{")).body).error.code).toBe(-32700);
  expect((await post("{}")).status).toBe(400);
  expect((await post(PING, { "content-type": "text/plain" })).status).toBe(415);
  expect((await post(undefined, {}, "GET")).status).toBe(405);
});

test("the tools' schemas stand alone and are short", async () => {
  const listing = JSON.stringify((await (await overHttp(server)).client.listTools()).tools);
  expect(listing).not.toContain("$ref");
  expect(listing.length).toBeLessThan(16_000);
});

test("a client and its command go on through a restart of the server", async () => {
  const box = await (await overHttp(server, { revision: REVISIONS[0] })).sandbox();
  const { process_id } = await box.data("run_command", { command: "mkfifo go; cat go", wait_ms: 0 });
  await server.restart();
  await box.sh("echo on > go");
  expect(await box.data("wait_command", { process_id })).toMatchObject({ exit_code: 0, stdout: "on\n" });
});
