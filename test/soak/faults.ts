import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { readRecord } from "../../src/worker/box-record.ts";
import { keeperPids } from "../support/leftovers.ts";
import { type TestServer, until } from "../support/server.ts";
import type { Dice } from "./dice.ts";
import type { HostDisk } from "./host-disk.ts";

export type Fault = "server_killed" | "sandbox_killed" | "disk_low" | "disk_full";

/** The server takes a moment to notice that there is room again, and to record what failed meanwhile. */
const AFTERMATH_MS = 5000;
/** Little enough for the server to freeze everything. */
const LAST_MIB = 30;

/** Does the harm, and remembers when, since only that excuses an error. */
export class Faults {
  readonly counts: Record<Fault, number> = { server_killed: 0, sandbox_killed: 0, disk_low: 0, disk_full: 0 };
  /** By control group, which a sandbox keeps as it leaves the pool. A frozen one may die only when it is next thawed. */
  readonly #victims = new Set<string>();
  readonly #endedAtMs = new Map<Fault, number>();

  constructor(
    readonly server: TestServer,
    readonly disk: HostDisk,
  ) {}

  hasStruckSince(fault: Fault, sinceMs: number) {
    return (this.#endedAtMs.get(fault) ?? 0) + AFTERMATH_MS >= sinceMs;
  }

  wasKilled(sandboxId: string) {
    const record = readRecord(join(this.server.home, "sandboxes", sandboxId));
    // One that was waking as the disk ran out may be restarted by the server. Its files must be whole all the same.
    return this.#victims.has(record?.cgroup.pids) || /disk ran out/.test(record?.lastCrash);
  }

  async strike(fault: Fault, dice: Dice) {
    this.#endedAtMs.set(fault, Number.POSITIVE_INFINITY);
    if (fault === "server_killed") await this.#killServer(dice);
    else if (fault === "sandbox_killed") this.#killSandbox(dice);
    else await this.#fillDisk(fault === "disk_full" ? 0 : dice.between(30, 200), dice);
    this.counts[fault]++;
    this.#endedAtMs.set(fault, Date.now());
  }

  async #killServer(dice: Dice) {
    await this.server.crash();
    await sleep(dice.between(0, 500));
    await this.server.start();
  }

  #killSandbox(dice: Dice) {
    const dirs = ["sandboxes", "pool"]
      .map((folder) => join(this.server.home, folder))
      .flatMap((folder) => readdirSync(folder).map((name) => join(folder, name)));
    const dir = dice.pick(dirs.filter((each) => readRecord(each)?.booted));
    const group = dir && readRecord(dir)?.cgroup.pids;
    if (!group) return;
    this.#victims.add(group);
    try {
      const inside = () => readFileSync(join(group, "cgroup.procs"), "utf8").split("\n").filter(Boolean).map(Number);
      for (const pid of dice.oneIn(2) ? keeperPids(dir) : inside()) process.kill(pid, "SIGKILL");
    } catch (error) {
      // It ended by itself meanwhile, or with the first that was killed.
      if (!["ENOENT", "ENODEV", "ESRCH"].includes(error.code)) throw error;
    }
  }

  /** The guarantee is for a disk that fills slowly enough for the server to act, as it does under a program that writes. */
  async #fillDisk(leftMib: number, dice: Dice) {
    const logStart = this.server.log.length;
    const times = (words: string) => this.server.log.slice(logStart).split(words).length - 1;
    const isWrittenOut = () => times("about to run out") > 0 && times("about to run out") === times("disks out");
    try {
      await this.disk.fill(leftMib || LAST_MIB);
      if (leftMib === 0) {
        await until(isWrittenOut, "the server to write its disks out", 180_000);
        await this.disk.fill(0);
      }
      await sleep(dice.between(500, 3000));
    } finally {
      this.disk.makeRoom();
    }
    if (times("about to run out") > 0) await until(() => times("has room again"), "the server to notice the room");
  }
}
