/** The queries that the other suites do not reach, each asked of SQLite and of a copy on PostgreSQL. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import * as billing from "../../src/billing/index.ts";
import * as payments from "../../src/payments/index.ts";
import * as sandboxes from "../../src/sandboxes/index.ts";
import * as keySecrets from "../../src/secrets/key-secrets.ts";
import * as secrets from "../../src/secrets/vault.ts";
import { Prometheus } from "../../src/server/telemetry/prometheus.ts";
import { copyDatabase } from "../../src/store/copy.ts";
import { Store } from "../../src/store/store.ts";
import { modelledGateway } from "../support/gateway.ts";
import { usePostgres } from "../support/stores.ts";

const { migrated, connect } = await usePostgres();
const vault = new secrets.Vault(Buffer.alloc(32));
const PAGE = { limit: 10, cursor: "zzz" };

async function someUse(model) {
  const { gateway, key, store, nowMs } = model;
  await gateway.volumes.create(model.request(), { name: "data", size_mib: 64 });
  const { data } = await gateway.create(model.request({ max_cost_cents: 10 }), "one_off", {});
  const session = (await gateway.create(model.request(), "session", {})).data.sandbox_id;
  await gateway.changeState(model.request(), "snapshot", session, { name: "kept" });
  await gateway.create(model.request(), "session", { volumes: [{ name: "data" }] });
  model.provider.next = "fail";
  await gateway.exec(model.request({ max_cost_cents: 10 }), data.sandbox_id, { command: "true" }).catch(() => {});
  const [failed] = await billing.readHistory(store.db, key.id, { limit: 1 });
  const payment = { protocol: "x402", network: "n", payer: "w", amount_micros: 2 ** 33, key_id: key.id, trace: "{}" };
  const kinds = { in: { state: "settled" }, out: { state: "settled", seller: "s" }, open: { state: "claimed" } };
  for (const [id, kind] of Object.entries(kinds)) {
    const links = { call_id: failed.transaction_id, is_unattended: 1, check_at_ms: id.length, created_at_ms: nowMs };
    await payments.insertPayment(store.db, { id, claim: id, ...payment, ...kind, ...links });
  }
  for (const [id, keep_until_ms] of Object.entries({ bld_a: sandboxes.FOR_EVER, bld_B: null })) {
    const sizes = { step: 0, layer_ids: "[]", size_bytes: 2 ** 33, cost_micros: 0 };
    const times = { keep_until_ms, created_at_ms: nowMs, ended_at_ms: nowMs };
    await sandboxes.insertBuild(store.db, { id, key_id: key.id, name: "t", state: "ready", ...sizes, ...times });
  }
  return session;
}

function questions({ key, nowMs }, sandboxId, payerId) {
  const wallet = { network: "n", payer: "w" };
  const secret = { id: "sec_1", name: "N", version: 1, metadata: {}, createdAtMs: nowMs, updatedAtMs: nowMs };
  const line = { build_id: "bld_B", position: 0, at_ms: nowMs, step: 1, stream: "stdout", text: "é" };
  const image = { name: "i", layerId: "l", image_id: "d", size_bytes: 2 ** 33, created_at: new Date(0).toISOString() };
  return {
    async "payments' records"(db) {
      await payments.markPayment(db, "out", { is_unattended: 0 });
      const before = await Promise.all([
        ...[payments.promisedMicros(db, wallet), payments.unattendedPayments(db, wallet), payments.isClaimed(db, "in")],
        ...[payments.lossesAt(db, "s", key.id, 0), payments.paymentTotals(db, key.id), payments.paymentsDue(db, 9, 2)],
      ]);
      await payments.releaseIfClaimed(db, "open");
      await payments.deletePayment(db, "in");
      return [before, await payments.listPayments(db, key.id, { ...PAGE, state: "released" })];
    },
    async "templates' records"(db) {
      const tag = { holder_id: key.id, name: "t", build_id: "bld_a" };
      for (const name of ["b", "A", "b", "_"]) await sandboxes.putTag(db, { ...tag, tag: name });
      await sandboxes.deleteTag(db, { ...tag, tag: "_" });
      await sandboxes.appendLog(db, [line]);
      const listed = [
        await sandboxes.listBuilds(db, key.id, { ...PAGE, name: "t" }),
        await sandboxes.readLog(db, "bld_B", 0, 9),
      ];
      await sandboxes.forgetBuildsBefore(db, nowMs + 1);
      return [listed, await sandboxes.findTagged(db, tag), await sandboxes.listBuilds(db, undefined, PAGE)];
    },
    async drafts(db) {
      for (let id = 1000; id < 1102; id++) await sandboxes.putDraft(db, key.id, `${id}`, { name: "t" });
      const kept = await Promise.all(["1001", "1002"].map((id) => sandboxes.findDraft(db, key.id, id)));
      expect(kept).toEqual([undefined, { name: "t" }]);
      return kept;
    },
    async secrets(db) {
      for (const version of [1, 2]) await keySecrets.putKeySecret(db, vault, key.id, { ...secret, version }, "v");
      for (const name of ["b", "C", "b"]) await vault.store(db, name, { value: "v", hosts: ["h"] }, nowMs);
      return [
        ...[await keySecrets.listKeySecrets(db, key.id, "", 9), await keySecrets.findKeySecret(db, key.id, "N")],
        ...[await keySecrets.keySecretValues(db, vault, key.id, ["N"]), await secrets.listSecrets(db)],
        ...[await secrets.removeSecret(db, "b"), await keySecrets.deleteKeySecret(db, "sec_1")],
      ];
    },
    async payers(db) {
      await billing.changeKey(db, payerId, { is_payer: 1 });
      await billing.changePayers(db, payerId, { ...key.policy, max_sandboxes: 7 });
      const changed = await billing.readKey(db, "id", payerId);
      await billing.forgetKey(db, payerId);
      return [changed, await billing.findKeyNamed(db, "payer"), await billing.listKeys(db)];
    },
    async alerts(db) {
      const [monthly] = await billing.budgetsOf(db, key, billing.dayOf(nowMs));
      const subject = { budget: { ...monthly, limitMicros: 1 }, keyName: "agent", hasRefused: false };
      await billing.raiseAlert(db, subject, [50, 100], nowMs);
      await billing.noteAttempt(db, (await billing.alertsDue(db, nowMs))[0], nowMs);
      return billing.alertsDue(db, nowMs);
    },
    async sandboxes(db) {
      const sandbox = await sandboxes.findSandbox(db, sandboxId);
      await sandboxes.setHeaderRules(db, sandboxId, "sealed");
      await sandboxes.setExtras(db, sandbox, { annotations: { a: "\0" } });
      await sandboxes.recordCrashes(db, sandbox, { crashes: 2, lastCrash: "why" }, nowMs);
      const unordered = [sandboxes.sleepers, sandboxes.restingSandboxIds, sandboxes.liveSandboxesWithKeyHashes];
      return [
        ...(await Promise.all(unordered.map(async (list) => new Set(await list(db))))),
        ...[await sandboxes.sandboxIdsWithHeaderRules(db, key.id), await sandboxes.sandboxesWithSecrets(db)],
        ...[await sandboxes.listSandboxes(db, key.id, { ...PAGE, state: "live" }), await sandboxes.eventBounds(db)],
        ...[await sandboxes.footprintOf(db, key.id), await sandboxes.countSnapshots(db, key.id)],
        ...[await sandboxes.listSnapshots(db, key.id, PAGE), await sandboxes.mountsOf(db, key.id)],
      ];
    },
    async "a cluster's records"(db) {
      const [placements, images] = [sandboxes.placementBook(db), sandboxes.imageBook(db)];
      await placements.add("s1", "node", { at: 1 });
      await placements.change("s1", { isSaved: true, leasedUntilMs: nowMs });
      await placements.setCutOff("node", nowMs);
      for (const image_id of ["old", "new"]) await images.put(key.id, { ...image, image_id });
      return [await placements.placed(), await placements.saves(), await placements.remove("s1"), await images.list()];
    },
    async reports(db) {
      const metrics = await new Prometheus().scrape({ db, poolReady: () => 0, freeDiskBytes: () => 0 });
      const usage = { by: ["key", "day", "service"], from: "2000-01-01", to: "2999-01-01" };
      return [new Set(metrics.match(/^corral_(sandboxes|held).*/gm)), await billing.readUsage(db, undefined, usage)];
    },
  };
}

test("both databases give the same answers", async () => {
  const target = await connect(await migrated());
  const folder = mkdtempSync(join(tmpdir(), "corral-queries-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  await using model = await modelledGateway({ store: await Store.open(join(folder, "corral.db")) });
  const asked = questions(model, await someUse(model), (await model.addKey("payer", {})).id);
  await copyDatabase(model.store, target);
  for (const [subject, ask] of Object.entries(asked)) {
    expect.soft(await target.transact(ask), subject).toEqual(await model.store.transact(ask));
  }
});
