/** One server with everything on, as an operator would have it. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { request } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { json, text } from "node:stream/consumers";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { requests } from "../../src/contract/telemetry.ts";
import { Corral } from "../../src/sdk/node.ts";
import { ConfigSchema } from "../../src/server/config-schema.ts";
import { openLog } from "../../src/server/telemetry/log.ts";
import { cliWith } from "../cli/support.ts";
import { startCaddy } from "../previews/caddy.ts";
import { Api } from "../support/api.ts";
import { keeperPids } from "../support/leftovers.ts";
import { freePorts } from "../support/ports.ts";
import { until, useServer } from "../support/server.ts";

const folder = mkdtempSync(join(tmpdir(), "corral-test-"));
const [certFile, keyFile] = [join(folder, "cert.pem"), join(folder, "key.pem")];
function certify(name: string) {
  const kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"];
  const names = ["-subj", `/CN=${name}`, "-addext", "subjectAltName=DNS:corral.test,IP:127.0.0.1"];
  execFileSync("openssl", ["req", "-x509", ...kind, ...names, "-keyout", keyFile, "-out", certFile], { stdio: "pipe" });
  return readFileSync(certFile);
}
let ca = certify("first");

const exported = [];
const collector = createServer(async (incoming, outgoing) => {
  exported.push({ url: incoming.url, authorization: incoming.headers.authorization, body: await json(incoming) });
  outgoing.end("{}");
});
await once(collector.listen(0, "127.0.0.1"), "listening");
const collectorUrl = `http://127.0.0.1:${collector.address().port}`;
afterAll(() => {
  collector.close();
  rmSync(folder, { recursive: true });
});

const server = useServer({
  env: {
    ...{ CORRAL_LOG_LEVEL: "debug", CORRAL_SHUTDOWN_GRACE_MS: "120000" },
    ...{ CORRAL_TRACES_URL: `${collectorUrl}/v1/traces`, CORRAL_TRACES_SECRET: "Bearer for-the-collector" },
    OTEL_EXPORTER_OTLP_ENDPOINT: `${collectorUrl}/not-this`,
    ...{ CORRAL_TLS_CERT_FILE: certFile, CORRAL_TLS_KEY_FILE: keyFile, CORRAL_TLS_HOST: "127.0.0.1" },
    CORRAL_TLS_PORT: "0",
  },
});
const [api, owner] = [new Api(server), new Api(server, "ownerKey")];
const cli = cliWith(() => server.env);

const logLines = () => server.log.match(/^\{.*\}$/gm)?.map((line) => JSON.parse(line)) ?? [];
const spans = () => exported.flatMap(({ body }) => body.resourceSpans[0].scopeSpans[0].spans);
const attributesOf = (span) =>
  Object.fromEntries(span.attributes.map(({ key, value }) => [key, Object.values(value)[0]]));
const scrape = async () => (await owner.raw("GET", "/metrics")).text();
const tlsUrl = () => JSON.parse(readFileSync(join(server.home, "server.json"), "utf8")).tls_url;

async function overTls(url: string, { body, ...options } = {}) {
  const headers = { authorization: `Bearer ${server.key}`, ...options.headers };
  const [reply] = await once(request(url, { ca, agent: false, ...options, headers }).end(body), "response");
  return reply;
}

test("a request has an id, in its reply and in its line of the log", async () => {
  const idFor = async (id?: string) =>
    (await api.raw("GET", "/sandboxes/s404", { headers: id ? { "x-request-id": id } : {} })).headers.get(
      "x-request-id",
    );
  expect(await idFor("mine-1")).toBe("mine-1");
  for (const id of [undefined, "x".repeat(129), 'a "b"']) expect(await idFor(id)).toMatch(/^[0-9a-f-]{36}$/);
  expect(await until(() => logLines().find((line) => line.request_id === "mine-1"), "its line")).toMatchObject({
    ...{ level: 30, method: "GET", route: "/api/v1/sandboxes/{sandbox_id}", status: 404 },
    ...{ error: "sandbox_not_found", key: "default", trace_id: expect.stringMatching(/^[0-9a-f]{32}$/) },
  });
  for (const path of ["/sandboxes", "/mcp", "/nothing"]) {
    expect((await fetch(server.url + path)).headers.get("x-request-id"), path).toBeTruthy();
  }
});

test("calls are traced and counted, and no secret reaches the log, a trace or a metric", async () => {
  await owner.ok("PUT", "/secrets/TOKEN", { value: "private-value", hosts: ["example.com"] });
  const other = await api.withNewKey();
  const box = await api.sandbox({ env: { A: "private-variable" }, secrets: ["TOKEN"] });
  const [traceId, parentId] = ["ab".repeat(16), "cd".repeat(8)];
  const headers = { traceparent: `00-${traceId}-${parentId}-01`, "x-request-id": server.ownerKey };
  const command = "echo private-command $A";
  const receipt = await api.ok("POST", `${box.path}/exec`, { command, intent: "private-intent" }, { headers });
  await box.write("private-path", "private-content");
  await api.call("GET", `${box.path}/files/content?path=private-path-that-is-missing`);
  const preview = await api.ok("GET", `${box.path}/preview?port=8000`);
  await fetch(`${server.url}/files?path=a&signature=private-signature`, { headers: { "x-api-key": "private-key" } });
  await fetch(`${server.url}/private-route/${server.key}`);
  await new Api(server, "private-wrong-key").call("GET", "/account");
  await api.call("POST", "/run", { service: "private-service", action: "sandbox-create", params: {} });
  await api.call("POST", "/run", { service: "local", action: "private-action", params: {} });
  await api.call("POST", "/run", undefined, { body: '{"private-json' });
  const unsampled = { traceparent: `00-${"ef".repeat(16)}-${parentId}-00` };
  await api.ok("GET", "/account", undefined, { headers: unsampled });
  await api.ok("GET", "/account", undefined, { headers: { "x-request-id": "last", traceparent: "nonsense" } });
  await until(() => spans().some((span) => attributesOf(span)["corral.request_id"] === "last"), "the spans");
  await until(() => server.log.includes('"last"'), "the log");

  const [call, whole] = spans().filter((span) => span.traceId === traceId);
  expect(whole).toMatchObject({ name: "POST /api/v1/sandboxes/{sandbox_id}/exec", parentSpanId: parentId });
  expect(call).toMatchObject({ name: "session", parentSpanId: whole.spanId });
  expect(attributesOf(call)).toMatchObject({
    ...{ "corral.transaction_id": receipt.transaction_id, "corral.sandbox_id": box.id, "corral.outcome": "ok" },
  });
  expect(spans().filter((span) => span.traceId.startsWith("efefefef"))).toEqual([]);
  for (const sent of exported)
    expect(sent).toMatchObject({ url: "/v1/traces", authorization: "Bearer for-the-collector" });
  expect(logLines()).toContainEqual(expect.objectContaining({ call: receipt.transaction_id, sandbox: box.id }));

  expect(await api.call("GET", "/metrics")).toMatchObject({ status: 403, error: "forbidden" });
  await box.sh("true");
  const metrics = await scrape();
  expect(metrics.split("\n")).toEqual(
    expect.arrayContaining([
      'corral_calls_total{service="local",action="session",outcome="ok"} 2',
      'corral_call_errors_total{error="unknown_service"} 1',
      'corral_http_requests_total{method="POST",route="/api/v1/sandboxes/{sandbox_id}/exec",status="200"} 2',
      'corral_sandboxes{service="local",state="running"} 1',
    ]),
  );
  expect(Number(/^corral_held_cents\{service="local"\} (.*)$/m.exec(metrics)[1])).toBeGreaterThan(0);
  expect(metrics).not.toContain(box.id);

  const keys = [server.key, server.ownerKey, other.key].map((key) => key.slice("corral_".length));
  const tokens = Object.values(preview.headers).filter((value) => value.length > 30 && !value.includes(box.id));
  expect(tokens).not.toEqual([]);
  for (const output of [server.log, JSON.stringify(spans()), metrics]) {
    for (const secret of ["private-", "for-the-collector", ...keys, ...tokens]) expect(output).not.toContain(secret);
  }
});

test("a library's error is logged under its request, without what it carries", () => {
  const settings = { stripe: { secret: 'private-"stripe"' }, evm: { rpc_url: "https://example.com/v2/private-rpc" } };
  const lines = [];
  const log = openLog(ConfigSchema.parse(settings), { write: (line) => lines.push(line) });
  const cause = new Error(`https://me:private-login@example.com/a?signature=private-query&b=c e2b_${"1".repeat(40)}`);
  const message = `Bearer private-token ${settings.stripe.secret} ${settings.evm.rpc_url}`;
  const err = Object.assign(new Error(message, { cause }), { config: { headers: { key: "private-header" } } });
  requests.run({ id: "r1", route: "", isAnswered: false }, () => log.error({ err }, "it failed"));
  requests.run({ id: "r1", route: "", isAnswered: true }, () => log.error({}, "later"));
  expect(lines[0]).not.toMatch(/private-|1{40}/);
  expect(JSON.parse(lines[0])).toMatchObject({
    request_id: "r1",
    err: { cause: { message: "https://[hidden]@example.com/a?[hidden] e2b_[hidden]" } },
  });
  expect(JSON.parse(lines[1])).not.toHaveProperty("request_id");
});

test("TLS serves the API, and takes up a renewed certificate but not a broken one", async () => {
  const env = { CORRAL_URL: tlsUrl(), NODE_EXTRA_CA_CERTS: certFile };
  expect(await cli.corral(["ls", "--json"], { env })).toMatchObject({ code: 0 });
  const offersUpgrade = { headers: { connection: "upgrade", upgrade: "h2c" } };
  expect(await json(await overTls(`${tlsUrl()}/api/v1/ready`, offersUpgrade))).toEqual({ ok: true });
  writeFileSync(keyFile, "not a key");
  await until(() => server.log.includes("keeping the old TLS certificate"), "the warning");
  expect((await overTls(`${tlsUrl()}/api/v1/account`)).resume().statusCode).toBe(200);
  ca = certify("second");
  await until(() => overTls(`${tlsUrl()}/api/v1/ready`).then(text, () => false), "the new certificate");
});

test("the documented proxy passes streams and MCP on", async () => {
  const [tlsPort] = await freePorts(1);
  const apiPort = new URL(server.url).port;
  onTestFinished(await startCaddy({ domain: "corral.test", tlsPort, apiPort, cert: ca, key: readFileSync(keyFile) }));
  const through = (path, options = {}) =>
    overTls(`https://127.0.0.1:${tlsPort}${path}`, {
      ...options,
      headers: { host: "corral.test", ...options.headers },
    });
  const stream = await through("/api/v1/events");
  expect(String(await once(stream, "data"))).toContain('"position"');
  stream.destroy();
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" });
  expect(await text(await through("/mcp", { method: "POST", headers, body }))).toContain("create_sandbox");
});

test("a stopping server is not ready, finishes its calls, and the events go on across the restart", async () => {
  const [{ cursor }] = (await (await api.raw("GET", "/events?follow=false")).text()).trim().split("\n").map(JSON.parse);
  const [events, leaving] = [[], new AbortController()];
  const client = new Corral({ url: server.url, apiKey: server.key, reconnectMs: 300_000 });
  const following = (async () => {
    for await (const event of client.events({ cursor, signal: leaving.signal })) events.push(event);
  })().catch((error) => error.code);
  const box = await api.sandbox({ auto_sleep_ms: 0 });
  await box.start("sleep 1234");
  // An upload that has begun holds the server up for as long as the test likes.
  const upload = new PassThrough();
  upload.write("begun, ");
  const writing = box.write("note", upload);
  await until(async () => (await api.history("?outcome=running")).length === 1, "the upload to begin");
  const running = box.exec("touch begun; sleep 1; echo finished");
  await box.sh("until [ -e begun ]; do sleep 0.05; done");
  const exited = server.signal("SIGTERM");
  await until(async () => (await api.call("GET", "/ready")).error === "shutting_down", "it not to be ready");
  expect(await api.call("GET", "/health")).toMatchObject({ status: 200, is_stopping: true });
  expect(await box.tryExec("true")).toMatchObject({ status: 503, error: "shutting_down" });
  expect(await running).toMatchObject({ stdout: "finished\n" });
  upload.end("and finished");
  expect(await writing).toMatchObject({ status: 200 });
  await exited;
  expect(server.child.exitCode).toBe(0);

  await server.start({ CORRAL_TRACES_URL: "", CORRAL_RETENTION_HISTORY_MS: "1000", CORRAL_SHUTDOWN_GRACE_MS: "0" });
  exported.length = 0;
  expect(await box.sh("cat note; pgrep -cx sleep")).toBe("begun, and finished1");
  for (const pid of keeperPids(join(server.home, "sandboxes", box.id))) process.kill(pid, "SIGKILL");
  await until(() => events.length === 2, "the crash");
  await api.ok("PATCH", box.path, { auto_sleep_ms: 1000 });
  await until(() => events.length === 3, "its sleep");
  await box.close();
  await until(() => events.length === 4, "its end");
  leaving.abort();
  expect(await following).toBe("aborted");
  expect(events).toMatchObject([
    { type: "sandbox.created", sandboxId: box.id, keyName: "default" },
    { type: "sandbox.crashed", detail: expect.any(String) },
    { type: "sandbox.paused", reason: "idle" },
    { type: "sandbox.ended", reason: "terminated" },
  ]);
  const { stdout } = await cli.corral(["events", box.id, "--no-follow", "--json", "--cursor", events[2].cursor]);
  expect(JSON.parse(stdout)).toMatchObject({ type: "sandbox.ended", sandbox_id: box.id });

  await until(async () => (await api.history()).length === 0, "retention");
  expect(await owner.ok("POST", "/ledger/verify")).toMatchObject({ balanced: true });
  expect(exported).toEqual([]);
});
