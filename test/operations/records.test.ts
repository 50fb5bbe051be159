/** Events and retention, under a clock that the test moves. */
import { expect, test } from "vitest";
import { DAY_MS } from "../../src/contract/units.ts";
import { MAX_STREAMS_PER_KEY } from "../../src/gateway/events.ts";
import { BATCH_ROWS } from "../../src/gateway/retention.ts";
import { appendLog, insertBuild } from "../../src/sandboxes/index.ts";
import { ConfigSchema } from "../../src/server/config-schema.ts";
import { modelledGateway } from "../support/gateway.ts";

const NEVER = new AbortController().signal;
const A_DAY = { history_ms: DAY_MS, ended_sandboxes_ms: DAY_MS, events_ms: DAY_MS, build_logs_ms: DAY_MS };

async function linesFor(model, key = model.key, query = {}) {
  const lines = [];
  for await (const line of model.gateway.events.stream(key, { cursor: "0", follow: false, ...query }, NEVER)) {
    lines.push(line);
  }
  return lines;
}

const eventsFor = async (...args) => (await linesFor(...args)).filter(({ sandbox_id }) => sandbox_id);
const story = (events) => events.map(({ type, reason }) => `${type.slice("sandbox.".length)} ${reason ?? ""}`.trim());
const create = async (model, params = {}, { terms = {}, key = model.key, billing = "session" } = {}) =>
  (await model.gateway.create(model.request(terms, key), billing, params)).data.sandbox_id;
const count = async (model, table) => (await model.store.db.selectFrom(table).selectAll().execute()).length;

test("each change is one event, the timers' too, and ticks of the meter are none", async () => {
  await using model = await modelledGateway();
  const id = await create(model, { lifetime_ms: 3_600_000 }, { terms: { max_cost_cents: 0.2 } });
  for (const action of ["pause", "resume", "stop", "resume"]) {
    await model.gateway.changeState(model.request(), action, id, {});
  }
  for (let round = 0; round < 20; round++) {
    model.pass(15_000, 2);
    await model.gateway.tick();
  }
  model.pass(DAY_MS);
  await model.gateway.tick();
  model.provider.next = "fail";
  await expect(create(model)).rejects.toThrow("as planned");
  expect(story(await eventsFor(model))).toEqual([
    ...["created", "paused requested", "resumed", "stopped stopped", "started"],
    ...["paused budget", "ended expired", "ended create_failed"],
  ]);
});

test("a key sees its own events, and only the owner another's", async () => {
  await using model = await modelledGateway();
  const other = await model.addKey("other");
  const [mine, theirs] = [await create(model), await create(model, {}, { key: other })];
  const ids = async (key, query) => (await eventsFor(model, key, query)).map(({ sandbox_id }) => sandbox_id);
  expect(await ids(model.key, { key: "*" })).toEqual([mine]);
  expect(await ids(model.key, { sandbox_id: theirs })).toEqual([]);
  await expect(ids(model.key, { key: "other" })).rejects.toMatchObject({ code: "forbidden" });
  expect(await ids(model.owner)).toEqual([]);
  expect(await ids(model.owner, { key: "*" })).toEqual([mine, theirs]);
  expect(await ids(model.owner, { sandbox_id: theirs })).toEqual([theirs]);
  await expect(ids(model.key, { cursor: "3" })).rejects.toThrow("has no event 3");
});

test("streams are limited for each key, and end when it is revoked", async () => {
  await using model = await modelledGateway();
  const open = () => model.gateway.events.stream(model.key, { follow: true }, NEVER);
  const streams = Array.from({ length: MAX_STREAMS_PER_KEY }, open);
  for (const stream of streams) await stream.next();
  await expect(open().next()).rejects.toMatchObject({ code: "too_many_operations" });
  await streams.pop().return();
  expect((await open().next()).value).toEqual({ type: "position", cursor: "0" });
  await model.gateway.books.revokeKey(model.owner, "agent");
  await expect(streams[0].next()).rejects.toMatchObject({ code: "key_revoked" });
});

test("a slow reader is given a page at a time, and is told of what retention took meanwhile", async () => {
  await using model = await modelledGateway({ retention: A_DAY });
  const row = { type: "sandbox.created", key_id: model.key.id, sandbox_id: "s1", state: "running" };
  const rows = Array.from({ length: 1200 }, (_, index) => ({ ...row, id: index + 1, created_at_ms: model.nowMs }));
  await model.store.db.insertInto("events").values(rows).execute();
  expect(await eventsFor(model)).toHaveLength(1200);
  const slow = model.gateway.events.stream(model.key, { cursor: "0", follow: false }, NEVER);
  await slow.next();
  await slow.next();
  model.pass(2 * DAY_MS);
  await model.gateway.applyRetention();
  const rest = [];
  for await (const { type, cursor } of slow) rest.push(`${type} ${cursor}`);
  expect(rest.slice(-3)).toEqual(["sandbox.created 500", "gap 1199", "sandbox.created 1200"]);
});

async function aBusyDay(model) {
  const oneOff = await create(model, {}, { billing: "one_off", terms: { max_cost_cents: 10 } });
  for (let round = 0; round < BATCH_ROWS + 10; round++) {
    await model.gateway.exec(model.request({ max_cost_cents: 10 }), oneOff, { command: "true" });
  }
  const session = await create(model);
  model.pass(10_000, 1);
  for (const id of [oneOff, session]) await model.gateway.close(model.request(), id);
  return [oneOff, session];
}

test("retention deletes what is old, and leaves the books, usage and each cost as they were", async () => {
  await using model = await modelledGateway({ retention: A_DAY });
  const { books } = model.gateway;
  const old = await aBusyDay(model);
  const [paidFor] = (await books.history(model.key, { limit: 1, action: "sandbox-exec" })).entries;
  const payment = { id: "p", claim: "c", protocol: "x402", network: "n", seller: "s", amount_micros: 1, trace: "{}" };
  const links = { key_id: model.key.id, call_id: paidFor.transaction_id, state: "settled", is_unattended: 0 };
  await model.store.db
    .insertInto("payments")
    .values({ ...payment, ...links, created_at_ms: model.nowMs })
    .execute();
  const build = { key_id: model.key.id, name: "b", state: "ready", step: 0, layer_ids: "[]", size_bytes: 0 };
  for (const [id, ended_at_ms] of Object.entries({ ended: model.nowMs, building: null })) {
    await insertBuild(model.store.db, { ...build, id, cost_micros: 0, created_at_ms: model.nowMs, ended_at_ms });
    await appendLog(model.store.db, [{ build_id: id, position: 0, at_ms: 0, step: 0, stream: "stdout", text: "" }]);
  }
  model.pass(2 * DAY_MS);
  const recent = await create(model);
  const money = async () => ({
    verification: await books.verify(model.owner),
    usage: await books.usage(model.key, { by: ["day", "service"] }),
    costs: await Promise.all(old.map((id) => books.cost(model.key, id))),
    account: await model.gateway.account(model.key),
  });
  const before = await money();
  expect(before.costs[0].items).toContainEqual({ item: "sandbox-exec", quantity: 210, unit: "call", cents: 210 });

  for (let round = 0; round < 2; round++) await model.gateway.applyRetention();
  expect(await money()).toEqual(before);
  expect(before.verification.balanced).toBe(true);
  const { entries } = await books.history(model.key, { limit: 1000 });
  expect(entries.map(({ action }) => action)).toEqual(["create_session", "sandbox-exec"]);
  const { sandboxes } = await model.gateway.list(model.key, { state: "all", limit: 10 });
  expect(sandboxes.map(({ sandbox_id }) => sandbox_id)).toEqual([recent]);
  expect(await model.store.db.selectFrom("build_logs").select("build_id").execute()).toEqual([
    { build_id: "building" },
  ]);
  expect(await count(model, "events")).toBe(1);
  await expect(books.cost(await model.addKey("other"), old[0])).rejects.toMatchObject({ code: "sandbox_not_found" });
});

test("by default the history and ended sandboxes are kept for ever", async () => {
  await using model = await modelledGateway({ retention: ConfigSchema.parse({}).retention });
  await model.gateway.close(model.request(), await create(model));
  model.pass(5000 * DAY_MS);
  await model.gateway.applyRetention();
  expect([await count(model, "calls"), await count(model, "sandboxes")]).toEqual([3, 1]);
});
