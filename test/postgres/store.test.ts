import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "kysely";
import { expect, test } from "vitest";
import { claimReceipt, ensureKey, listKeys, newSecret, OWNER_POLICY } from "../../src/billing/index.ts";
import { MIGRATIONS } from "../../src/store/migrations.ts";
import { migrateStore } from "../../src/store/postgres.ts";
import { expectSoundBooks, modelledGateway } from "../support/gateway.ts";
import { queryOnce } from "../support/postgres.ts";
import { usePostgres } from "../support/stores.ts";
import { cableTo } from "./cable.ts";

const { server, migrated, connect } = await usePostgres();
const UNAVAILABLE = { code: "database_unavailable" };

const put = (db, service, sealed = "") => db.insertInto("logins").values({ service, sealed }).execute();
const names = async ({ db }) =>
  (await db.selectFrom("logins").selectAll().orderBy("service").execute()).map(({ service }) => service);
const create = (model, gateway = model.gateway, terms = {}) =>
  gateway.create(model.request({ max_cost_cents: 10, ...terms }), "one_off", {});

test("a schema that is behind is refused, and two migrations at once apply each step once", async () => {
  const url = await server().newDatabase();
  await expect(connect(url)).rejects.toThrow("corral cluster migrate");
  const applied = await Promise.all([migrateStore(url), migrateStore(url)]);
  expect(applied.flat()).toEqual(Object.keys(MIGRATIONS));
  await queryOnce(url, "delete from kysely_migration where name = '0010-cluster'");
  await expect(connect(url)).rejects.toThrow("0010-cluster");
});

test("a server goes on through a newer release's migration, and another starts after it", async () => {
  const url = await migrated();
  const store = await connect(url);
  const upgrade = (name) =>
    queryOnce(url, `alter table logins add column ${name} text; insert into kysely_migration values ('${name}', '')`);
  await put(store.db, "a");
  expect(await names(store)).toEqual(["a"]);
  await upgrade("first");
  expect(await store.transact((db) => names({ db }))).toEqual(["a"]);
  await upgrade("second");
  expect(await store.read((db) => names({ db }))).toEqual(["a"]);
  await upgrade("third");
  expect(await names(store)).toEqual(["a"]);
  expect(await names(await connect(url))).toEqual(["a"]);
  expect(await migrateStore(url)).toEqual([]);
});

test("no error shows the password", async () => {
  const { host } = new URL(server().url);
  const urls = [`corral:hunter2@${host}/postgres`, `corral@${host}/none?password=hunter2`, "a:hunter2@[/x"];
  for (const url of [...urls, `localhost:1/hunter2@${host}/x`, `localhost:1?hunter2@${host}/x`]) {
    for (const open of [connect, migrateStore]) {
      const error = await open(`postgres://${url}`).catch((thrown) => thrown);
      expect(error.message).toContain("database.url");
      expect(JSON.stringify([error, error.stack, error.cause])).not.toContain("hunter2");
    }
  }
});

test("text is ordered by its bytes, and any text or number can be stored and asked for", async () => {
  const store = await connect(await migrated());
  for (const name of ["b", "_", "B", "a\0b", "c\ud800"]) await put(store.db, name);
  expect(await names(store)).toEqual(["B", "_", "a\ufffdb", "b", "c\ufffd"]);
  const row = { id: "a", body: "", attempts: 2 ** 40, due_at_ms: 1.4 };
  await store.db.insertInto("alerts").values(row).execute();
  const found = store.db.selectFrom("alerts").select(["attempts", sql`sum(due_at_ms)`.as("due")]);
  expect(await found.where("due_at_ms", "<", 1e30).groupBy("attempts").execute()).toEqual([
    { attempts: 2 ** 40, due: 1 },
  ]);
});

test("a refusal is recorded whatever it names", async () => {
  await using model = await modelledGateway();
  const long = Array.from({ length: 300 }, () => crypto.randomUUID()).join();
  const request = model.request({ intent: "a\0b" });
  await expect(model.gateway.run(request, { service: long, action: long })).rejects.toMatchObject({
    code: "unknown_service",
  });
  await expect(model.gateway.close(request, `\0${long}`)).rejects.toMatchObject({ code: "sandbox_not_found" });
  const { entries } = await model.gateway.books.history(model.key, { limit: 5, outcome: "refused" });
  expect(entries).toHaveLength(2);
  expect(entries[0]).not.toHaveProperty("server_id");
});

test("a lone write waits for another server's transaction, and a snapshot does not", async () => {
  const url = await migrated();
  const [one, two] = [await connect(url), await connect(url)];
  let writing;
  await one.transact(async (tx) => {
    await put(tx, "first");
    writing = put(two.db, "second");
    await expect.poll(() => queryOnce(url, "select from pg_locks where not granted")).toHaveLength(1);
    expect(await two.read((db) => names({ db }))).toEqual([]);
  });
  await writing;
  expect(await names(one)).toEqual(["first", "second"]);
});

test("a transaction that swallows a failed statement fails, and the next is unharmed", async () => {
  const store = await connect(await migrated());
  const careless = store.transact(async (tx) => {
    await put(tx, "a");
    await put(tx, "a").catch(() => {});
  });
  await expect(careless).rejects.toThrow("aborted");
  await put(store.db, "b");
  expect(await names(store)).toEqual(["b"]);
});

test("two servers may make the first keys at once, and only one may claim an idempotency key", async () => {
  const url = await migrated();
  const stores = [await connect(url), await connect(url)];
  const owner = { name: "owner", secret: newSecret(), isOwner: true, policy: OWNER_POLICY };
  await Promise.all(stores.map(({ db }) => ensureKey(db, owner)));
  const [{ id: key_id }] = await listKeys(stores[0].db);
  const claim = { key_id, idempotency_key: "k", fingerprint: "" };
  const claiming = stores.map((store, index) => store.transact((tx) => claimReceipt(tx, claim, `${index}`, 0)));
  const codes = (await Promise.allSettled(claiming)).map(({ reason }) => reason?.code);
  expect(codes.sort()).toEqual(["idempotency_in_progress", undefined]);
});

test("two servers that race for one budget spend exactly what it allows, and leave no hole in the events", async () => {
  const url = await migrated();
  await using model = await modelledGateway({ store: await connect(url), policy: { monthly_limit_cents: 42 } });
  const gateways = [model.gateway, model.join(await connect(url))];
  const ends = await Promise.allSettled(Array.from({ length: 40 }, (_, index) => create(model, gateways[index % 2])));
  expect(ends.flatMap(({ reason }) => reason?.code ?? [])).toEqual(Array(30).fill("monthly_limit"));
  expect(await model.gateway.account(model.key)).toMatchObject({ spent_cents: 30, held_cents: 10 });
  const events = await model.store.db.selectFrom("events").select("id").orderBy("id").execute();
  expect(events.map(({ id }) => id)).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
  await expectSoundBooks(model);
});

test("a server that hangs in a transaction loses the lock, and none of its writes is kept", async () => {
  const url = await migrated();
  const [one, two] = [await connect(url), await connect(url)];
  const hanging = one.transact(async (tx) => {
    await put(tx, "hung");
    await put(two.db, "other");
  });
  await expect(hanging).rejects.toMatchObject(UNAVAILABLE);
  await put(one.db, "again");
  expect(await names(one)).toEqual(["again", "other"]);
});

test("a commit that is never answered ends as the database has it", async () => {
  const cable = await cableTo(await migrated());
  const store = await connect(cable.url);
  cable.nextCommit = { loses: "answer", after: "whole" };
  await put(store.db, "arrived");
  cable.nextCommit = { loses: "request", after: "whole" };
  await expect(put(store.db, "lost")).rejects.toMatchObject(UNAVAILABLE);
  expect(await names(store)).toEqual(["arrived"]);
});

test.each([
  ["answer", { outcome: "ok", charged_cents: 3 }, 1],
  ["request", { outcome: "failed", charged_cents: 0 }, 0],
])("a create whose commit loses its %s is not undone before the database says", async (loses, entry, boxes) => {
  const cable = await cableTo(await migrated());
  await using model = await modelledGateway({ store: await connect(cable.url, { doubtLimitMs: 50 }) });
  const make = model.provider.create.bind(model.provider);
  model.provider.create = (order) => {
    cable.nextCommit = { loses, after: "refusing" };
    return make(order);
  };
  await expect(create(model, model.gateway, { idempotencyKey: "k" })).rejects.toThrow("may or may not");
  expect(model.provider.boxes.size).toBe(1);
  cable.state = "whole";
  const last = async () => (await model.gateway.books.history(model.key, { limit: 1 })).entries[0];
  await expect.poll(last).toMatchObject(entry);
  expect(model.provider.boxes.size).toBe(boxes);
  await expectSoundBooks(model);
});

test("through restarts and crashes under load, exactly the calls that were acknowledged are charged", async () => {
  const url = await migrated();
  const log = { debug() {}, info() {}, warn() {}, error() {} };
  const policy = { max_requests_per_minute: null };
  await using model = await modelledGateway({ store: await connect(url), policy, log });
  const stores = [model.store, await connect(url)];
  const gateways = [model.gateway, model.join(stores[1])];
  const { sandbox_id } = (await create(model)).data;
  const [acknowledged, codes] = [[], new Set()];
  let isDone = false;
  async function keepCalling(gateway) {
    while (!isDone) {
      await gateway.exec(model.request({ max_cost_cents: 10 }), sandbox_id, { command: "true" }).then(
        (receipt) => acknowledged.push(receipt.transaction_id),
        (error) => codes.add(error.code) && sleep(20),
      );
    }
  }
  const callers = [...gateways, ...gateways].map(keepCalling);
  for (const mode of ["immediate", "fast", "immediate", undefined]) {
    const wanted = acknowledged.length + 15;
    await expect.poll(() => acknowledged.length, { timeout: 100_000 }).toBeGreaterThan(wanted);
    if (mode) await server().restart(mode);
  }
  isDone = true;
  await Promise.all(callers);
  expect([...codes]).toEqual(["database_unavailable"]);
  await expect.poll(() => stores.every(({ peers }) => peers.isSettled)).toBe(true);
  for (const gateway of gateways) await gateway.reconcile();
  const { entries } = await model.gateway.books.history(model.key, { limit: 1e5, action: "sandbox-exec" });
  const charged = entries.filter(({ charged_cents }) => charged_cents > 0).map(({ transaction_id }) => transaction_id);
  expect(charged.sort()).toEqual(acknowledged.sort());
  expect(await model.gateway.account(model.key)).toMatchObject({ spent_cents: 3 + charged.length, held_cents: 1 });
  await expectSoundBooks(model);
});
