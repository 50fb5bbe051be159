/** The contract, and then what must hold of a provider's account whatever goes wrong. It runs against stand-ins. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { cliWith } from "../cli/support.ts";
import { Api } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { Cloud, type StandIn, TOKEN } from "./cloud.ts";
import { Customer, describeContract } from "./contract.ts";

export const QUICK_TIMERS = { CORRAL_HOSTED_SWEEP_MS: "500", CORRAL_PRICES_SLICE_MS: "4000" };

export function useStandIn(server, service: string, start: (cloud: Cloud) => Promise<StandIn>) {
  const cloud = new Cloud();
  let standIn: StandIn;
  beforeAll(async () => {
    standIn = await start(cloud);
    await new Api(server, "ownerKey").ok("PUT", `/services/${service}`, { token: TOKEN, settings: standIn.settings });
  });
  afterAll(() => Promise.all([standIn?.close(), cloud.close()]));
  return cloud;
}

/** Returns what an adapter's own further tests need. */
export function describeAdapter(service: string, start: (cloud: Cloud) => Promise<StandIn>, env = {}) {
  const server = useServer({ env: { ...QUICK_TIMERS, ...env } });
  const cloud = useStandIn(server, service, start);
  const enrol = (policy = {}) => new Customer(server, service).enrol(policy);
  const machinesOf = (id: string) => cloud.machines.filter(({ name }) => name.endsWith(id));
  const untilNoneLive = () => until(() => cloud.live.length === 0, "the account to be empty");

  describe("the contract", () => describeContract(server, service));

  test("its deadline is never beyond the money held, and its cost is recorded apart", async () => {
    const customer = await enrol();
    const sandbox = await customer.sandbox({ env: { PRIVATE: "not-for-urls" } });
    await sandbox.exec("true");
    const { hourCents } = (await customer.client.services()).find((each) => each.service === service).hosted;
    const [{ deadlineMs }] = machinesOf(sandbox.id);
    const paidForMs = ((await customer.api.account()).held_cents / hourCents) * 3_600_000;
    if (customer.can.deadline === "none") expect(deadlineMs).toBeUndefined();
    else expect(deadlineMs).toBeLessThanOrEqual(Date.now() + paidForMs + 100);

    await sandbox.close();
    await untilNoneLive();
    expect((await sandbox.cost()).providerCostCents).toBeGreaterThan(0);
    expect(cloud.urls.join()).not.toContain("not-for-urls");
    expect([cloud.snapshots.size, cloud.wakings]).toEqual([0, []]);
  });

  test("the network is set as it was asked for, or refused before any spending", async () => {
    const customer = await enrol();
    const cases = {
      none: ["none", { kind: "none" }],
      names: [{ allow: ["*.example.com"] }, { kind: "list", names: ["*.example.com"], ranges: [] }],
      ranges: [{ allow: ["203.0.113.7"] }, { kind: "list", names: [], ranges: ["203.0.113.7/32"] }],
      deny: [{ deny: ["203.0.113.0/24"] }, { kind: "public", deniedRanges: ["203.0.113.0/24"] }],
      ports: [{ allow: ["example.com:443"] }],
    };
    for (const [ability, [network, applied]] of Object.entries(cases)) {
      const count = cloud.machines.length;
      const { data, error } = await customer.buy("create_session", { network, lifetime_ms: 120_000 });
      if (!customer.can.network.includes(ability))
        expect([error, cloud.machines.length]).toEqual(["unsupported", count]);
      else expect(machinesOf(data.sandbox_id)[0].network).toEqual(applied);
      if (data) await customer.buy("close", { sandbox_id: data.sandbox_id });
    }

    const sandbox = await customer.sandbox({ network: "public" });
    const [machine] = machinesOf(sandbox.id);
    expect(machine.network).toEqual({ kind: "public", deniedRanges: [] });
    await new Api(server, "ownerKey").ok("PATCH", `/keys/${customer.api.name}`, { network: "none" });
    if (customer.can.network.includes("changes"))
      expect(machine).toMatchObject({ state: "running", network: { kind: "none" } });
    else await untilNoneLive();
  });

  test.each([
    ["429", [{ status: 429 }]],
    ["500 after the sandbox was made", [{ status: 500, after: true }]],
    ["a dropped socket after it was made", [{ status: "drop", after: true }]],
  ])("a create that meets %s makes one sandbox", async (_, plans) => {
    const customer = await enrol();
    cloud.plan("create", ...plans);
    const sandbox = await customer.sandbox();
    expect([cloud.pending("create"), machinesOf(sandbox.id).length]).toEqual([0, 1]);
    expect(machinesOf(sandbox.id)[0].network.kind).toBe(customer.network);
  });

  test("a create that fails unseen by any list is free, and never leaves two or an orphan", async () => {
    const customer = await enrol();
    const before = cloud.machines.length;
    cloud.plan("create", { status: 500, after: true });
    cloud.plan("list", ...Array(100).fill({ empty: true }));
    const sandbox = await customer.create().catch((error) => void expect(error.code).toBe("provider_failed"));
    cloud.plan("list");
    expect(cloud.machines.length).toBe(before + 1);
    if (sandbox) await sandbox.close();
    else expect(await customer.api.account()).toMatchObject({ spent_cents: 0, held_cents: 0 });
    await untilNoneLive();
  });

  test("a provider that stays full is reported as that, at no cost", async () => {
    const customer = await enrol();
    cloud.plan("create", ...Array(50).fill({ status: 429 }));
    await expect(customer.create()).rejects.toMatchObject({ code: "at_capacity" });
    cloud.plan("create");
    expect([(await customer.api.account()).held_cents, cloud.live]).toEqual([0, []]);
  });

  test("a crash in a create, and a terminate that fails across it, leave nothing running", async () => {
    const customer = await enrol();
    const closed = await customer.create();
    cloud.plan("terminate", ...Array(1000).fill({ status: 500 }));
    await closed.close();
    cloud.plan("create", { status: "hang", after: true });
    const creating = customer.api.call("POST", "/sandboxes", { service, network: customer.network }).catch(() => "cut");
    await until(() => cloud.live.length === 2, "the provider to have made it");
    await server.crash();
    cloud.plan("terminate", { status: "drop" });
    expect(await creating).toBe("cut");
    await server.start();
    await untilNoneLive();
    expect((await customer.api.account()).held_cents).toBe(0);
  });

  test("a sweep ends its own orphans through every page, and nothing else", async () => {
    const customer = await enrol();
    const sandbox = await customer.sandbox();
    const rests = ["pause", "stop"].find((action) => customer.can[action]);
    if (rests) await sandbox[rests]();
    const [{ name, state: _, id: _id, ...alike }] = machinesOf(sandbox.id);
    const prefix = name.slice(0, -sandbox.id.length);
    const strangers = ["theirs", "corral-000000000000-s1", "more"].map((name) => cloud.add({ name }));
    cloud.plan("list", { empty: true }, { status: 500 });
    const orphans = [1, 2, 3, 4, 5].map((count) =>
      cloud.add({ ...alike, deadlineMs: undefined, name: `${prefix}s${count}` }),
    );
    await until(() => orphans.every(({ state }) => state === "gone"), "the orphans to be ended");
    expect(cloud.live).toEqual([...machinesOf(sandbox.id), ...strangers]);
    expect([(await sandbox.info()).state === "running", cloud.wakings]).toEqual([!rests, []]);

    for (const machine of cloud.live) machine.state = "gone";
    if (rests) await sandbox.resume().catch(() => {});
    await until(async () => (await sandbox.info()).stateReason === "lost", "the loss to be noticed");
  });

  test("a revoked key's sandbox stops running", async () => {
    const customer = await enrol();
    const sandbox = await customer.create();
    const owner = new Api(server, "ownerKey");
    await owner.ok("DELETE", `/keys/${customer.api.name}`);
    await until(() => machinesOf(sandbox.id)[0].state === (customer.can.pause ? "paused" : "gone"), "it to stop");
    await owner.ok("DELETE", `/sandboxes/${sandbox.id}`);
    expect((await owner.ok("POST", "/ledger/verify")).faults).toEqual([]);
  });

  test("doctor buys one sandbox to check the token, which is written nowhere in the clear", async () => {
    const { corral } = cliWith(() => ({ CORRAL_HOME: server.home }));
    expect(await corral(["doctor", "--service", service])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("ran a command"),
    });
    await untilNoneLive();
    const written = ["corral.db", "corral.db-wal"].map((file) => readFileSync(join(server.home, file), "latin1"));
    expect([...written, server.log].some((text) => text.includes(TOKEN))).toBe(false);
  });

  return { server, cloud, enrol, machinesOf };
}
