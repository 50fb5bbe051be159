import fc from "fast-check";
import { expect, test } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { expectSoundBooks, modelledGateway } from "../support/gateway.ts";
import { isOnPostgres } from "../support/stores.ts";

const outcome = fc.constantFrom("work", "work", "work", "fail", "hang");
const capCents = fc.option(fc.constantFrom(0.05, 0.1, 0.3, 3, 50), { nil: undefined });
const lifetimeMs = fc.constantFrom(1000, 40_000, 300_000, 3_600_000);
const which = fc.nat(20);
const step = fc.oneof(
  {
    weight: 2,
    arbitrary: fc.record({
      kind: fc.constant("create"),
      billing: fc.constantFrom("one_off", "session"),
      capCents,
      lifetimeMs,
      outcome,
    }),
  },
  {
    weight: 2,
    arbitrary: fc.record({
      kind: fc.constant("exec"),
      which,
      outcome,
      repeat: fc.option(fc.constantFrom("a", "b"), { nil: undefined }),
    }),
  },
  fc.record({ kind: fc.constant("key"), change: fc.constantFrom("revoke", "rotate", "rotate", "top up", "expire") }),
  fc.record({ kind: fc.constant("jump"), ms: fc.constantFrom(-90_000, -1000, 240_000, 86_400_000) }),
  fc.record({ kind: fc.constant("update"), which, capCents, lifetimeMs: fc.option(lifetimeMs, { nil: undefined }) }),
  fc.record({ kind: fc.constant("race"), which }),
  {
    weight: 3,
    arbitrary: fc.record({
      kind: fc.constant("state"),
      action: fc.constantFrom("pause", "stop", "resume", "resume", "snapshot", "fork"),
      which,
      outcome,
    }),
  },
  fc.record({ kind: fc.constant("restart"), lose: fc.option(which, { freq: 2 }) }),
  {
    weight: 3,
    arbitrary: fc.record({ kind: fc.constant("wait"), ms: fc.nat(70_000), busy: fc.nat(3), tick: fc.boolean() }),
  },
);

async function take(model, ids, step) {
  const { gateway, provider } = model;
  const id = ids[step.which % ids.length] ?? "snone";
  const exec = () =>
    gateway.exec(model.request({ idempotencyKey: step.repeat }), id, { command: `echo ${step.which % 2}` });
  if (step.kind === "create") {
    const request = model.request({ max_cost_cents: step.capCents });
    ids.push((await gateway.create(request, step.billing, { lifetime_ms: step.lifetimeMs })).data.sandbox_id);
  } else if (step.kind === "exec") {
    const first = await exec();
    if (step.repeat) expect(await exec()).toEqual({ ...first, replayed: true });
  } else if (step.kind === "key") {
    if (step.change === "revoke") await gateway.books.revokeKey(model.owner, "agent");
    else if (step.change === "rotate") await gateway.books.rotateKey(model.owner, "agent");
    else if (step.change === "expire")
      await model.changeKey({ expires_at: new Date(model.nowMs + 100_000).toISOString() });
    else if (model.key.is_prepaid) await model.changeKey({ add_balance_cents: 1.1 });
  } else if (step.kind === "state") {
    const { data } = await gateway.changeState(
      model.request(),
      step.action,
      id,
      step.action === "fork" ? { count: 2 } : {},
    );
    ids.push(...(data.sandboxes ?? []).map(({ sandbox_id }) => sandbox_id));
    model.done.add(step.action);
  } else if (step.kind === "jump") {
    model.pass(step.ms);
  } else if (step.kind === "update") {
    await gateway.update(model.request(), id, { max_cost_cents: step.capCents, lifetime_ms: step.lifetimeMs });
  } else if (step.kind === "race") {
    const close = () => gateway.close(model.request(), id);
    const update = () => gateway.update(model.request(), id, { max_cost_cents: 9 });
    const resume = () => gateway.changeState(model.request(), "resume", id, {});
    await Promise.allSettled([exec(), gateway.tick(), resume(), close(), update(), close(), gateway.reconcile()]);
  } else if (step.kind === "restart") {
    if (step.lose !== null) provider.boxes.delete(ids[step.lose % ids.length]);
    await model.restart();
  } else {
    model.pass(step.ms, step.busy);
    if (step.tick) await gateway.tick();
  }
}

test("random calls, failures, crashes and clock jumps across a month's end never break the books", async () => {
  const seen = new Set();
  const stepLists = fc.array(step, { minLength: 10, maxLength: 40, size: "max" });
  const policies = fc.constantFrom(
    { monthly_limit_cents: 9.2 },
    { daily_limit_cents: 4.2, monthly_limit_cents: 8 },
    { balance_cents: 5.1 },
    { monthly_limit_cents: 40 },
  );
  const property = fc.asyncProperty(stepLists, policies, async (steps, policy) => {
    await using model = await modelledGateway({ policy, startMs: Date.UTC(2027, 0, 31, 23, 56) });
    const ids = [];
    model.done = seen;
    for (const next of steps) {
      model.provider.next = next.outcome ?? "work";
      const died = new Promise((resolve) => (model.provider.onHang = resolve)).then(() => model.restart());
      await Promise.race([take(model, ids, next), died]).catch((error) => {
        if (!(error instanceof CorralError)) throw error;
        seen.add(error.code);
      });
      await expectSoundBooks(model);
    }
    await model.gateway.closeAll();
    model.pass(2 * 86_400_000);
    await model.gateway.tick();
    await model.gateway.reconcile();
    await expectSoundBooks(model);
    expect([model.provider.boxes.size, model.provider.snapshots.size]).toEqual([0, 0]);
  });
  // A run costs ten times as much there, so it has the first few, which do not come upon every outcome.
  if (isOnPostgres()) return fc.assert(property, { seed: 20261225, numRuns: 10 });
  await fc.assert(property, { seed: 20261225, numRuns: 150 });
  expect([...seen]).toEqual(
    expect.arrayContaining([
      "over_max",
      "monthly_limit",
      "daily_limit",
      "credits_required",
      "idempotency_mismatch",
      "sandbox_paused",
      "sandbox_ended",
      ...["pause", "stop", "resume", "snapshot", "fork"],
    ]),
  );
});

// On PostgreSQL its hundreds of like ticks would be slow, and ask nothing new.
test.skipIf(isOnPostgres()).each([
  [0, 3.125],
  [1, 5.5],
  [2, 8],
])("an hour with %i vCPUs busy costs exactly %f cents, however the ticks fall", async (busy, cents) => {
  await using model = await modelledGateway();
  const { data } = await model.gateway.create(model.request(), "session", {});
  for (let leftMs = 3_600_000; leftMs > 0; leftMs -= 17_321) {
    model.pass(Math.min(leftMs, 17_321), busy);
    await model.gateway.tick();
  }
  expect(await model.gateway.info(model.key, data.sandbox_id)).toMatchObject({ state: "ended", cost_cents: cents });
});

test("a session paused by its key's limit goes on when the month turns", async () => {
  await using model = await modelledGateway({
    policy: { monthly_limit_cents: 0.1 },
    startMs: Date.UTC(2027, 0, 31, 23, 58),
  });
  const { data } = await model.gateway.create(model.request(), "session", {});
  const stateAfter = async (ms) => {
    model.pass(ms, 2);
    await model.gateway.tick();
    return (await model.gateway.info(model.key, data.sandbox_id)).state;
  };
  expect([await stateAfter(20_000), await stateAfter(60_000), await stateAfter(60_000)]).toEqual([
    "paused",
    "paused",
    "running",
  ]);
});

// On PostgreSQL its hundreds of like ticks would be slow, and ask nothing new.
test.skipIf(isOnPostgres())(
  "a day of a 10 GiB volume costs its share of the month, and nothing once it is deleted",
  async () => {
    await using model = await modelledGateway();
    const { volumes } = model.gateway;
    await volumes.create(model.request(), { name: "data", size_mib: 10_240 });
    for (let minute = 0; minute < 24 * 60; minute += 2) {
      model.pass(120_000);
      await model.gateway.tick();
    }
    const cents = expect.closeTo((10 * 9 * 24) / 730, 3);
    expect((await volumes.list(model.key, {})).volumes).toMatchObject([{ cost_cents: cents }]);
    expect(await volumes.remove(model.key, "data")).toMatchObject({ charged_cents: cents });
    model.pass(120_000);
    await model.gateway.tick();
    expect(await model.gateway.account(model.key)).toMatchObject({ spent_cents: cents, held_cents: 0 });
  },
);
