import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { usePostgres } from "../support/stores.ts";
import { cableTo } from "./cable.ts";

const { server, migrated, connect } = await usePostgres();

async function pair() {
  const url = await migrated();
  const cable = await cableTo(url);
  const stores = [await connect(cable.url), await connect(url)];
  const [one, two] = stores.map(({ peers }) => peers);
  await expect.poll(() => one.isSettled && two.isSettled).toBe(true);
  return { one, two, cable, stores };
}

test("a lock keeps the others waiting, and their connection free", async () => {
  const { one, two } = await pair();
  const held = await one.lock("a");
  let isTaken = false;
  const waiting = two.lock("a").finally(() => (isTaken = true));
  expect(await two.tryLock("a")).toBeUndefined();
  expect(await two.tryLock("b")).toBeDefined();
  expect([await one.isHeldElsewhere("a"), await two.isHeldElsewhere("a"), isTaken]).toEqual([false, true, false]);
  held[Symbol.dispose]();
  await waiting;
  expect(await one.isHeldElsewhere("a")).toBe(true);
});

test("a server that takes a lock again and again does not starve another", async () => {
  const { one, two } = await pair();
  let [rounds, isServed] = [0, false];
  async function hog() {
    for (; !isServed; rounds++) {
      using _held = await one.lock("a");
      await sleep(5);
    }
  }
  const hogging = hog();
  await expect.poll(() => rounds).toBeGreaterThan(0);
  {
    using _held = await two.lock("a");
    isServed = true;
    expect(await two.isHeldElsewhere("a")).toBe(false);
  }
  await hogging;
});

test("marks are counted, each is given up once, and none stands in a lock's way", async () => {
  const { one, two } = await pair();
  const marks = [await one.mark("a"), await one.mark("a"), await two.mark("a")];
  (await two.lock("a"))[Symbol.dispose]();
  for (const index of [0, 0, 2]) marks[index][Symbol.dispose]();
  await expect.poll(() => one.isHeldElsewhere("a")).toBe(false);
  expect(await two.isHeldElsewhere("a")).toBe(true);
  marks[1][Symbol.dispose]();
  await expect.poll(() => two.isHeldElsewhere("a")).toBe(false);
});

test("the others hear a topic, and another database's servers know nothing of them", async () => {
  const { one, two } = await pair();
  const stranger = (await connect(await migrated())).peers;
  const heard = [];
  for (const [name, peers] of Object.entries({ one, two, stranger }))
    peers.hear("t", (text) => heard.push(name + text));
  await one.tell("other", "");
  await one.tell("t", " \0é");
  await one.lock("a");
  await expect.poll(() => heard).toEqual(["two \0é"]);
  expect([stranger.leads, await stranger.isHeldElsewhere("a"), await stranger.isAlive(one.id)]).toEqual([
    true,
    false,
    false,
  ]);
});

test("when a server ends, its locks are free and another leads", async () => {
  const { one, two, stores } = await pair();
  await one.lock("a");
  expect([one.leads, two.leads, await two.isAlive(one.id)]).toEqual([true, false, true]);
  await stores[0].close();
  expect([one.leads, await two.isAlive(one.id), await two.isHeldElsewhere("a")]).toEqual([false, false, false]);
  await expect.poll(() => two.leads).toBe(true);
});

test("a call that outlasts its server's store is told to try again", async () => {
  const store = await connect(await migrated());
  await store.close();
  const read = (db) => db.selectFrom("keys").selectAll().execute();
  for (const call of [() => read(store.db), () => store.transact(read)]) {
    await expect(call()).rejects.toMatchObject({ code: "database_unavailable" });
  }
});

test("a leader that is cut off stands down before another leads, and comes back to what is still free", async () => {
  const { one, two, cable, stores } = await pair();
  const read = () => stores[0].db.selectFrom("keys").selectAll().execute();
  await read();
  await Promise.all([one.lock("taken"), one.lock("kept")]);
  cable.state = "silent";
  const unanswered = read().catch(({ code }) => code);
  await expect.poll(() => two.leads, { interval: 10 }).toBe(true);
  expect([one.leads, await two.isAlive(one.id)]).toEqual([false, false]);
  const taken = await two.lock("taken");
  expect(await unanswered).toBe("database_unavailable");
  cable.state = "whole";
  await expect.poll(() => two.isHeldElsewhere("kept")).toBe(true);
  expect([one.leads, await two.isAlive(one.id), await two.isHeldElsewhere("taken")]).toEqual([false, true, false]);
  expect(await read()).toEqual([]);
  taken[Symbol.dispose]();
  await expect.poll(() => two.isHeldElsewhere("taken")).toBe(true);
});

test("while the database is down all is refused, and afterwards all is held and heard again", async () => {
  const { one, two } = await pair();
  const heard = [];
  two.hear("t", (text) => heard.push(text));
  const [, , dropped] = await Promise.all([one.lock("lock"), one.mark("mark"), one.lock("dropped")]);
  await server().halt("immediate");
  await expect.poll(() => [one.leads, one.isSettled, two.isSettled]).toEqual([false, false, false]);
  for (const method of ["lock", "tryLock", "mark", "isHeldElsewhere"]) {
    await expect(two[method]("lock")).rejects.toMatchObject({ code: "database_unavailable" });
  }
  dropped[Symbol.dispose]();
  await server().start();
  await expect.poll(() => one.isSettled && two.isSettled).toBe(true);
  expect(await Promise.all(["lock", "mark", "dropped"].map((name) => two.isHeldElsewhere(name)))).toEqual([
    true,
    true,
    false,
  ]);
  await expect.poll(() => [one.leads, two.leads].sort()).toEqual([false, true]);
  await one.tell("t", "back");
  await expect.poll(() => heard).toEqual(["back"]);
});
