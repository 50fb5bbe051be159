import { afterAll, expect, test } from "vitest";
import { ExecResult } from "../../src/contract/commands.ts";
import { Account } from "../../src/contract/keys.ts";
import { History, Quote } from "../../src/contract/purchase.ts";
import { SandboxInfo } from "../../src/contract/sandboxes.ts";
import { Api } from "../support/api.ts";
import { useServer, WITH_POOL } from "../support/server.ts";

const server = useServer({ env: { ...WITH_POOL, CORRAL_LIMITS_MAX_SANDBOXES: "2" } });
const api = new Api(server);
const post = (body) => api.call("POST", "/run", undefined, { body });
const CREATE = { service: "local", action: "create_session", max_cost_cents: 5 };

afterAll(async () => expect((await api.account()).held_cents).toBe(0));

test.each([
  ["cut-off JSON", '{"service": "lo', 400, "invalid_json", "not JSON"],
  ["bytes that are not UTF-8", Buffer.from('{"intent":"\xff"}', "latin1"), 400, "invalid_json", "UTF-8"],
  ["no body", "", 400, "invalid_request", "service"],
  ["a list", "[]", 400, "invalid_request", "expected object"],
  ["deep nesting", `${"[".repeat(100_000)}${"]".repeat(100_000)}`, 400, "invalid_request", "nested 16 deep"],
  ["too many values", JSON.stringify(Array(60_000).fill(0)), 400, "invalid_request", "50000 values"],
  ["an oversized body", " ".repeat(17 << 20), 413, "body_too_large", "16 MiB"],
])("%s is refused", async (_name, body, status, error, hint) => {
  expect(await post(body)).toMatchObject({ status, ok: false, error, message: expect.stringContaining(hint) });
});

test("an oversized body with no declared length is refused too", async () => {
  const body = new Blob([" ".repeat(17 << 20)]).stream();
  expect(await post(body)).toMatchObject({ status: 413, error: "body_too_large" });
});

test.each([
  [{ maxCost: 5 }, "invalid_request", '"maxCost"'],
  [{ max_cost_cents: -1 }, "invalid_request", "max_cost_cents"],
  [{ max_cost_cents: "5" }, "invalid_request", "max_cost_cents"],
  [{ max_cost_cents: 0.00001 }, "invalid_request", "four decimals"],
  [{ service: "cloud" }, "unknown_service", "local"],
  [{ action: "constructor" }, "unknown_action", "sandbox-create"],
  [{ params: { memory: 5 } }, "invalid_request", "memory_mib"],
  [{ params: { vcpus: 0 } }, "invalid_request", "params.vcpus"],
  [{ params: { vcpus: 1.5 } }, "invalid_request", "params.vcpus"],
  [{ params: { vcpus: 1000 } }, "invalid_request", "at most"],
  [{ params: { memory_mib: 16_000_000 } }, "invalid_request", "at most"],
  [{ params: { disk_mib: 1e15 } }, "invalid_request", "disk_mib"],
  [{ params: { lifetime_ms: 1e12 } }, "invalid_request", "lifetime_ms"],
  [{ params: { env: { "A=B": "c" } } }, "invalid_request", "variable's name"],
  [{ params: { env: { A: "a\0b" } } }, "invalid_request", "NUL"],
  [{ params: { files: [{ path: "a", content: "!", encoding: "base64" }] } }, "invalid_request", "base64"],
  [{ params: { isolation: "vm", volumes: [{ name: "data" }] } }, "unsupported", "gvisor"],
  [{ params: { gpu: "H100" } }, "unsupported", "GPU"],
  [{ action: "session", params: { command: "true" } }, "invalid_request", "sandbox_id"],
  [{ action: "session", params: { sandbox_id: "s1", command: [] } }, "invalid_request", "command"],
])("%j is refused with its cause", async (fields, error, hint) => {
  const reply = await api.call("POST", "/run", { ...CREATE, ...fields });
  expect(reply).toMatchObject({ status: 400, ok: false, error, message: expect.stringContaining(hint) });
});

test("JSON with a byte order mark and CRLF reads as clean JSON does", async () => {
  const body = `\uFEFF${JSON.stringify(CREATE, null, 2).replaceAll("\n", "\r\n")}\r\n`;
  expect(await api.call("POST", "/quote", undefined, { body })).toMatchObject({ status: 200, price_cents: 8 });
});

test("every route but three needs a key that the server knows", async () => {
  const document = await (await fetch(`${server.url}/api/v1/openapi.json`)).json();
  const operations = Object.entries(document.paths).flatMap(([path, item]) =>
    Object.keys(item).map((method) => [method, path]),
  );
  expect(operations.length).toBeGreaterThan(25);
  const wrong = ["", "Bearer", `Bearer corral_${"0".repeat(40)}`, `Basic ${server.key}`, `Bearer ${server.key}0`];
  for (const [method, path] of operations) {
    for (const authorization of wrong) {
      // A sign-in takes a link's code in place of a key.
      const body = path.endsWith("/sign-ins") ? '{"code":"wrong"}' : undefined;
      const init = { method: method.toUpperCase(), headers: { authorization }, body };
      const { status } = await fetch(server.url + path.replace(/\{\w+\}/g, "abc"), init);
      expect(status, `${method} ${path}`).toBe(/\/(health|ready)$/.test(path) ? 200 : 401);
    }
  }
});

test("a path given as a template is only a name that is not found", async () => {
  const reply = await api.call("POST", "/run", { ...CREATE, params: { template: "../../etc" } });
  expect(reply).toMatchObject({ status: 404, error: "template_not_found", message: expect.stringContaining("base") });
});

test("replies have exactly the fields that the OpenAPI document promises", async () => {
  const { components } = await (await fetch(`${server.url}/api/v1/openapi.json`)).json();
  // Only the replies to a routed create or quote have every field.
  const routed = { ...CREATE, service: "auto" };
  const { data } = await api.ok("POST", "/run", routed);
  await api.buy("sandbox-terminate", { sandbox_id: data.sandbox_id });
  const box = await api.sandbox();
  const replies = [
    ["Sandbox", SandboxInfo, data],
    ["Sandbox", SandboxInfo, { ...(await box.info()), routing: data.routing }],
    ["ExecResult", ExecResult, await box.exec("true", { outputs: [] })],
    ["Account", Account, await api.account()],
    ["Quote", Quote, await api.ok("POST", "/quote", routed)],
    ["HistoryEntry", History.shape.entries.element, (await api.history())[0]],
  ];
  for (const [name, schema, reply] of replies) {
    expect(schema.parse(reply)).toEqual(reply);
    expect(Object.keys(components.schemas[name].properties).sort()).toEqual(Object.keys(reply).sort());
  }
});

test("unknown routes and queries get JSON errors", async () => {
  expect(await api.call("GET", "/nothing")).toMatchObject({ status: 404, error: "not_found" });
  expect(await api.call("GET", "/history?limit=0")).toMatchObject({ status: 400, error: "invalid_request" });
  expect(await api.call("GET", "/history?limt=5")).toMatchObject({
    status: 400,
    message: expect.stringContaining("limit"),
  });
});

test("a full machine admits what fits and refuses the rest for free", async () => {
  const before = (await api.account()).spent_cents;
  const replies = await Promise.all(Array.from({ length: 6 }, () => api.buy("sandbox-create")));
  const admitted = replies.filter((reply) => reply.ok);
  expect(admitted).toHaveLength(2);
  for (const reply of replies.filter(({ ok }) => !ok)) {
    expect(reply).toMatchObject({
      status: 503,
      error: "at_capacity",
      message: expect.stringContaining("max_sandboxes"),
    });
  }
  for (const { data } of admitted) await api.buy("sandbox-terminate", { sandbox_id: data.sandbox_id });
  expect((await api.account()).spent_cents - before).toBeCloseTo(8, 4);
  expect(await (await api.sandbox()).sh("echo room")).toBe("room");
});
