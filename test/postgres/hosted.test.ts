/** Two servers and one hosted provider, whose adapter is only a state. */
import { expect, onTestFinished, test, vi } from "vitest";
import { HostedProvider } from "../../src/providers/hosted/provider.ts";
import { RemoteError } from "../../src/providers/hosted/vendor.ts";
import { runloop } from "../../src/providers/hosted/vendors/runloop.ts";
import { providerCostMicros, remoteBook } from "../../src/sandboxes/index.ts";
import { modelledGateway, PRICES } from "../support/gateway.ts";
import { SILENT, usePostgres } from "../support/stores.ts";

const { migrated, connect } = await usePostgres();
const HOUR_MS = 3_600_000;

async function pair() {
  const machines = new Map();
  const become = (state) => vi.fn(async (id) => void machines.set(id, state));
  const adapter = {
    ...{ stop: become("stopped"), resume: become("running"), terminate: become("gone") },
    ...{ ready: vi.fn(async () => {}), setDeadline: vi.fn(async () => {}), forget: vi.fn() },
    ...{ status: async (id) => machines.get(id), exec: async () => "corral-reply ok" },
    create: async ({ name }) => machines.set(name, "running") && name,
    list: vi.fn(async function* () {
      for (const [name, state] of machines) if (state !== "gone") yield { remoteId: name, name };
    }),
  };
  const abilities = { ...runloop.abilities, deadline: "movable" };
  const options = { vendor: { ...runloop, abilities, connect: async () => adapter }, prefix: "c", sweepMs: 1 };
  const url = await migrated();
  const stores = [await connect(url), await connect(url)];
  await expect.poll(() => stores.every(({ peers }) => peers.isSettled)).toBe(true);
  const [leader, other] = await Promise.all(
    stores.map((store) => HostedProvider.open({ ...options, book: remoteBook(store), log: SILENT })),
  );
  const logIn = (login) => [leader, other].map((provider) => provider.hosting.connect(login));
  onTestFinished(() => void logIn(undefined));
  const order = { id: "s1", template: "base", leaseMs: HOUR_MS, hosted: { network: "public", hourMicros: HOUR_MS } };
  async function sweeps(count) {
    const wanted = adapter.list.mock.calls.length + count;
    await expect.poll(() => adapter.list.mock.calls.length).toBeGreaterThanOrEqual(wanted);
  }
  return { leader, other, stores, adapter, machines, order, sweeps, logIn };
}

test("a sandbox that one server made is used, stopped, resumed and ended by either", async () => {
  const { leader, other, stores, adapter, machines, order, logIn } = await pair();
  logIn({ token: "t" });
  await other.create(order);
  expect(await leader.computer("s1").commands.list()).toEqual([]);
  await leader.pause("s1", "stopped", true);
  expect([machines.get("c-s1"), (await other.condition("s1")).memory]).toEqual(["stopped", "none"]);
  await expect(other.computer("s1").commands.list()).rejects.toMatchObject({ code: "sandbox_paused" });
  expect(adapter.forget).toHaveBeenCalledWith("c-s1");
  await other.lease("s1", Date.now() + HOUR_MS);
  const [, , isCurrent] = adapter.resume.mock.lastCall;
  expect([machines.get("c-s1"), await isCurrent()]).toEqual(["running", true]);
  await leader.lease("s1", Date.now() + 2 * HOUR_MS);
  expect(await isCurrent()).toBe(false);
  await leader.destroy("s1");
  await other.lease("s1", Date.now() + HOUR_MS);
  expect([machines.get("c-s1"), await other.ids(), other.hosting.openCount]).toEqual(["gone", [], 0]);
  const costAt = (atMs) => providerCostMicros(stores[0].db, { id: "s1" }, atMs);
  expect(await costAt(Date.now())).toBeGreaterThan(0);
  expect(await costAt(Date.now() + HOUR_MS)).toBe(await costAt(Date.now()));
});

test("the leader's sweep ends a stray, and spares what another server is creating", async () => {
  const { other, adapter, machines, order, sweeps, logIn } = await pair();
  logIn({ token: "t" });
  machines.set("c-stray", "running");
  adapter.ready.mockImplementationOnce(() => sweeps(2));
  await other.create(order);
  expect(Object.fromEntries(machines)).toEqual({ "c-stray": "gone", "c-s1": "running" });
});

test("the leader finishes what another server wished for before it went", async () => {
  const { leader, other, stores, adapter, machines, order } = await pair();
  other.hosting.connect({ token: "t" });
  await other.create(order);
  await other.pause("s1", "stopped", true);
  adapter.resume.mockRejectedValueOnce(new RemoteError("busy", "full"));
  await other.lease("s1", Date.now() + HOUR_MS);
  await stores[1].close();
  await leader.hosting.refresh();
  expect(leader.hosting.isStranded("s1")).toBe(true);
  leader.hosting.connect({ token: "t" });
  await expect.poll(() => [machines.get("c-s1"), leader.hosting.isStranded("s1")]).toEqual(["running", false]);
});

test("a login reaches the other server, and stays while that has a sandbox open", async () => {
  const { leader, other, stores, order } = await pair();
  const servicesOf = (provider) =>
    new Map([["runloop", { provider, category: "compute", isOutside: true, prices: PRICES }]]);
  await using model = await modelledGateway({ store: stores[0] });
  const [one, two] = [leader, other].map((provider, index) =>
    model.join(stores[index], { services: servicesOf(provider) }),
  );
  for (const gateway of [one, two]) await gateway.useStoredLogins();
  await one.connectService(model.owner, "runloop", { token: "t" });
  await expect.poll(() => other.hosting.isConnected).toBe(true);
  await other.create(order);
  await expect(one.connectService(model.owner, "runloop", undefined)).rejects.toThrow("need the token");
  await other.destroy("s1");
  await one.connectService(model.owner, "runloop", undefined);
  await expect.poll(() => other.hosting.isConnected).toBe(false);
});
