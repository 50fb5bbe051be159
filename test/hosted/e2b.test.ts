import "../support/offline.ts";
import { expect, onTestFinished, test } from "vitest";
import { Api } from "../support/api.ts";
import { until } from "../support/server.ts";
import { describeAdapter } from "./adapter-suite.ts";
import { TOKEN } from "./cloud.ts";
import { startDecoy } from "./decoy.ts";
import { e2bStandIn } from "./stand-ins/e2b.ts";

let standIn;
const start = async (cloud) => (standIn = await e2bStandIn(cloud));
// A slice that is renewed late pauses the sandbox, so it is long enough for a busy machine.
const { server, cloud, enrol, machinesOf } = describeAdapter("e2b", start, { CORRAL_PRICES_SLICE_MS: "8000" });

const connectWith = (settings) =>
  new Api(server, "ownerKey").ok("PUT", "/services/e2b", {
    token: TOKEN,
    settings: { ...standIn.settings, ...settings },
  });

test("with Corral dead it pauses by itself within the money held, and goes on when Corral is back", async () => {
  const customer = await enrol();
  const sandbox = await customer.sandbox();
  const { id } = await sandbox.start("sleep 600");
  const [machine] = machinesOf(sandbox.id);
  const { hourCents } = (await customer.client.services()).find(({ service }) => service === "e2b").hosted;
  const paidForMs = ((await customer.api.account()).held_cents / hourCents) * 3_600_000;
  expect(paidForMs).toBeLessThan(9000);

  await server.crash();
  expect(machine.deadlineMs).toBeLessThanOrEqual(Date.now() + paidForMs);
  await until(() => cloud.find(machine.id).state === "paused", "it to pause");
  await server.start();
  await until(() => machine.state === "running", "it to be resumed");
  expect(await sandbox.processes()).toContainEqual(expect.objectContaining({ processId: id, exit: null }));
  expect(machinesOf(sandbox.id)).toHaveLength(1);
});

test("a one-off ends at its deadline, and no sandbox has open ports or wakes at traffic", async () => {
  const customer = await enrol();
  const { sandbox_id } = (await customer.buy("sandbox-create")).data;
  expect(machinesOf(sandbox_id)[0].wire).toMatchObject({
    autoPause: false,
    autoResume: { enabled: false },
    network: { allowPublicTraffic: false },
  });
  await customer.buy("sandbox-terminate", { sandbox_id });
});

test("a snapshot with memory cannot be restored without it, so that is refused", async () => {
  const customer = await enrol();
  const { snapshotId } = await (await customer.sandbox()).snapshot();
  await expect(customer.create({ snapshot: snapshotId, filesOnly: true })).rejects.toThrow("restores a snapshot whole");
  await customer.client.snapshots.remove(snapshotId);
});

test("a new server with E2B's variables set follows none of them, and wakes nothing", async () => {
  const [customer, decoy] = [await enrol(), await startDecoy()];
  const [running, paused] = [await customer.sandbox(), await customer.sandbox()];
  await paused.pause();
  const before = cloud.urls.length;
  await server.restart({
    ...{ E2B_API_URL: decoy.url, E2B_SANDBOX_URL: decoy.url, E2B_API_KEY: "e2b_00" },
    ...{ E2B_DEBUG: "true", E2B_DOMAIN: "example.com", E2B_HTTP_VERSION: "none" },
  });
  expect((await running.exec("echo here")).stdout).toBe("here\n");
  expect((await paused.info()).state).toBe("paused");
  await paused.close();
  const [{ id, state }] = machinesOf(paused.id);
  expect([state, decoy.connections]).toEqual(["gone", 0]);
  expect(cloud.urls.slice(before).join()).not.toContain(`${id}/connect`);
});

test("the size is the template's, and one that is larger than what was priced is ended at no cost", async () => {
  onTestFinished(() => connectWith({}));
  const customer = await enrol();
  await expect(customer.create({ vcpus: 4 })).rejects.toMatchObject({ code: "unsupported" });

  await connectWith({ template: "large" });
  await expect(customer.create()).rejects.toThrow("vcpus=4 and memory_mib=8192");
  await until(() => cloud.live.length === 0, "it to be ended");
  expect(await customer.api.account()).toMatchObject({ spent_cents: 0, held_cents: 0 });

  await connectWith({ template: "large", vcpus: "4", memory_mib: "8192" });
  const sandbox = await customer.create({ vcpus: 3 });
  expect(await sandbox.info()).toMatchObject({ vcpus: 4, memoryMib: 8192, isolation: "vm" });
  await sandbox.close();
});
