/** What customers do with a sandbox, from its creation to its end. */
import { expect } from "vitest";
import { until } from "../support/server.ts";
import type { Client } from "./client.ts";
import type { Dice } from "./dice.ts";
import { BAD_CLIENTS, BAD_GUESTS } from "./mischief.ts";
import { Subject } from "./subject.ts";

const copyOptions = (dice: Dice) => ({ files_only: dice.oneIn(2) });

async function verifyCopy(box: Subject, id: string, promises: ReturnType<Subject["promises"]>) {
  const copy = Object.assign(new Subject(box.client, box.dice, id), promises);
  await copy.writeFile();
  await copy.close();
}

/** What may happen to a session that has files and a mark in its memory. */
export const EPISODES = {
  async work(box: Subject) {
    await box.writeFile();
    expect(await box.sh(["echo", box.id])).toBe(`${box.id}\n`);
  },

  async background(box: Subject) {
    const sinceMs = Date.now();
    const terminal = box.dice.oneIn(3) ? { cols: 80, rows: 24 } : undefined;
    const { process_id } = await box.act("processes", { command: "echo one; sleep 0.1; echo two", terminal });
    const { bytes = "" } = await box.call("GET", `/processes/${process_id}/output`, undefined, ["process_not_found"]);
    const events = String(bytes)
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    if (box.wasKilled || box.client.isExcused(events.at(-1)?.error, sinceMs)) return;
    const output = events.map(({ data = "" }) => Buffer.from(data, "base64")).join("");
    expect([output.replaceAll("\r", ""), events.at(-1)]).toMatchObject(["one\ntwo\n", { exit_code: 0 }]);
  },

  async pause(box: Subject) {
    expect((await box.act("pause")).state).toBe("paused");
    await box.act("resume");
  },

  async pauseToDisk(box: Subject) {
    await box.act("pause", { to_disk: true });
    await box.act("resume");
  },

  async stop(box: Subject) {
    expect((await box.act("stop")).state).toBe("stopped");
    box.mark = undefined;
    await box.act("resume");
  },

  async sleep(box: Subject) {
    await box.call("PATCH", "", { auto_sleep_ms: 1000 });
    await untilState(box, "paused");
    await box.verify();
    await box.call("PATCH", "", { auto_sleep_ms: 0 });
  },

  async snapshot(box: Subject) {
    const options = copyOptions(box.dice);
    const { snapshot_id: snapshot } = await box.act("snapshot", options);
    const promises = box.promises(options);
    await box.writeFile();
    if (box.dice.oneIn(2)) {
      await box.act("rollback", { snapshot });
      Object.assign(box, promises);
    } else {
      await verifyCopy(box, (await Subject.create(box.client, box.dice, { snapshot })).id, promises);
    }
    await box.client.call("DELETE", `/snapshots/${snapshot}`, undefined, { accept: ["snapshot_not_found"] });
  },

  async fork(box: Subject) {
    const options = { ...copyOptions(box.dice), count: box.dice.between(1, 2) };
    const { sandboxes } = await box.act("fork", options);
    expect(sandboxes).toHaveLength(options.count);
    for (const { sandbox_id } of sandboxes) await verifyCopy(box, sandbox_id, box.promises(options));
  },

  badClient: (box: Subject) => box.dice.pick(Object.values(BAD_CLIENTS))(box),
  badGuest: (box: Subject) => box.dice.pick(Object.values(BAD_GUESTS))(box),
};

/** Saves and boots are dear, so they are the fewest. */
const EPISODE_WEIGHTS = {
  ...{ work: 30, background: 15, pause: 15, badClient: 14, badGuest: 10 },
  ...{ pauseToDisk: 5, stop: 4, snapshot: 3, fork: 3, sleep: 1 },
};

async function untilState(box: Subject, state: string) {
  await until(async () => (await box.call("GET", "")).state === state, `${box.id} to be ${state}`, 180_000);
}

export async function openSession(client: Client, dice: Dice, params = {}) {
  const box = await Subject.create(client, dice, { auto_sleep_ms: 0, ...params });
  await box.writeFile();
  await box.markMemory();
  return box;
}

export const LIFECYCLES = {
  async oneOff(client: Client, dice: Dice) {
    const box = await Subject.create(client, dice, { billing: "one_off" });
    if (dice.oneIn(2)) await box.writeFile();
    else expect(await box.sh(["echo", box.id])).toBe(`${box.id}\n`);
    await box.close();
  },

  async session(client: Client, dice: Dice) {
    const box = await openSession(client, dice);
    await EPISODES[dice.weighted(EPISODE_WEIGHTS)](box);
    await box.close();
  },

  /** Nobody closes it. The books check that it has ended. */
  async expiry(client: Client, dice: Dice) {
    const billing = dice.pick(["one_off", "session"]);
    await Subject.create(client, dice, { billing, lifetime_ms: dice.between(1000, 3000) });
  },

  async volume(client: Client, dice: Dice) {
    const name = dice.name.replaceAll(" ", "-");
    await client.call("POST", "/volumes", { name, size_mib: 16 });
    const params = { volumes: [{ name, path: "/mnt/data" }] };
    const writer = await Subject.create(client, dice, params);
    await writer.writeFile("/mnt/data");
    await writer.close();
    await Object.assign(await Subject.create(client, dice, params), writer.promises()).close();
    await client.call("DELETE", `/volumes/${name}`, undefined, { accept: ["volume_not_found"] });
  },
};

export const LIFECYCLE_WEIGHTS = { oneOff: 50, session: 42, expiry: 6, volume: 2 };

/** For a sandbox that lives through the whole run, and so must not gather processes. */
export async function visit(box: Subject) {
  await box.markMemory();
  await box.writeFile();
  await EPISODES[box.dice.pick(["work", "background", "pause", "pauseToDisk", "stop"] as const)](box);
  await box.verify();
}
