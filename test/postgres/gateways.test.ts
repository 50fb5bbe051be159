/** What a gateway keeps in its memory, when the next request comes to another. */
import { expect, test, vi } from "vitest";
import { watchMethods } from "../../src/edges/e2b/envd/watches.ts";
import { Cancellations } from "../../src/edges/mcp/cancellations.ts";
import { expectSoundBooks, modelledGateway } from "../support/gateway.ts";
import { usePostgres } from "../support/stores.ts";

const { migrated, connect } = await usePostgres();

async function pair(options = {}) {
  const url = await migrated();
  const stores = [await connect(url), await connect(url)];
  await expect.poll(() => stores.every(({ peers }) => peers.isSettled)).toBe(true);
  const model = await modelledGateway({ store: stores[0], ...options });
  return Object.assign(model, { one: model.gateway, two: model.join(stores[1]), stores });
}

/** A place where work waits until the test lets it go on. */
function stopover() {
  const place = { isReached: false, open: () => {} };
  const opened = new Promise((resolve) => (place.open = resolve));
  const pass = () => {
    place.isReached = true;
    return opened;
  };
  return Object.assign(place, { pass, reached: () => expect.poll(() => place.isReached).toBe(true) });
}

test("a payment is left to the server that is settling it, and taken over when that has gone", async () => {
  const settling = stopover();
  const look = vi.fn(async () => ({ state: "settled", reference: "r" }));
  const tender = { claim: "c", network: "n", payer: "p", settleByMs: Date.now() + 1e6, settle: settling.pass };
  const rails = { look, read: async () => ({ ...tender, verify: async () => ({ trace: {} }) }) };
  const payments = { isSelling: true, maxTopUpMicros: 1e8, sellers: new Map(), rails: async () => rails };
  await using model = await pair({ payments, policy: { balance_cents: 1 } });
  await Promise.all([model.one.payments.start(), model.two.payments.start()]);
  void model.two.payments.topUp(model.request(), { url: "", proof: { protocol: "x402", text: "" } }, 5);
  await settling.reached();
  await model.one.payments.reconcile();
  expect(look).not.toHaveBeenCalled();
  await model.stores[1].close();
  await model.one.payments.reconcile();
  expect(await model.one.account(model.key)).toMatchObject({ balance_cents: 6 });
});

test("a call that was taken for dead and then succeeds is free, and its history says that it succeeded", async () => {
  await using model = await pair();
  const terms = { max_cost_cents: 10 };
  const { sandbox_id } = (await model.two.create(model.request(terms), "one_off", {})).data;
  const [command, { commands }] = [stopover(), model.provider.computer()];
  model.provider.computer = () => ({ commands: { run: () => command.pass().then(commands.run) } });
  const running = model.two.exec(model.request(terms), sandbox_id, { command: "true" });
  await command.reached();
  const last = async () => (await model.one.books.history(model.key, { limit: 1 })).entries[0];
  await model.one.reconcile();
  expect(await last()).toMatchObject({ outcome: "running" });
  vi.spyOn(model.stores[0].peers, "isAlive").mockResolvedValue(false);
  await model.one.reconcile();
  // Its connection may only have been reset.
  expect(await last()).toMatchObject({ outcome: "running" });
  model.pass(5000);
  await model.one.reconcile();
  expect(await last()).toMatchObject({ outcome: "failed" });
  command.open();
  expect(await running).toMatchObject({ charged_cents: 0 });
  expect(await last()).toMatchObject({ outcome: "ok", error: null, charged_cents: 0 });
  await expectSoundBooks(model);
});

/** Its builds have one step, a command that runs until it is stopped. */
async function pairThatBuilds() {
  const request = { name: "shipped", steps: [{ type: "run", command: "true" }] };
  const model = await pair({ shipped: new Map([["shipped", { request, version: "1", aliases: [] }]]) });
  const step = stopover();
  const foundationOf = async () => ({ id: "base", env: {} });
  const layers = { foundationOf, find: async () => undefined, keepOnly: async () => {} };
  model.provider.building = { layers, contexts: { sweep: async () => {} } };
  const commands = {
    start: async () => ({ process_id: "p" }),
    async *output(_id, _offsets, signal) {
      signal.addEventListener("abort", step.open);
      await step.pass();
      yield { type: "exit", status: { exit_code: 137 } };
    },
  };
  model.provider.computer = () => ({ commands });
  const stateOf = async (id) => (await model.one.templates.progress(model.owner, id, 0, 1)).build;
  return Object.assign(model, { step, stateOf, recipe: { ...request, name: "own" } });
}

test("a build that runs on another server is found, left alone and cancelled from here", async () => {
  await using model = await pairThatBuilds();
  const { build_id } = await model.two.templates.prepare(model.owner, "shipped");
  await model.step.reached();
  expect(await model.one.templates.prepare(model.owner, "shipped")).toMatchObject({ build_id });
  await model.one.reconcile();
  expect(await model.stateOf(build_id)).toMatchObject({ state: "building" });
  const { data } = await model.one.templates.cancel(model.owner, build_id);
  expect(data).toMatchObject({ state: "failed", message: expect.stringContaining("cancelled") });
  expect(model.provider.boxes.size).toBe(0);
});

test("a build is named on one server and started once on another, and fails when that has gone", async () => {
  await using model = await pairThatBuilds();
  const build_id = await model.one.templates.draft(model.key, { name: "own" });
  expect(await model.two.templates.findDraft(model.owner, build_id)).toBeUndefined();
  expect(await model.two.templates.findDraft(model.key, build_id)).toEqual({ name: "own" });
  const start = (gateway) => gateway.templates.build(model.request(), { ...model.recipe, build_id });
  await start(model.two);
  await expect(start(model.one)).rejects.toMatchObject({ code: "build_not_found" });
  await model.step.reached();
  await expect.poll(async () => (await model.one.templates.progress(model.key, build_id, 0, 9)).lines).toHaveLength(2);
  await model.stores[1].close();
  await model.one.reconcile();
  expect(await model.stateOf(build_id)).toMatchObject({ state: "failed", message: expect.stringContaining("stopped") });
  expect(model.provider.boxes.size).toBe(0);
});

test("a porter stays while another server uses it, and a create that waits for it is served before new calls", async () => {
  await using model = await pair();
  const { one, two, key, provider, stores } = model;
  const { volume_id: volumeId } = (await one.volumes.create(model.request(), { name: "data", size_mib: 64 })).data;
  const visit = { volumeId, isChange: true };
  const transfer = stopover();
  const first = two.volumes.withFiles(key, visit, transfer.pass);
  await transfer.reached();
  const [porter] = provider.boxes.keys();
  await one.reconcile();
  const creating = one.create(model.request(), "session", { volumes: [{ name: "data" }] });
  await expect.poll(() => stores[1].peers.isHeldElsewhere(`a claim on ${volumeId}`)).toBe(true);
  const second = two.volumes.withFiles(key, visit, async () => [...provider.boxes.keys()]);
  expect([...provider.boxes.keys()]).toEqual([porter]);
  transfer.open();
  await first;
  expect(await second).toEqual([(await creating).data.sandbox_id]);
  await Promise.all([one.stop(0), two.stop(0)]);
});

test("an MCP request is cancelled through another server, by its own client only", async () => {
  await using model = await pair();
  const [one, two] = [new Cancellations(model.one.relay), new Cancellations(model.two.relay)];
  const [mine, theirs] = [new AbortController(), new AbortController()];
  one.notice("me", { jsonrpc: "2.0", id: 1, method: "tools/call" }, mine);
  one.notice("them", { jsonrpc: "2.0", id: 1, method: "tools/call" }, theirs);
  const cancellation = { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 1 } };
  two.notice("me", cancellation, new AbortController());
  await expect.poll(() => mine.signal.aborted).toBe(true);
  expect(theirs.signal.aborted).toBe(false);
});

test("a polled watcher is read and removed through another server, by its own sandbox only", async () => {
  await using model = await pair();
  const names = Array.from({ length: 300 }, (_, index) => `"${index}\\ 😀 ${"語".repeat(40)}`);
  const idle = stopover();
  async function* watch(_target, _recursive, signal) {
    signal.addEventListener("abort", idle.open);
    yield { type: "ready" };
    for (const name of names) yield { type: "create", path: `/w/${name}` };
    await idle.pass();
  }
  model.provider.computer = () => ({ files: { stat: async () => ({ type: "directory", path: "/w" }), watch } });
  const create = async () => (await model.one.create(model.request(), "session", {})).data.sandbox_id;
  const [own, other] = [await create(), await create()];
  const [one, two] = [model.one, model.two].map((gateway) => {
    const methods = watchMethods(gateway);
    return (name, request, sandboxId = own) =>
      methods[name].answer({ ...model.request(), gateway, sandboxId }, request);
  });
  const watcher = await two("CreateWatcher", { path: "/w" });
  await idle.reached();
  await expect(one("GetWatcherEvents", watcher, other)).rejects.toMatchObject({ rpcCode: "not_found" });
  expect((await one("GetWatcherEvents", watcher)).events.map(({ name }) => name)).toEqual(names);
  expect(await two("GetWatcherEvents", watcher)).toEqual({ events: [] });
  await one("RemoveWatcher", watcher);
  await expect(two("GetWatcherEvents", watcher)).rejects.toThrow("no such watcher");
  await model.stores[1].close();
  await expect(one("GetWatcherEvents", watcher)).rejects.toThrow("no such watcher");
});
