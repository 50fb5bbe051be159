import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import { ensureKey, newSecret } from "../../src/billing/keys.ts";
import { CorralError } from "../../src/contract/errors.ts";
import { Gateway } from "../../src/gateway/gateway.ts";
import { Vault } from "../../src/secrets/vault.ts";
import { Store } from "../../src/store/store.ts";

export const PRICES = {
  createMicros: 30_000,
  execMicros: 10_000,
  terminateMicros: 10_000,
  vcpuHourMicros: 25_000,
  gibHourMicros: 7500,
  floorVcpus: 0.05,
  sliceMs: 30_000,
};

/** A provider made of a map, for models that take thousands of steps and move the clock. Real ones are in test/sandbox. */
class ModelProvider {
  capabilities = {
    templates: ["base"],
    isolations: ["gvisor"],
    maxShape: { vcpus: 64, memoryMib: 1e6, diskMib: 1e6 },
    maxLifetimeMs: 1e11,
  };
  boxes = new Map();
  /** What the next create or command does: work, fail, or never return, as when the server dies in it. */
  next: "work" | "fail" | "hang" = "work";
  onHang = () => {};

  constructor(readonly nowMs: () => number) {}

  async #attempt() {
    const outcome = this.next;
    this.next = "work";
    if (outcome === "fail") throw new CorralError("sandbox_unavailable", "as planned");
    if (outcome === "hang") await new Promise(() => this.onHang());
  }

  async create({ id, leaseMs }) {
    this.boxes.set(id, { leaseUntilMs: this.nowMs() + leaseMs, cpuUs: 0 });
    await this.#attempt();
  }

  lease = async (id, leaseUntilMs) => void Object.assign(this.boxes.get(id) ?? {}, { leaseUntilMs });
  pause = (id) => this.lease(id, 0);
  destroy = async (id) => void this.boxes.delete(id);
  ids = async () => [...this.boxes.keys()];
  condition = async (id) =>
    this.boxes.has(id) ? { crashes: 0, lastCrash: null, starved: false, lastRefusalMs: 0 } : undefined;
  cpuUs = async (id) => this.boxes.get(id)?.cpuUs ?? 0;
  setEgress = async () => {};
  collectConnections = async () => [];
  computer = () => ({
    commands: {
      run: async () => {
        await this.#attempt();
        return { status: { exit_code: 0 }, stdout: Buffer.alloc(0), stderr: Buffer.alloc(0), truncated: false };
      },
    },
  });
}

/** The real gateway, ledger and database, under a clock that the test moves. */
export async function modelledGateway({ monthlyLimitMicros = null, startMs = Date.UTC(2027, 0, 15) } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "corral-model-"));
  const store = await Store.open(join(folder, "corral.db"));
  const secret = newSecret();
  await ensureKey(store.db, { name: "agent", secret, isOwner: false, monthlyLimitMicros });
  const errors = [];
  const log = { debug() {}, info() {}, warn() {}, error: ({ err }) => errors.push(err) };
  const provider = new ModelProvider(() => model.nowMs);
  const services = new Map([["local", { provider, prices: PRICES }]]);
  const newGateway = () =>
    new Gateway({ store, services, vault: new Vault(Buffer.alloc(32)), log, nowMs: () => model.nowMs });
  const model = {
    store,
    provider,
    nowMs: startMs,
    gateway: newGateway(),
    key: undefined,
    request: (terms = {}) => ({ key: model.key, terms, signal: new AbortController().signal }),
    async restart() {
      model.gateway = newGateway();
      await model.gateway.reconcile();
    },
    /** Sandboxes use `busyVcpus` for as long as their leases last. */
    pass(ms, busyVcpus = 0) {
      for (const box of provider.boxes.values()) {
        box.cpuUs += Math.floor(Math.max(Math.min(box.leaseUntilMs - model.nowMs, ms), 0) * 1000 * busyVcpus);
      }
      model.nowMs += ms;
    },
    async [Symbol.asyncDispose]() {
      await store.close();
      rmSync(folder, { recursive: true });
      expect(errors).toEqual([]);
    },
  };
  model.key = await model.gateway.authenticate(secret);
  return model;
}

const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);

/** Everything that must hold of the books at every moment, worked out afresh from the ledger's rows. */
export async function expectSoundBooks({ store, provider, nowMs, key }) {
  const all = (table) => store.db.selectFrom(table).selectAll().execute();
  const [transfers, balances, tabs, sandboxes] = await Promise.all(
    ["transfers", "balances", "tabs", "sandboxes"].map(all),
  );
  const endings = new Map(transfers.filter((row) => row.hold_id).map((row) => [row.hold_id, row]));
  const holds = transfers.filter((row) => row.kind === "hold");
  const open = holds.filter((hold) => !endings.has(hold.id));
  const captures = [...endings.values()];
  for (const hold of holds) expect(endings.get(hold.id)?.amount_micros ?? 0).toBeLessThanOrEqual(hold.amount_micros);
  expect((await all("open_holds")).map(({ id }) => id).sort()).toEqual(open.map(({ id }) => id).sort());

  for (const { account, month, ...totals } of balances) {
    const of = (rows, side) =>
      sum(
        rows.filter((row) => row[side] === account && row.month === month),
        "amount_micros",
      );
    expect(totals).toEqual({
      debits_held_micros: of(open, "debit_account"),
      debits_posted_micros: of(captures, "debit_account"),
      credits_held_micros: of(open, "credit_account"),
      credits_posted_micros: of(captures, "credit_account"),
    });
    expect(totals.debits_held_micros + totals.debits_posted_micros).toBeLessThanOrEqual(
      key.monthly_limit_micros ?? Infinity,
    );
  }

  for (const tab of tabs) {
    const sandbox = sandboxes.find(({ id }) => id === tab.sandbox_id);
    const of = (rows) =>
      sum(
        rows.filter((row) => row.sandbox_id === sandbox.id),
        "amount_micros",
      );
    expect(tab.charged_micros).toBe(of(captures));
    expect(of(captures) + of(open)).toBeLessThanOrEqual(tab.max_cost_micros ?? Infinity);
    expect(provider.boxes.has(sandbox.id)).toBe(sandbox.state !== "ended");
    if (sandbox.state !== "running") expect(of(open)).toBe(0);
    const leaseUntilMs = provider.boxes.get(sandbox.id)?.leaseUntilMs ?? 0;
    expect(leaseUntilMs).toBeLessThanOrEqual(sandbox.expires_at_ms);
    if (sandbox.billing === "session") {
      const microsPerMs =
        (sandbox.vcpus * PRICES.vcpuHourMicros + (sandbox.memory_mib / 1024) * PRICES.gibHourMicros) / 3_600_000;
      expect((leaseUntilMs - nowMs) * microsPerMs).toBeLessThanOrEqual(of(open) + 1e-6);
    }
  }
  if (sandboxes.every(({ state }) => state === "ended")) {
    expect(sum(await all("calls"), "charged_micros")).toBe(sum(captures, "amount_micros"));
  }
}
