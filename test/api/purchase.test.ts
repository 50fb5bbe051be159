import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Api, Box } from "../support/api.ts";
import { until, useServer, WITH_POOL } from "../support/server.ts";

const server = useServer({ env: { ...WITH_POOL, CORRAL_PRICES_SLICE_MS: "2000" } });
const api = new Api(server);
const owner = new Api(server, "ownerKey");
const quote = (action, params = {}) => api.call("POST", "/quote", { service: "local", action, params });
const sandboxFolders = () => readdirSync(join(server.home, "sandboxes"));

async function spending(work) {
  const before = await api.account();
  await work();
  const after = await api.account();
  expect(after.held_cents).toBe(before.held_cents);
  return Number((after.spent_cents - before.spent_cents).toFixed(4));
}

describe("a one-off", () => {
  test("with two commands costs 6 cents, and each call has its receipt in the history", async () => {
    const receipts = [];
    const cents = await spending(async () => {
      receipts.push(await api.buy("sandbox-create", {}, { max_cost_cents: 3, intent: "try <b>it</b>" }));
      const { sandbox_id } = receipts[0].data;
      expect((await api.account()).held_cents).toBe(1);
      receipts.push(await api.buy("sandbox-exec", { sandbox_id, command: "echo hi" }));
      receipts.push(await api.buy("sandbox-exec", { sandbox_id, command: ["false"] }));
      receipts.push(await api.buy("sandbox-status", { sandbox_id }, { max_cost_cents: undefined }));
      receipts.push(await api.buy("sandbox-terminate", { sandbox_id }, { max_cost_cents: 0 }));
      receipts.push(await api.buy("sandbox-terminate", { sandbox_id }));
    });
    expect(cents).toBe(6);
    expect(receipts.map((receipt) => receipt.charged_cents)).toEqual([3, 1, 1, 0, 1, 0]);
    expect(receipts[1].data).toMatchObject({
      stdout: "hi\n",
      stderr: "",
      exit_code: 0,
      timed_out: false,
      truncated: false,
    });
    expect(receipts[5].data).toMatchObject({ state: "ended", cost_cents: 6 });
    const history = (await api.history(`?sandbox_id=${receipts[0].data.sandbox_id}`)).reverse();
    expect(history).toMatchObject(
      receipts.map(({ transaction_id, charged_cents }) => ({ transaction_id, charged_cents })),
    );
    expect(history[0]).toMatchObject({
      action: "sandbox-create",
      intent: "try <b>it</b>",
      outcome: "ok",
      price_cents: 3,
    });
    expect(history[1].detail).toBe("echo hi");
  });

  test("is quoted higher for more, and the quote is what is charged", async () => {
    const params = { memory_mib: 8192, lifetime_ms: 600_000 };
    expect(await spending(async () => expect((await quote("sandbox-create")).price_cents).toBe(3))).toBe(0);
    expect((await quote("sandbox-create", params)).price_cents).toBe(12);
    const { data, charged_cents } = await api.buy("sandbox-create", params);
    expect(charged_cents).toBe(12);
    expect((await quote("sandbox-exec", { sandbox_id: data.sandbox_id, command: "x" })).price_cents).toBe(1);
    await new Box(api, data.sandbox_id).close();
  });

  test("over its ceiling, or without one, is refused with the price before anything starts", async () => {
    await until(() => sandboxFolders().length === 0, "earlier sandboxes to go");
    const cents = await spending(async () => {
      const over = await api.buy("sandbox-create", { lifetime_ms: 2_100_000 }, { max_cost_cents: 5 });
      expect(over).toMatchObject({ status: 402, ok: false, error: "over_max", price_cents: 21 });
      expect(over.transaction_id).toBeUndefined();
      const unstated = await api.buy("sandbox-create", {}, { max_cost_cents: undefined });
      expect(unstated).toMatchObject({ status: 400, error: "max_cost_required", price_cents: 3 });
    });
    expect([cents, sandboxFolders()]).toEqual([0, []]);
    const [, refusal] = await api.history();
    expect(refusal).toMatchObject({
      outcome: "refused",
      error: "over_max",
      price_cents: 21,
      charged_cents: 0,
      sandbox_id: null,
    });
  });

  test("bills a command that ran, on any route, and not one that could not", async () => {
    const box = await api.sandbox({ billing: "one_off" });
    expect(await spending(() => box.exec("sleep 9", { timeout_ms: 100 }))).toBe(1);
    expect(await spending(() => box.start("true"))).toBe(1);
    expect(await spending(() => api.buy("session", { sandbox_id: box.id, command: "true" }))).toBe(1);
    expect(await spending(() => box.tryExec("true", { cwd: "/nowhere" }))).toBe(0);
    expect(await spending(() => box.tryExec("touch ran", { max_cost_cents: 0.5 }))).toBe(0);
    expect(await spending(() => box.write("free", "x"))).toBe(0);
    expect(await box.sh("ls")).toBe("free");
    expect(await api.call("PATCH", box.path, { lifetime_ms: 900_000 })).toMatchObject({ error: "unsupported" });
  });

  test("pays its terminate fee when it ends by itself", async () => {
    const cents = await spending(async () => {
      const box = await api.create({ billing: "one_off", lifetime_ms: 1000 });
      await until(async () => (await box.info()).state === "ended", "it to expire");
    });
    expect(cents).toBe(4);
    expect((await api.history())[0]).toMatchObject({
      action: "sandbox-terminate",
      detail: "expired",
      charged_cents: 1,
    });
  });

  test("closed by many at once pays one fee", async () => {
    const box = await api.create({ billing: "one_off" });
    const receipts = await Promise.all(Array.from({ length: 10 }, () => box.close()));
    expect(receipts.map((receipt) => receipt.charged_cents).sort()).toEqual([0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
  });
});

describe("a session", () => {
  test("is quoted at its worst case, metered, and settled at close", async () => {
    expect(await quote("create_session")).toMatchObject({ price_cents: 8, minimum_cents: 0.0045 });
    let closed;
    const cents = await spending(async () => {
      const created = await api.buy("create_session", {}, { max_cost_cents: 5 });
      const { sandbox_id } = created.data;
      expect([created.charged_cents, (await api.account()).held_cents]).toEqual([0, 0.0045]);
      expect(await api.buy("session", { sandbox_id, command: "sleep 3; echo on" })).toMatchObject({
        charged_cents: 0,
        data: { stdout: "on\n" },
      });
      closed = await api.buy("close", { sandbox_id });
    });
    expect([closed.charged_cents, closed.data.cost_cents]).toEqual([cents, cents]);
    const hours = (Date.parse(closed.data.ended_at) - (Date.parse(closed.data.expires_at) - 3_600_000)) / 3_600_000;
    // Between waiting and half busy. The lease can lapse on a loaded machine, and that time is free.
    expect(cents).toBeGreaterThan(hours * 3.125 * 0.7);
    expect(cents).toBeLessThan(hours * 5.5);
  });

  test("whose first slice does not fit is refused", async () => {
    const refusal = await api.buy("create_session", {}, { max_cost_cents: 0.0044 });
    expect(refusal).toMatchObject({ status: 402, error: "over_max", price_cents: 8 });
  });

  test("pauses short of its cap with its processes kept, and goes on when the cap is raised", async () => {
    const box = await api.sandbox({ max_cost_cents: 0.007 });
    const cutOff = await box.exec("echo begun; until [ -e go ]; do sleep 0.2; done; echo finished");
    expect(cutOff).toMatchObject({ reason: "sandbox_paused", stdout: "begun\n" });
    const paused = await box.info();
    expect(paused).toMatchObject({ state: "paused", state_reason: "budget" });
    expect(paused.cost_cents).toBeLessThanOrEqual(0.007);
    expect((await api.account()).held_cents).toBe(0);
    expect(await box.tryExec("true")).toMatchObject({ status: 409, error: "sandbox_paused" });
    expect(await api.call("PATCH", box.path, { max_cost_cents: 0.0001 })).toMatchObject({ error: "over_max" });

    expect((await api.ok("PATCH", box.path, { max_cost_cents: 5 })).data).toMatchObject({
      state: "running",
      cost_cents: paused.cost_cents,
    });
    await box.write("go", "");
    const [{ process_id }] = (await api.ok("GET", `${box.path}/processes`)).processes;
    expect(String((await box.follow(`${box.path}/processes/${process_id}`)).stdout)).toBe("begun\nfinished\n");
  });

  test("can be given a longer life", async () => {
    const box = await api.sandbox({ lifetime_ms: 2000 });
    await api.ok("PATCH", box.path, { lifetime_ms: 60_000 });
    expect(await box.sh("sleep 3; echo alive")).toBe("alive");
  });
});

describe("keys", () => {
  test("never see each other's sandboxes or history", async () => {
    for (const [mine, other] of [
      [api, await api.withNewKey()],
      [owner, api],
    ]) {
      const box = await mine.sandbox({ files: { secret: "x" } });
      const process = await box.start("sleep 60");
      const replies = [
        ...["sandbox-status", "close"].map((action) => other.buy(action, { sandbox_id: box.id })),
        other.buy("sandbox-exec", { sandbox_id: box.id, command: "true" }),
        other.call("POST", "/quote", { service: "local", action: "close", params: { sandbox_id: box.id } }),
        other.call("PATCH", box.path, { max_cost_cents: 9 }),
        other.call("POST", `${process}/signal`, { signal: "KILL" }),
        ...[box.path, `${process}/output`, box.file("/content", { path: "secret" })].map((path) =>
          other.call("GET", path),
        ),
      ];
      for (const reply of await Promise.all(replies))
        expect(reply).toMatchObject({ status: 404, error: "sandbox_not_found" });
      expect(JSON.stringify(await other.ok("GET", "/sandboxes?state=all"))).not.toContain(box.id);
      expect((await other.history(`?sandbox_id=${box.id}`)).filter(({ outcome }) => outcome !== "refused")).toEqual([]);
      expect((await box.info()).state).toBe("running");
    }
  });

  test("are stored as hashes, and only the owner's administers", async () => {
    const stored = ["corral.db", "corral.db-wal"].map((name) => readFileSync(join(server.home, name), "latin1")).join();
    expect(stored).toContain("default");
    for (const key of [server.key, server.ownerKey]) expect(stored + server.log).not.toContain(key.slice(7));
    expect(statSync(join(server.home, "credentials.json")).mode & 0o777).toBe(0o600);
    expect(await api.call("POST", "/shutdown")).toMatchObject({ status: 403, error: "forbidden" });
    expect(await api.account()).toMatchObject({ key_name: "default", owner: false, monthly_limit_cents: 10_000 });
  });
});

test("history and listings page without gaps or repeats", async () => {
  for (const [path, field] of [
    ["/history?", "entries"],
    ["/sandboxes?state=all&", "sandboxes"],
  ]) {
    const whole = (await api.ok("GET", `${path}limit=1000`))[field];
    const paged = [];
    for (let cursor = ""; cursor !== null; ) {
      const page = await api.ok("GET", `${path}limit=4${cursor && `&cursor=${cursor}`}`);
      paged.push(...page[field]);
      cursor = page.next_cursor;
    }
    expect(whole.length).toBeGreaterThan(8);
    expect(paged).toEqual(whole);
  }
});
