import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import { ensureKey, listKeys, newSecret, OWNER_POLICY } from "../../src/billing/keys.ts";
import { CorralError } from "../../src/contract/errors.ts";
import { Gateway } from "../../src/gateway/gateway.ts";
import { CATALOGUE } from "../../src/pricing/catalogue.ts";
import { Vault } from "../../src/secrets/vault.ts";
import { openTestStore } from "./stores.ts";

export const PRICES = {
  createMicros: 30_000,
  execMicros: 10_000,
  terminateMicros: 10_000,
  vcpuHourMicros: 25_000,
  gibHourMicros: 7500,
  storageGibMonthMicros: 90_000,
  cpuBilling: "used",
  floorVcpus: 0.05,
  idleVcpus: 0.04,
  multipliers: { gvisor: 1, container: 0.5, vm: 2 },
  sliceMs: 30_000,
};

/** A provider made of a map, for models that take thousands of steps and move the clock. Real ones are in test/sandbox. */
class ModelProvider {
  capabilities = {
    templates: ["base"],
    isolations: ["gvisor", "container", "vm"],
    maxShape: { vcpus: 64, memoryMib: 1e6, diskMib: 1e6 },
    maxLifetimeMs: 1e11,
    maxRetentionMs: 1e11,
  };
  boxes = new Map();
  /** What the next create or command does: work, fail, or never return, as when the server dies in it. */
  next: "work" | "fail" | "hang" = "work";
  onHang = () => {};
  commandsRun = 0;

  constructor(readonly nowMs: () => number) {}

  async #attempt() {
    const outcome = this.next;
    this.next = "work";
    if (outcome === "fail") throw new CorralError("sandbox_unavailable", "as planned");
    if (outcome === "hang") await new Promise(() => this.onHang());
  }

  async create({ id, leaseMs }) {
    this.boxes.set(id, { leaseUntilMs: this.nowMs() + leaseMs, cpuUs: 0, awakeMs: 0, diskBytes: 50 * 2 ** 30 });
    await this.#attempt();
  }

  lease = async (id, leaseUntilMs) => void Object.assign(this.boxes.get(id) ?? {}, { leaseUntilMs });
  pause = (id) => this.lease(id, 0);
  stop = async () => {};
  load = async () => {};
  volumes = { make: async () => {}, keep() {}, isKept: () => false, remove: async () => {}, ids: () => [] };
  snapshots = new Set();
  snapshot = async (_id, { id }) => {
    this.snapshots.add(id);
    await this.#attempt();
    return { hasMemory: true, sizeBytes: 50 * 2 ** 30 };
  };
  removeSnapshot = async (id) => void this.snapshots.delete(id);
  snapshotIds = async () => [...this.snapshots];
  destroy = async (id) => void this.boxes.delete(id);
  ids = async () => [...this.boxes.keys()];
  condition = async (id) =>
    this.boxes.has(id) ? { crashes: 0, lastCrash: null, starved: false, lastRefusalMs: 0 } : undefined;
  meter = async (id) => ({ cpuUs: 0, awakeMs: 0, diskBytes: 0, ...this.boxes.get(id) });
  setEgress = async (id, egress) => void Object.assign(this.boxes.get(id) ?? {}, { egress });
  collectConnections = async () => [];
  computer = () => ({
    commands: {
      run: async () => {
        await this.#attempt();
        this.commandsRun++;
        return { status: { exit_code: 0 }, stdout: Buffer.alloc(0), stderr: Buffer.alloc(0), truncated: false };
      },
    },
  });
}

/** The real gateway, ledger and database, under a clock that the test moves. `hosted` is an outside service. */
export async function modelledGateway({ policy = {}, prices = {}, startMs = Date.UTC(2027, 0, 15), ...options } = {}) {
  const folder = mkdtempSync(join(existsSync("/dev/shm") ? "/dev/shm" : tmpdir(), "corral-model-"));
  const store = options.store ?? (await openTestStore(folder));
  const ownerSecret = newSecret();
  await ensureKey(store.db, { name: "owner", secret: ownerSecret, isOwner: true, policy: OWNER_POLICY });
  const errors = [];
  const log = { debug() {}, info() {}, warn() {}, error: ({ err }) => errors.push(err) };
  const provider = new ModelProvider(() => model.nowMs);
  const local = { provider, category: "compute", isOutside: false, prices: { ...PRICES, ...prices } };
  const services = new Map(Object.entries({ local, hosted: { ...local, isOutside: true } }));
  const parts = {
    store,
    services,
    catalogue: CATALOGUE,
    log,
    vault: new Vault(Buffer.alloc(32)),
    outsideLimitMicros: 1e9,
    sleep: { autoSleepMs: 60_000, retentionMs: 200_000 },
    shipped: new Map(),
    onRotation() {},
  };
  const newGateway = (own = {}) => new Gateway({ ...parts, ...options, ...own, nowMs: () => model.nowMs });
  const model = {
    store,
    provider,
    nowMs: startMs,
    latestMs: startMs,
    gateway: newGateway(),
    /** Another server of the same installation, on its own connection to the database. */
    join: (store, own = {}) => newGateway({ store, ...own }),
    request: (terms = {}, key = model.key) => ({ key, terms, signal: new AbortController().signal }),
    async addKey(name, rules) {
      const { data } = await model.gateway.books.createKey(model.owner, { name, monthly_limit_cents: null, ...rules });
      return model.gateway.authenticate(data.key);
    },
    async changeKey(changes) {
      await model.gateway.books.updateKey(model.request({}, model.owner), "agent", changes);
      [model.key] = await listKeys(store.db);
    },
    async restart() {
      model.gateway = newGateway();
      await model.gateway.reconcile();
    },
    /** Sandboxes use `busyVcpus` for as long as their leases last, and their runtime burns a little more. */
    pass(ms, busyVcpus = 0) {
      for (const box of provider.boxes.values()) {
        const awakeMs = Math.max(Math.min(box.leaseUntilMs - model.nowMs, ms), 0);
        box.awakeMs += awakeMs;
        box.cpuUs += awakeMs * 1000 * busyVcpus + awakeMs * 40;
      }
      model.nowMs += ms;
      model.latestMs = Math.max(model.latestMs, model.nowMs);
    },
    async [Symbol.asyncDispose]() {
      await store.close();
      rmSync(folder, { recursive: true });
      expect(errors).toEqual([]);
    },
  };
  model.owner = await model.gateway.authenticate(ownerSecret);
  model.key = await model.addKey("agent", policy);
  return model;
}

const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);

/** Everything that must hold of the books at every moment, worked out afresh from the ledger's rows. */
export async function expectSoundBooks({ store, provider, latestMs, gateway, owner, key }) {
  const all = (table) => store.db.selectFrom(table).selectAll().execute();
  const [transfers, tabs, sandboxes, snapshots] = await Promise.all(
    ["transfers", "tabs", "sandboxes", "snapshots"].map(all),
  );
  const endings = new Map(transfers.filter((row) => row.hold_id).map((row) => [row.hold_id, row]));
  const holds = transfers.filter((row) => row.kind === "hold");
  const open = holds.filter((hold) => !endings.has(hold.id));
  const captures = [...endings.values()];
  for (const hold of holds) expect(endings.get(hold.id)?.amount_micros ?? 0).toBeLessThanOrEqual(hold.amount_micros);
  expect((await all("open_holds")).map(({ id }) => id).sort()).toEqual(open.map(({ id }) => id).sort());

  expect((await gateway.books.verify(owner)).faults).toEqual([]);

  const committed = [...open, ...captures];
  const { daily_limit_cents, monthly_limit_cents } = key.policy;
  for (const { day } of committed) {
    const centsIn = (period) =>
      sum(
        committed.filter((row) => row.day.startsWith(period)),
        "amount_micros",
      ) / 10_000;
    expect(centsIn(day)).toBeLessThanOrEqual(daily_limit_cents ?? Infinity);
    expect(centsIn(day.slice(0, 7))).toBeLessThanOrEqual(monthly_limit_cents ?? Infinity);
  }
  const topUps = transfers.filter((row) => row.kind === "top_up");
  if (key.is_prepaid) expect(sum(committed, "amount_micros")).toBeLessThanOrEqual(sum(topUps, "amount_micros"));

  for (const tab of tabs) {
    const sandbox = sandboxes.find(({ id }) => id === tab.sandbox_id);
    const of = (rows) =>
      sum(
        rows.filter((row) => row.sandbox_id === tab.sandbox_id),
        "amount_micros",
      );
    expect(tab.charged_micros).toBe(of(captures));
    expect(of(captures) + of(open)).toBeLessThanOrEqual(tab.max_cost_micros ?? Infinity);
    if (tab.sandbox_id.startsWith("snap_")) continue;
    expect(provider.boxes.has(sandbox.id)).toBe(sandbox.state !== "ended");
    if (sandbox.state === "ended" || (["paused", "stopped"].includes(sandbox.state) && tab.tariff))
      expect(of(open)).toBe(0);
    const leaseUntilMs = provider.boxes.get(sandbox.id)?.leaseUntilMs ?? 0;
    expect(leaseUntilMs).toBeLessThanOrEqual(sandbox.state === "running" ? sandbox.expires_at_ms : 0);
    if (sandbox.billing === "session") {
      const microsPerMs =
        (sandbox.vcpus * PRICES.vcpuHourMicros + (sandbox.memory_mib / 1024) * PRICES.gibHourMicros) / 3_600_000;
      expect((leaseUntilMs - latestMs) * microsPerMs).toBeLessThanOrEqual(of(open) + 1e-6);
    }
  }
  for (const { id } of snapshots) expect(provider.snapshots).toContain(id);
  if (snapshots.length === 0 && sandboxes.every(({ state }) => state === "ended")) {
    expect(sum(await all("calls"), "charged_micros")).toBe(sum(captures, "amount_micros"));
  }
}
