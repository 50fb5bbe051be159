import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Sandbox } from "../../src/sdk/node.ts";
import { Api, Box } from "../support/api.ts";
import { useFolder } from "../support/decoys.ts";
import { until, useServer } from "../support/server.ts";

const CRASH_PLAN = join(useFolder(), "plan");
const NODE_OPTIONS = `--import=${new URL("die-at-commit.mjs", import.meta.url)}`;
const server = useServer({ env: { CRASH_PLAN, NODE_OPTIONS } });
const api = new Api(server);
const owner = new Api(server, "ownerKey");

const buy = (agent, key, action, params = {}, init = {}) =>
  agent.call(
    "POST",
    "/run",
    { service: "local", action, params, max_cost_cents: 5 },
    { headers: { "idempotency-key": key }, ...init },
  );

test.each([
  [1, "before its hold is committed"],
  [2, "after its hold"],
  [3, "after its work, before its capture"],
  [4, "after its capture"],
])("step %d: killed %s, each call can be repeated, is charged once and leaks nothing", async (step) => {
  const agent = await api.withNewKey();
  async function throughCrash(action, params) {
    writeFileSync(CRASH_PLAN, String(step));
    await expect(buy(agent, action, action, params)).rejects.toThrow();
    await until(() => server.child.signalCode === "SIGKILL", "the server's death");
    await server.start();
    const receipt = await buy(agent, action, action, params);
    expect([receipt.ok, receipt.replayed], JSON.stringify(receipt)).toEqual([true, step === 4 || undefined]);
    return receipt.data;
  }
  const { sandbox_id } = await throughCrash("sandbox-create", {});
  expect(await agent.account()).toMatchObject({ spent_cents: 3, held_cents: 1 });
  expect((await agent.ok("GET", "/sandboxes")).sandboxes).toMatchObject([{ sandbox_id }]);
  expect(await throughCrash("sandbox-exec", { sandbox_id, command: "echo hi" })).toMatchObject({ stdout: "hi\n" });
  await throughCrash("sandbox-terminate", { sandbox_id });
  expect(await agent.account()).toMatchObject({ spent_cents: 5, held_cents: 0 });
  expect((await agent.history()).reduce((cents, entry) => cents + entry.charged_cents, 0)).toBe(5);
  expect(await owner.ok("POST", "/ledger/verify")).toMatchObject({ balanced: true, open_holds: 0 });
});

test("twins sent at once run once, and a key belongs to one request of one caller", async () => {
  const agent = await api.withNewKey({ monthly_limit_cents: 3 });
  expect(await buy(agent, "k", "sandbox-create")).toMatchObject({ error: "monthly_limit" });
  await owner.ok("PATCH", `/keys/${agent.name}`, { monthly_limit_cents: 100 });
  const twin = (_, index) =>
    buy(agent, "k", "sandbox-create", { env: index % 2 ? { A: "1", B: "2" } : { B: "2", A: "1" } });
  const twins = await Promise.all(Array.from({ length: 10 }, twin));
  expect(new Set(twins.map(({ transaction_id, data }) => `${transaction_id} ${data.sandbox_id}`)).size).toBe(1);
  expect(twins.filter(({ replayed }) => replayed)).toHaveLength(9);
  expect(await buy(agent, "k", "sandbox-create", { vcpus: 1 })).toMatchObject({ error: "idempotency_mismatch" });
  expect(await buy(agent, "x".repeat(256), "sandbox-create")).toMatchObject({ error: "invalid_request" });
  const { sandbox_id } = twins[0].data;
  expect(await buy(api, "k", "sandbox-status", { sandbox_id })).toMatchObject({ error: "sandbox_not_found" });
  await new Box(agent, sandbox_id).close();
  expect(await agent.account()).toMatchObject({ spent_cents: 4, held_cents: 0 });
});

test("a command outlives a dropped connection, and its repeat gets the result", async () => {
  const box = await api.sandbox({ billing: "one_off" });
  const params = { sandbox_id: box.id, command: "echo ran >> log; until [ -e go ]; do sleep 0.05; done; cat log" };
  const leaving = new AbortController();
  const dropped = buy(api, "long", "sandbox-exec", params, { signal: leaving.signal }).catch(() => "dropped");
  await until(async () => (await api.call("GET", box.file("/stat", { path: "log" }))).status === 200, "it to start");
  leaving.abort();
  expect(await dropped).toBe("dropped");
  await box.write("go", "");
  expect(await buy(api, "long", "sandbox-exec", params)).toMatchObject({
    replayed: true,
    data: { stdout: "ran\n", exit_code: 0 },
  });
  expect((await box.info()).cost_cents).toBe(4);
});

test("the SDK sends the key with a create and with a command", async () => {
  const options = { url: server.url, apiKey: server.key, idempotencyKey: "create" };
  await using sandbox = await Sandbox.create(options);
  expect((await Sandbox.create(options)).id).toBe(sandbox.id);
  for (const _ of [1, 2])
    expect((await sandbox.exec("echo x >> n; cat n", { idempotencyKey: "once" })).stdout).toBe("x\n");
});
