/** What needs a clock that can be moved, or a service that this machine does not have. */
import { sql } from "kysely";
import { expect, test } from "vitest";
import { alertsDue, raiseAlert } from "../../src/billing/alerts.ts";
import { CorralError } from "../../src/contract/errors.ts";
import { contains, parseRule } from "../../src/contract/rules.ts";
import { bookFor } from "../../src/pricing/prices.ts";
import { expectSoundBooks, modelledGateway, PRICES } from "../support/gateway.ts";
import { isOnPostgres } from "../support/stores.ts";

const HOUR_MS = 3_600_000;

async function session(model, params = {}, terms = {}) {
  const id = (await model.gateway.create(model.request(terms), "session", params)).data.sandbox_id;
  return { id, info: () => model.gateway.info(model.owner, id), cost: () => model.gateway.books.cost(model.owner, id) };
}

async function runFor(model, totalMs, stepMs, busyVcpus = 0) {
  for (let leftMs = totalMs; leftMs > 0; leftMs -= stepMs) {
    model.pass(Math.min(leftMs, stepMs), busyVcpus);
    await model.gateway.tick();
  }
}

const itemsOf = async (sandbox) =>
  Object.fromEntries((await sandbox.cost()).items.map(({ item, cents }) => [item, cents]));

// On PostgreSQL its hundreds of like ticks would be slow, and ask nothing new.
test.skipIf(isOnPostgres()).each([
  ["reserved CPU is billed in full while waiting", { cpuBilling: "reserved" }, {}, { cpu: 5, memory: 3 }],
  ["with no floor, the runtime's own burn is still free", { floorVcpus: 0 }, {}, { cpu: 0, memory: 3 }],
  ["a tier's multiplier applies", {}, { isolation: "vm" }, { cpu: 0.25, memory: 6 }],
])("%s", async (_, prices, params, items) => {
  await using model = await modelledGateway({ prices });
  const sandbox = await session(model, params);
  await runFor(model, HOUR_MS, 20_000);
  expect(await itemsOf(sandbox)).toEqual({ ...items, storage: 0 });
});

test("a container is billed for all of its CPU, since it has no runtime to allow for", () => {
  expect((["gvisor", "container"] as const).map((tier) => bookFor(PRICES, tier).idleVcpus)).toEqual([0.04, 0]);
});

test("paused bills only storage, and what no budget covers is shown, never charged and never a reason to delete", async () => {
  await using model = await modelledGateway();
  const sandbox = await session(model, { lifetime_ms: 100 * HOUR_MS }, { max_cost_cents: 1 });
  await model.gateway.books.revokeKey(model.owner, "agent");
  // 50 GiB at 9 cents for 730 hours.
  await runFor(model, HOUR_MS, 60_000);
  expect(await itemsOf(sandbox)).toEqual({ cpu: 0, memory: 0, storage: 0.6164 });
  await runFor(model, HOUR_MS, 60_000);
  const { total_cents, unbilled_cents } = await sandbox.cost();
  expect(total_cents).toBeLessThanOrEqual(1);
  expect(total_cents + unbilled_cents).toBeCloseTo(1.2328, 4);
  expect(await sandbox.info()).toMatchObject({ state: "paused", unbilled_cents });

  await model.gateway.books.rotateKey(model.owner, "agent");
  await model.gateway.update(model.request(), sandbox.id, { max_cost_cents: 50 });
  expect(await sandbox.info()).toMatchObject({ state: "running", cost_cents: total_cents });
  await expectSoundBooks(model);
});

function withCondition({ provider }, fields) {
  const usual = provider.condition;
  provider.condition = async (id) => ({ ...(await usual(id)), ...fields });
}

const holdsOf = async ({ store }) =>
  (await store.db.selectFrom("transfers").select("id").where("kind", "=", "hold").execute()).length;

test("a session in the bucket is charged once an hour, for all of that hour", async () => {
  await using model = await modelledGateway();
  const sandbox = await session(model, { lifetime_ms: 100 * HOUR_MS });
  withCondition(model, { place: "bucket" });
  await model.gateway.changeState(model.request(), "pause", sandbox.id, { retention_ms: 10 * HOUR_MS });
  await runFor(model, HOUR_MS, 60_000);
  expect([(await itemsOf(sandbox)).storage, await holdsOf(model)]).toEqual([0.6164, 2]);
});

test("one that rests on the disk through a restart has its network before it runs, however it comes to", async () => {
  await using model = await modelledGateway();
  const { id } = await session(model, { lifetime_ms: HOUR_MS, network: "public" });
  withCondition(model, { memory: "on_disk" });
  await model.gateway.books.revokeKey(model.owner, "agent");
  const box = model.provider.boxes.get(id);
  const leases = [];
  box.egress = undefined;
  model.provider.lease = async () => void leases.push(box.egress?.network);
  await model.store.db.updateTable("keys").set({ revoked_at_ms: null }).execute();
  await runFor(model, 60_000, 60_000);
  expect(leases).toMatchObject([{ allow: ["public"] }]);
});

test("a session with no process is renewed less often, and its lease never lapses", async () => {
  await using model = await modelledGateway();
  const { id } = await session(model, { lifetime_ms: HOUR_MS });
  withCondition(model, { isDormant: true, activeAtMs: model.nowMs });
  for (let second = 0; second < 300; second++) {
    await runFor(model, 1000, 1000);
    expect(model.provider.boxes.get(id).leaseUntilMs).toBeGreaterThan(model.nowMs);
  }
  expect(await holdsOf(model)).toBeLessThan(15);
});

test("a server that was down bills a running session to the end of its slice, and a paused one two minutes", async () => {
  await using model = await modelledGateway();
  const sandbox = await session(model, { lifetime_ms: 100 * HOUR_MS });
  model.pass(10 * HOUR_MS, 2);
  await model.restart();
  expect(await sandbox.info()).toMatchObject({ state: "running", cost_cents: 0.0666 });
  await model.gateway.books.revokeKey(model.owner, "agent");
  model.pass(10 * HOUR_MS);
  await model.restart();
  expect((await itemsOf(sandbox)).storage).toBe(0.0205);
});

test("a daily limit turns at midnight UTC, and money stays in the day on which it was held", async () => {
  const policy = { daily_limit_cents: 4, monthly_limit_cents: 9 };
  await using model = await modelledGateway({ policy, startMs: Date.UTC(2027, 0, 15, 23, 59) });
  const create = () =>
    model.gateway.create(model.request(), "one_off", {}).then(
      () => "ok",
      ({ code }) => code,
    );
  expect([await create(), await create()]).toEqual(["ok", "daily_limit"]);
  await runFor(model, 300_000, 300_000);
  expect(await create()).toBe("ok");
  await runFor(model, 24 * HOUR_MS, 24 * HOUR_MS);
  expect(await create()).toBe("monthly_limit");
  expect((await model.gateway.books.usage(model.key, { by: ["day"] })).rows).toEqual([
    { day: "2027-01-15", spent_cents: 4 },
    { day: "2027-01-16", spent_cents: 4 },
  ]);
});

test("one limit covers every key's spending on outside services, and no key has them unless it is told so", async () => {
  await using model = await modelledGateway({ outsideLimitMicros: 90_000 });
  const buy = (key, service) =>
    model.gateway.run(model.request({ max_cost_cents: 5 }, key), { service, action: "sandbox-create" }).then(
      () => "ok",
      ({ code }) => code,
    );
  const other = await model.addKey("other", { services: ["*"] });
  const outcomes = [];
  for (const key of [model.key, other, model.owner, other, model.owner]) outcomes.push(await buy(key, "hosted"));
  expect(outcomes).toEqual(["service_not_allowed", "ok", "ok", "outside_limit", "outside_limit"]);
  expect(await buy(other, "local")).toBe("ok");
  expect(await model.gateway.account(other)).toMatchObject({ spent_cents: 6, held_cents: 2 });
  await expectSoundBooks(model);
});

test("a key's rate refills evenly, refusals for it are recorded once a second, and ending is never refused", async () => {
  await using model = await modelledGateway({ policy: { max_requests_per_minute: 3 } });
  const { id } = await session(model);
  const exec = () => model.gateway.exec(model.request(), id, { command: "true" }).catch((error) => error);
  const outcomes = await Promise.all(Array.from({ length: 20 }, exec));
  expect(outcomes.filter(({ ok }) => ok)).toHaveLength(2);
  expect(outcomes.at(-1)).toMatchObject({ code: "rate_limited", retryAfterS: 20 });
  const { entries } = await model.gateway.books.history(model.owner, { key: "agent", outcome: "refused", limit: 9 });
  expect(entries).toMatchObject([{ error: "rate_limited" }]);
  model.pass(20_000);
  expect([(await exec()).ok, (await exec()).code]).toEqual([true, "rate_limited"]);
  expect((await model.gateway.close(model.request(), id)).data.state).toBe("ended");
});

test("an idempotency key is forgotten after a day", async () => {
  await using model = await modelledGateway();
  const create = async () =>
    (await model.gateway.create(model.request({ idempotencyKey: "k" }), "one_off", {})).transaction_id;
  const first = await create();
  for (const expected of [true, false]) {
    model.pass(13 * HOUR_MS);
    await model.restart();
    expect((await create()) === first).toBe(expected);
  }
});

test("past the room for a key's receipts, a cell's is kept without its results", async () => {
  await using model = await modelledGateway();
  const { id } = await session(model, {}, { idempotencyKey: "first" });
  await sql`update receipts set size_bytes = ${2 ** 28}`.execute(model.store.db);
  const result = { is_main: true, text: "x".repeat(20_000) };
  const run = async (_cell, gather) => gather({ type: "result", result }) ?? { truncated: false };
  model.provider.computer = () => ({ interpreter: { run } });
  const runCell = () => model.gateway.runCode(model.request({ idempotencyKey: "cell" }), id, { code: "1" });
  expect((await runCell()).data).toMatchObject({ results: [result], truncated: false });
  expect(await runCell()).toMatchObject({ replayed: true, data: { results: [], text: null, truncated: true } });
});

test("each misuse of an idempotency key is recorded under its action", async () => {
  await using model = await modelledGateway();
  const create = (vcpus) => model.gateway.create(model.request({ idempotencyKey: "k" }), "session", { vcpus });
  await create(1);
  for (const vcpus of [2, 3]) await expect(create(vcpus)).rejects.toMatchObject({ code: "idempotency_mismatch" });
  const { entries } = await model.gateway.books.history(model.key, { outcome: "refused", limit: 9 });
  const refusal = { action: "create_session", error: "idempotency_mismatch", sandbox_id: null };
  expect(entries).toMatchObject([refusal, refusal]);
});

test("a repeat under a lower cap is not given the session with the higher", async () => {
  await using model = await modelledGateway();
  const run = { service: "local", action: "create_session" };
  const buy = (max_cost_cents) => model.gateway.run(model.request({ idempotencyKey: "k", max_cost_cents }), run);
  await buy(50);
  await expect(buy(1)).rejects.toMatchObject({ code: "idempotency_mismatch" });
});

/** Holds the provider's next `method` up. Resolves once it is called, to what lets it go on or makes it fail. */
function holdUp({ provider }, method) {
  const real = provider[method];
  return new Promise((reached) => {
    provider[method] = async (...args) => {
      provider[method] = real;
      await new Promise((goOn, fail) => reached({ goOn, fail }));
      return real.apply(provider, args);
    };
  });
}

test.each([
  ["key_revoked", ({ gateway, owner }) => gateway.books.revokeKey(owner, "agent")],
  ["unauthorized", ({ gateway, owner }) => gateway.books.rotateKey(owner, "agent")],
  ["quota_exceeded", (model) => model.changeKey({ max_sandboxes: 0 })],
])("a twin that has waited is judged by its key as that is now: %s", async (code, change) => {
  await using model = await modelledGateway();
  const create = () => model.gateway.create(model.request({ idempotencyKey: "k" }), "one_off", {}).catch((e) => e);
  const [held, first, twin] = [holdUp(model, "create"), create(), create()];
  const { fail } = await held;
  await change(model);
  fail(new CorralError("sandbox_unavailable", "as planned"));
  expect([(await first).code, (await twin).code]).toEqual(["sandbox_unavailable", code]);
});

test("a snapshot's deletion is on the disk before its files go, or a loss of power would leave it billed", async () => {
  await using model = await modelledGateway();
  const { id } = await session(model);
  const { snapshot_id } = (await model.gateway.changeState(model.request(), "snapshot", id, {})).data;
  const hadFiles = [];
  model.store.flush = async () => void hadFiles.push(model.provider.snapshots.has(snapshot_id));
  await model.gateway.snapshots.remove(model.key, snapshot_id);
  expect([hadFiles[0], model.provider.snapshots.size]).toEqual([true, 0]);
});

test("a change of a key reaches a sandbox that is in the middle of another change", async () => {
  await using model = await modelledGateway();
  const sandbox = await session(model);
  const held = holdUp(model, "pause");
  const revoking = model.gateway.books.revokeKey(model.owner, "agent");
  const { goOn } = await held;
  const rotating = model.gateway.books.rotateKey(model.owner, "agent");
  setTimeout(goOn, 20);
  await Promise.all([revoking, rotating]);
  await runFor(model, 5000, 5000);
  expect(await sandbox.info()).toMatchObject({ state: "running" });
});

test("one call too large for a budget does not silence the thresholds that spending reaches later", async () => {
  await using model = await modelledGateway();
  const budget = { kind: "monthly", account: `key:${model.key.id}`, period: "2027-01", limitMicros: 60_000 };
  const raise = (hasRefused) =>
    raiseAlert(model.store.db, { budget, keyName: "agent", hasRefused }, [50, 80, 100], model.nowMs++);
  await raise(true);
  await model.gateway.create(model.request(), "one_off", {});
  for (const hasRefused of [false, true, true, false]) await raise(hasRefused);
  expect((await alertsDue(model.store.db, model.nowMs)).map(({ body }) => JSON.parse(body).data)).toMatchObject([
    { percent: 100, refused: true, spent_cents: 0 },
    { percent: 50, refused: false, spent_cents: 3 },
    { percent: 100, refused: true, spent_cents: 3 },
  ]);
});

test("pausing and ending are not refused by a key's policy", async () => {
  await using model = await modelledGateway();
  const { id } = await session(model);
  await model.changeKey({ services: [] });
  await model.gateway.changeState(model.request(), "pause", id, {});
  expect(await model.gateway.info(model.key, id)).toMatchObject({ state: "paused", state_reason: "requested" });
  for (const _ of [1, 2]) expect((await model.gateway.close(model.request(), id)).data.state).toBe("ended");
});

test("the command that a refusal offers for a secret keeps the key's other secrets", async () => {
  await using model = await modelledGateway({ policy: { secrets: ["OLD"] } });
  await expect(session(model, { secrets: ["NEW"] })).rejects.toThrow("--secrets OLD,NEW");
});

test("header rules for a hosted sandbox are refused, since no gate would add them", async () => {
  await using model = await modelledGateway();
  const { id } = await session(model);
  model.provider.hosting = { title: "Cloud" };
  model.provider.capabilities.abilities = { deadline: "movable" };
  const header_rules = [{ host: "a.test", headers: [["x-token", ["value"]]] }];
  await expect(model.gateway.update(model.request(), id, { header_rules })).rejects.toThrow("have headers added");
});

test("narrowing a key reaches the gates of its running sandboxes", async () => {
  await using model = await modelledGateway({ policy: { secrets: ["TOKEN"] } });
  await model.gateway.secrets.set(model.owner, "TOKEN", { value: "the-value", hosts: ["a.test"] });
  const { id } = await session(model, { network: { allow: ["*.a.test"] }, secrets: ["TOKEN"] });
  const egress = () => model.provider.boxes.get(id).egress;
  expect(egress()).toMatchObject({ network: { allow: ["*.a.test"] }, grants: [{ name: "TOKEN" }] });
  await model.changeKey({ network: { deny: ["x.a.test"] }, secrets: [] });
  expect(egress()).toEqual({ network: { allow: ["*.a.test"], deny: ["x.a.test"] }, grants: [], injections: [] });
  await model.changeKey({ network: { allow: ["b.test"] } });
  expect(egress().network).toBe("none");
});

test.each([
  ["*", "10.0.0.0/8:80", true],
  ["*:443", "a.test", false],
  ["*.a.test", "*.b.a.test:80", true],
  ["*.a.test", "a.test", false],
  ["*.a.test", "*.xa.test", false],
  ["a.test", "*.a.test", false],
  ["a.test:80-90", "a.test:85-91", false],
  ["10.0.0.0/8", "10.1.0.0/16", true],
  ["10.0.0.0/16", "10.0.0.0/8", false],
  ["0.0.0.0/0", "a.test", false],
  ["0.0.0.0/0", "*", false],
])("a key with %s may open %s: %s", (widest, asked, expected) => {
  expect(contains(parseRule(widest), parseRule(asked))).toBe(expected);
});

test.each([
  ["update transfers set amount_micros = 40000 where kind = 'capture'", "does not match the hold"],
  ["delete from open_holds", "both open and ended, or neither"],
  ["update balances set debits_posted_micros = 1 where length(period) = 10", "has a balance that"],
  ["update balances set credits_posted_micros = 1 where period = 'prepaid'", "spent more than it was given"],
  ["delete from spending", "has usage that"],
  ["update tabs set charged_micros = 0", "has a cost that"],
  ["update tabs set max_cost_micros = 1", "more than its cap"],
  ["update sandboxes set ended_at_ms = 1", "nothing will end"],
])("verifying the ledger notices: %s", async (statement, fault) => {
  await using model = await modelledGateway({ policy: { balance_cents: 10 } });
  await model.gateway.create(model.request(), "one_off", {});
  expect(await model.gateway.books.verify(model.owner)).toMatchObject({
    balanced: true,
    spent_cents: 3,
    held_cents: 1,
  });
  await sql.raw(statement).execute(model.store.db);
  const { balanced, faults } = await model.gateway.books.verify(model.owner);
  expect([balanced, faults.join()]).toEqual([false, expect.stringContaining(fault)]);
});
