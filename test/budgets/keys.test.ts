import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Api, Box } from "../support/api.ts";
import { isFrozen } from "../support/machine.ts";
import { until, useServer, WITH_POOL } from "../support/server.ts";

const server = useServer({ env: { ...WITH_POOL, CORRAL_PRICES_SLICE_MS: "2000" } });
const api = new Api(server);
const owner = new Api(server, "ownerKey");
const change = (agent, changes) => owner.ok("PATCH", `/keys/${agent.name}`, changes);

test("a new key has only local, a finite limit and no secrets, and only the owner manages keys", async () => {
  const { data } = await owner.ok("POST", "/keys", { name: " Agent " });
  expect(data).toMatchObject({
    ...{ key_name: "agent", key: expect.stringMatching(/^corral_/), remaining_cents: 1000 },
    policy: { categories: ["compute"], services: ["local"], secrets: [], isolation: "gvisor" },
  });
  const calls = ["POST /keys", "GET /keys", "GET /keys/agent", "PATCH /keys/agent", "POST /keys/agent/rotate"];
  for (const call of [...calls, "DELETE /keys/owner", "POST /ledger/verify", "GET /history?key=owner"]) {
    const body = call === "POST /keys" ? { name: "mine" } : undefined;
    expect(await new Api(server, data.key).call(...call.split(" "), body), call).toMatchObject({ error: "forbidden" });
  }
  const everything = [await owner.ok("GET", "/keys"), await owner.history("?key=*"), server.log];
  expect(JSON.stringify(everything)).not.toContain(data.key.slice(7));
  expect(await owner.call("POST", "/keys", { name: "AGENT" })).toMatchObject({ error: "already_exists" });
  expect(await owner.call("PATCH", "/keys/nobody", {})).toMatchObject({ error: "key_not_found" });
  expect(await owner.call("DELETE", "/keys/owner")).toMatchObject({ error: "invalid_request" });
  for (const bad of [{ monthly_limit_cents: -1 }, { monthly_limit: 5 }, { expires_at: "soon" }]) {
    expect(await owner.call("PATCH", "/keys/agent", bad)).toMatchObject({ error: "invalid_request" });
  }
});

test.each([
  ["category_not_allowed", { categories: ["search"] }, {}],
  ["service_not_allowed", { services: ["modal"] }, {}],
  ["key_ceiling", { max_call_cents: 2.9 }, {}],
  ["daily_limit", { daily_limit_cents: 3.9 }, {}],
  ["monthly_limit", { monthly_limit_cents: 3.9 }, {}],
  ["credits_required", { balance_cents: 3.9 }, {}],
  ["quota_exceeded", { max_sandboxes: 0 }, {}],
  ["quota_exceeded", { max_vcpus: 1 }, { vcpus: 2 }],
  ["quota_exceeded", { max_memory_mib: 512 }, { memory_mib: 513 }],
  ["quota_exceeded", { max_storage_mib: 512 }, { disk_mib: 513 }],
  ["quota_exceeded", { max_lifetime_ms: 5000 }, { lifetime_ms: 5001 }],
  ["isolation_not_allowed", {}, { isolation: "container" }],
  ["isolation_not_allowed", { isolation: "vm" }, {}],
  ["network_not_allowed", { network: { allow: ["npm"] } }, { network: { deny: ["example.com"] } }],
  ["network_not_allowed", { network: "none" }, { source: { type: "git", url: "http://127.0.0.1:1/repository" } }],
  ["secret_not_allowed", {}, { secrets: ["TOKEN"] }],
])("%s: %j refuses %j before anything starts, free and on the record", async (error, policy, params) => {
  const agent = await api.withNewKey(policy);
  expect(await agent.buy("sandbox-create", params, { intent: "try" })).toMatchObject({ ok: false, error });
  expect(await agent.history()).toMatchObject([{ outcome: "refused", error, intent: "try", charged_cents: 0 }]);
  expect(await agent.account()).toMatchObject({ spent_cents: 0, held_cents: 0 });
  expect((await agent.ok("GET", "/sandboxes?state=all")).sandboxes).toEqual([]);
});

test("a GPU needs a ceiling from the caller, whatever the key's", async () => {
  const agent = await api.withNewKey({ max_call_cents: 500 });
  expect(await agent.call("POST", "/sandboxes", { gpu: "A100" })).toMatchObject({ error: "max_cost_required" });
});

test("defaults shrink to a key's quotas, which hold at once and against later changes", async () => {
  const quotas = { max_vcpus: 1, max_memory_mib: 512, max_storage_mib: 200, max_lifetime_ms: 60_000 };
  const agent = await api.withNewKey({ ...quotas, max_call_cents: 2, network: { allow: ["*.example.com"] } });
  const replies = await Promise.all(Array.from({ length: 10 }, () => agent.call("POST", "/sandboxes", {})));
  const made = replies.filter(({ ok }) => ok).map(({ data }) => data);
  expect(made).toMatchObject([{ vcpus: 1, memory_mib: 512, disk_mib: 200, max_cost_cents: 2 }]);
  const box = new Box(agent, made[0].sandbox_id);
  const changes = [
    { max_cost_cents: 3 },
    { lifetime_ms: 60_000 },
    { network: "public" },
    { network: { allow: ["a.example.com"] } },
  ];
  const outcomes = await Promise.all(changes.map(async (each) => (await agent.call("PATCH", box.path, each)).error));
  expect(outcomes).toEqual(["key_ceiling", "quota_exceeded", "network_not_allowed", undefined]);
  await change(agent, { categories: [], monthly_limit_cents: 0 });
  expect(await box.tryExec("true")).toMatchObject({ ok: false });
  expect((await box.close()).data.state).toBe("ended");
});

test("200 simultaneous creates against a 30-cent limit admit exactly the seven that fit", async () => {
  const agent = await api.withNewKey({ monthly_limit_cents: 30 });
  const replies = await Promise.all(Array.from({ length: 200 }, () => agent.buy("sandbox-create")));
  const admitted = replies.filter(({ ok }) => ok);
  expect([admitted.length, replies.filter(({ error }) => error === "monthly_limit").length]).toEqual([7, 193]);
  expect(await agent.account()).toMatchObject({ spent_cents: 21, held_cents: 7, remaining_cents: 2 });
  for (const { data } of admitted) await agent.buy("sandbox-terminate", { sandbox_id: data.sandbox_id });
  expect(await agent.account()).toMatchObject({ spent_cents: 28, held_cents: 0 });
});

test("a session is paused whole before its key's balance runs out, and goes on after a top-up", async () => {
  const agent = await api.withNewKey({ balance_cents: 0.008 });
  const box = await agent.sandbox();
  const pid = await box.sh("echo kept > /tmp/note; sleep 600 >/dev/null 2>&1 & echo $!");
  await until(async () => (await box.info()).state_reason === "budget", "the pause");
  await until(() => isFrozen(server.home, box.id), "the freeze");
  expect(await agent.account()).toMatchObject({ held_cents: 0, spent_cents: (await box.info()).cost_cents });
  expect((await box.info()).cost_cents).toBeLessThanOrEqual(0.008);
  await change(agent, { add_balance_cents: 1 });
  expect(await box.sh("cat /tmp/note; pgrep sleep")).toBe(`kept\n${pid}`);
});

test("revoking pauses a key's sandboxes, the owner can end them, and rotating brings the rest back", async () => {
  const agent = await api.withNewKey();
  const [session, oneOff] = [await agent.create(), await agent.create({ billing: "one_off" })];
  for (const box of [session, oneOff]) await box.start("sleep 600");
  await owner.ok("DELETE", `/keys/${agent.name}`);
  expect(await session.tryExec("true")).toMatchObject({ status: 401, error: "key_revoked" });
  const { sandboxes } = await owner.ok("GET", `/sandboxes?key=${agent.name}`);
  expect(sandboxes).toMatchObject(
    Array(2).fill({ state: "paused", state_reason: "key_revoked", key_name: agent.name }),
  );
  await server.restart();
  await until(() => [session, oneOff].every(({ id }) => isFrozen(server.home, id)), "both to be frozen");
  expect(await owner.ok("DELETE", oneOff.path)).toMatchObject({ charged_cents: 1 });

  const renewed = new Api(server, (await owner.ok("POST", `/keys/${agent.name}/rotate`)).data.key);
  expect(await agent.call("GET", "/account")).toMatchObject({ error: "unauthorized" });
  expect((await renewed.history()).slice(0, 2)).toMatchObject([
    { action: "sandbox-terminate", by_owner: true },
    { outcome: "refused", error: "key_revoked" },
  ]);
  await new Box(renewed, session.id).sh("pgrep sleep");
  await renewed.ok("DELETE", session.path);
});

test.each([
  ["DELETE", "", undefined, 401],
  ["POST", "/rotate", undefined, 401],
  ["PATCH", "", { max_sandboxes: 0 }, 403],
])(
  "a request whose body is slow is judged by its key as that is at the end: %s %s",
  async (verb, path, body, status) => {
    const { key, key_name } = (await owner.ok("POST", "/keys", { name: `slow-${verb}` })).data;
    const headers = { authorization: `Bearer ${key}`, "content-type": "application/json", expect: "100-continue" };
    const slow = request(`${server.url}/api/v1/sandboxes`, { method: "POST", headers });
    const replied = once(slow, "response");
    await once(slow, "continue");
    await owner.ok(verb, `/keys/${key_name}${path}`, body);
    slow.end("{}");
    expect((await replied)[0].resume().statusCode).toBe(status);
  },
);

test("a key that expires pauses its sandboxes until it is extended", async () => {
  const agent = await api.withNewKey();
  const box = await agent.sandbox({ billing: "one_off" });
  await change(agent, { expires_at: new Date(Date.now() + 500).toISOString() });
  await until(async () => (await owner.ok("GET", box.path)).state_reason === "key_expired", "the pause");
  expect(await box.tryExec("true")).toMatchObject({ error: "key_expired" });
  await change(agent, { expires_at: null });
  expect(await box.sh("echo back")).toBe("back");
});

test("past its rate a key is told when to come back", async () => {
  const agent = await api.withNewKey({ max_requests_per_minute: 1 });
  await agent.ok("GET", "/sandboxes");
  const refusal = await agent.raw("GET", "/sandboxes");
  expect([refusal.status, Number(refusal.headers.get("retry-after")) > 0]).toEqual([429, true]);
});

test("rotating a first key keeps the local clients' copy, across a restart too", async () => {
  const [old, { data }] = [server.key, await owner.ok("POST", "/keys/default/rotate")];
  expect(JSON.parse(readFileSync(join(server.home, "credentials.json"), "utf8")).default).toBe(data.key);
  await server.restart();
  expect([(await new Api(server, old).call("GET", "/account")).status, server.key]).toEqual([401, data.key]);
  expect(await owner.ok("POST", "/ledger/verify")).toMatchObject({ balanced: true, held_cents: 0 });
});
