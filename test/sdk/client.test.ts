/** What the SDK does with bad input, and with servers that are absent, foreign or broken. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { codeOf, failureOf, standIn, TRANSPORTS, temporaryFolder } from "./support.ts";

const HEALTH = JSON.stringify({ ok: true, version: "1", instance: "i", pool_ready: 0 });
const CREATED = JSON.stringify({ ok: true, data: { sandbox_id: "abc" }, charged_cents: 0, transaction_id: "t" });

afterEach(() => void vi.unstubAllEnvs());

test("refuses unknown options and bad ids before sending anything", async () => {
  const seen = vi.fn((_, response) => response.end(CREATED));
  const { url } = await standIn(seen);
  const sandbox = await Sandbox.create({ url });
  const loose = (options: object) => options as never;

  expect((await failureOf(sandbox.exec("true", loose({ timeout: 5 })))).message).toContain('"timeoutMs"');
  expect((await failureOf(Sandbox.create(loose({ url, max_cost_cents: 5 })))).message).toContain('"maxCostCents"');
  for (const call of [
    () => sandbox.files.read("a", loose({ encoding: "utf8" })),
    () => sandbox.files.write("a", loose({})),
    () => sandbox.exec("true", loose({ encoding: "base64" })),
    () => sandbox.exec("true", loose({ signal: "SIGKILL" })),
    () => sandbox.exec("true", loose({ env: { BIG: 1n } })),
    () => sandbox.exec("true", { files: [loose({ path: "a", text: "b" })] }),
    () => sandbox.attach(".."),
    () => Sandbox.connect("", { url }),
    () => Sandbox.list({ url, client: new Corral({ url }) }),
  ]) {
    expect(await codeOf(call())).toBe("invalid_request");
  }
  expect(seen).toHaveBeenCalledTimes(1);
});

test("refuses a URL or a key that cannot work", () => {
  for (const options of [{ url: "localhost:7070" }, { url: "" }, { apiKey: "key\n" }]) {
    expect(() => new Corral(options)).toThrow(expect.objectContaining({ code: "invalid_config" }));
  }
});

test("never sends the local key to CORRAL_URL", async () => {
  const home = temporaryFolder();
  const keys: (string | undefined)[] = [];
  const { url } = await standIn((request, response) => {
    keys.push(request.headers.authorization);
    response.end(HEALTH);
  });
  writeFileSync(join(home, "server.json"), JSON.stringify({ format: 1, url, pid: process.pid, instance: "i" }));
  writeFileSync(join(home, "credentials.json"), JSON.stringify({ format: 1, owner: "owner", default: "local" }));
  vi.stubEnv("CORRAL_HOME", home);
  for (const [serverUrl, key] of [
    [url, ""],
    [url, "given"],
    ["", "given"],
    ["", ""],
  ]) {
    vi.stubEnv("CORRAL_URL", serverUrl).stubEnv("CORRAL_API_KEY", key);
    await new Corral().health();
  }
  expect(keys).toEqual([undefined, "Bearer given", "Bearer given", "Bearer local"]);
});

test("does not reuse a connection that the server has just closed", async () => {
  const { url, server } = await standIn((_, response) => response.end(CREATED));
  for (let round = 0; round < 50; round++) {
    expect((await Sandbox.create({ url })).id).toBe("abc");
    server.closeIdleConnections();
  }
});

test("keeps one connection for a series of calls", async () => {
  const { url, server } = await standIn((_, response) => response.end(CREATED));
  const connected = vi.fn();
  server.on("connection", connected);
  for (let round = 0; round < 5; round++) await Sandbox.create({ url });
  expect(connected).toHaveBeenCalledTimes(1);
});

describe.each(TRANSPORTS)("over %s", (_, transport) => {
  test("a server that is not there", async () => {
    const { url, stop } = await standIn(() => {});
    await stop();
    const error = await failureOf(new Corral({ ...transport, url }).health());
    expect(error.code).toBe("connection_failed");
    expect(error.message).toMatch(/ECONNREFUSED.*corral up/);
  });

  test.each([200, 302, 502])("a server that is not Corral and answers %i", async (status) => {
    const { url } = await standIn((_, response) => response.writeHead(status).end("<html>"));
    expect(await codeOf(new Corral({ ...transport, url }).account())).toBe("connection_failed");
  });

  test("a path in the URL is kept", async () => {
    const { url } = await standIn((request, response) => response.end(JSON.stringify({ version: request.url })));
    const health = await new Corral({ ...transport, url: `${url}/corral/` }).health();
    expect(health.version).toBe("/corral/api/v1/health");
  });

  test("a command whose connection breaks is never sent again", async () => {
    let commands = 0;
    const { url } = await standIn((request, response) => {
      if (!request.url?.endsWith("/exec")) return void response.end(CREATED);
      commands += 1;
      request.socket.destroy();
    });
    const sandbox = await Sandbox.create({ client: new Corral({ ...transport, url }) });
    expect(await codeOf(sandbox.exec("true"))).toBe("connection_failed");
    expect(commands).toBe(1);
  });

  test("a download that is cut short fails", async () => {
    const { url } = await standIn((request, response) => {
      if (request.method === "POST") response.end(CREATED);
      else response.write("half", () => request.socket.destroy());
    });
    const sandbox = await Sandbox.create({ client: new Corral({ ...transport, url }) });
    expect(await codeOf(sandbox.files.read("a"))).toBe("connection_failed");
  });

  test("abort ends a call that gets no answer, and keeps its reason", async () => {
    const { url } = await standIn(() => {});
    const client = new Corral({ ...transport, url });
    const error = await failureOf(client.account({ signal: AbortSignal.timeout(50) }));
    expect([error.code, (error.cause as Error).name]).toEqual(["aborted", "TimeoutError"]);
    expect(await codeOf(client.account({ signal: AbortSignal.abort() }))).toBe("aborted");
  });

  test("a sandbox whose create was aborted is closed when it arrives", async () => {
    const controller = new AbortController();
    const calls: string[] = [];
    let answer = () => {};
    const { url } = await standIn((request, response) => {
      calls.push(`${request.method} ${request.url}`);
      answer = () => response.end(CREATED);
      if (request.method === "POST") controller.abort();
      else answer();
    });
    const client = new Corral({ ...transport, url });
    expect(await codeOf(Sandbox.create({ client, signal: controller.signal }))).toBe("aborted");
    answer();
    await expect.poll(() => calls).toEqual(["POST /api/v1/sandboxes", "DELETE /api/v1/sandboxes/abc"]);
  });
});
