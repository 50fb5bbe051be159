import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CorralError, messageOf } from "../contract/errors.ts";
import { type CgroupPaths, CONTROLLER_OF, childOf, foldersOf, LIMITS, type Limit } from "./cgroup-layout.ts";

const CPU_PERIOD_US = 100_000;
const REMOVE_TIMEOUT_MS = 30_000;
/** All sandboxes together leave this share of the machine's process ids to the rest of it. */
const HOST_PID_SHARE = 0.25;

export interface CgroupLimits {
  vcpus: number;
  memoryBytes: number;
  pids: number;
}

const read = (folder: string, file: string) => readFileSync(join(folder, file), "utf8").trim();
const write = (folder: string, file: string, value: string | number) =>
  writeFileSync(join(folder, file), `${value}\n`, { flag: "r+" });

function writeIfPresent(folder: string, file: string, value: string | number): void {
  if (existsSync(join(folder, file))) write(folder, file, value);
}

function counter(text: string, name: string): number {
  return Number(new RegExp(`^${name} (\\d+)$`, "m").exec(text)?.[1] ?? 0);
}

function expandCpuList(list: string): number[] {
  return list.split(",").flatMap((range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}

let nextCpuIndex = 0;

/** One sandbox's control group, under the installation's, on cgroup v1 or v2. */
export class Cgroup {
  readonly #isV2: boolean;

  constructor(readonly paths: CgroupPaths) {
    this.#isV2 = paths.version === 2;
  }

  get exists(): boolean {
    return existsSync(this.paths.freezer);
  }

  /** The file that freezes the group, with the values that freeze and thaw it. */
  get freezer(): [path: string, frozen: string, thawed: string] {
    const { freezer } = this.paths;
    return this.#isV2
      ? [join(freezer, "cgroup.freeze"), "1", "0"]
      : [join(freezer, "freezer.state"), "FROZEN", "THAWED"];
  }

  /** A process joins by writing 0 to each. V1's `tasks` avoids a machine-wide lock that `cgroup.procs` takes. */
  get joinFiles(): string[] {
    return foldersOf(this.paths).map((folder) => join(folder, this.#isV2 ? "cgroup.procs" : "tasks"));
  }

  /**
   * Under v2 the keeper leaves the server's group, all of which systemd kills when a service or a session ends.
   * It cannot join the sandbox's, which it has to freeze.
   */
  get keeperFolder(): string | undefined {
    const group = this.paths.memory;
    return this.#isV2 ? join(`${dirname(group)}-keepers`, basename(group)) : undefined;
  }

  create(limits: CgroupLimits): void {
    try {
      for (const folder of this.#folders()) mkdirSync(folder, { recursive: true });
      if (this.#isV2) this.#limitV2(limits);
      else this.#limitV1(limits);
      if (!this.#enforces("processes")) return;
      const hostPids = Math.min(...["pid_max", "threads-max"].map((name) => Number(read("/proc/sys/kernel", name))));
      write(dirname(this.paths.pids), "pids.max", Math.floor(hostPids * (1 - HOST_PID_SHARE)));
      write(this.paths.pids, "pids.max", limits.pids);
    } catch (cause) {
      const message = `Limits cannot be enforced (${messageOf(cause)}). Run \`corral doctor\` for the fix.`;
      throw new CorralError("not_set_up", message, { cause });
    }
  }

  /**
   * gVisor counts its CPUs once, at boot, from those it may run on. So it boots on as many as it has paid for,
   * and is then let onto all of them (no argument), where the quota holds it.
   */
  confineToCpus(count?: number): void {
    const { cpuset } = this.paths;
    if (!cpuset) return;
    const all = expandCpuList(read(dirname(cpuset), this.#isV2 ? "cpuset.cpus.effective" : "cpuset.cpus"));
    const chosen = Array.from(
      { length: Math.min(count ?? all.length, all.length) },
      () => all[nextCpuIndex++ % all.length],
    );
    write(cpuset, "cpuset.cpus", chosen.join(","));
  }

  setFrozen(isFrozen: boolean): void {
    const [path, frozen, thawed] = this.freezer;
    writeFileSync(path, isFrozen ? frozen : thawed, { flag: "r+" });
  }

  /** Its weight against its neighbours, from 0 to 1. The scale is raised so that small shares can be told apart. */
  setCpuShare(share: number): void {
    const [file, whole] = this.#isV2 ? ["cpu.weight", 1000] : ["cpu.shares", 10_240];
    writeIfPresent(this.paths.cpu, file, Math.max(Math.round(whole * share), 2));
  }

  cpuUs(): number {
    if (this.#isV2) return counter(read(this.paths.cpu, "cpu.stat"), "usage_usec");
    return Math.floor(Number(read(this.paths.cpuacct, "cpuacct.usage")) / 1000);
  }

  /** What the kernel could not reclaim: the page cache is left out. A guest's memory is shared memory here. */
  heldMemoryBytes(): number {
    return this.memory().memoryBytes;
  }

  /** What is held, and the page cache beside it. */
  memory(): { memoryBytes: number; cacheBytes: number } {
    const statistics = this.#readOf("memory", "memory.stat");
    const sharedBytes = counter(statistics, "shmem");
    return {
      memoryBytes: counter(statistics, this.#isV2 ? "anon" : "rss") + sharedBytes,
      cacheBytes: Math.max(counter(statistics, this.#isV2 ? "file" : "cache") - sharedBytes, 0),
    };
  }

  /** File data that is still only in the host's memory. */
  unwrittenBytes(): number {
    const statistics = this.#readOf("memory", "memory.stat");
    const prefix = this.#isV2 ? "file_" : "";
    return counter(statistics, `${prefix}dirty`) + counter(statistics, `${prefix}writeback`);
  }

  /** How often the host's kernel has killed in this group for memory. */
  hostMemoryKills(): number {
    return counter(this.#readOf("memory", this.#isV2 ? "memory.events" : "memory.oom_control"), "oom_kill");
  }

  /** How often the host's kernel has refused this group a process. */
  refusedForks(): number {
    return counter(this.#readOf("processes", "pids.events"), "max");
  }

  /** Kills whatever is left in it. The installation's group goes with its last sandbox. */
  async remove(): Promise<void> {
    const deadlineMs = Date.now() + REMOVE_TIMEOUT_MS;
    // The keeper's goes first, because leftovers are found by the sandbox's.
    for (const folder of this.#folders().reverse()) {
      while (!removeIfEmpty(folder)) {
        if (Date.now() > deadlineMs) throw new Error(`${folder} still has processes after ${REMOVE_TIMEOUT_MS} ms`);
        this.#killMembers(folder);
        await sleep(20);
      }
      removeIfEmpty(dirname(folder));
    }
  }

  #enforces(limit: Limit): boolean {
    return !this.paths.unenforced?.includes(limit);
  }

  /** Without its controller, nothing is counted. */
  #readOf(limit: Limit, file: string): string {
    return this.#enforces(limit) ? read(this.paths[CONTROLLER_OF[limit]], file) : "";
  }

  #folders(): string[] {
    return [...foldersOf(this.paths), ...(this.keeperFolder ? [this.keeperFolder] : [])];
  }

  #killMembers(folder: string): void {
    for (const pid of read(folder, "cgroup.procs").split("\n").map(Number)) {
      try {
        if (pid > 0) process.kill(pid, "SIGKILL");
      } catch {
        // It ended by itself.
      }
    }
    if (this.exists) this.setFrozen(false);
  }

  #limitV1({ vcpus, memoryBytes }: CgroupLimits): void {
    const { cpu, memory, cpuset } = this.paths;
    if (this.#enforces("cpu")) {
      write(cpu, "cpu.cfs_period_us", CPU_PERIOD_US);
      write(cpu, "cpu.cfs_quota_us", vcpus * CPU_PERIOD_US);
    }
    if (this.#enforces("memory")) {
      write(memory, "memory.limit_in_bytes", memoryBytes);
      write(memory, "memory.swappiness", 0);
      writeIfPresent(memory, "memory.memsw.limit_in_bytes", memoryBytes);
    }
    // A new v1 cpuset has no CPUs and no memory until it is given its parent's.
    for (const folder of cpuset ? [dirname(cpuset), cpuset] : []) {
      for (const file of ["cpuset.cpus", "cpuset.mems"]) {
        if (!read(folder, file)) write(folder, file, read(dirname(folder), file));
      }
    }
  }

  #limitV2({ vcpus, memoryBytes }: CgroupLimits): void {
    const group = this.paths.memory;
    const limiting = LIMITS.filter((limit) => this.#enforces(limit)).map((limit) => CONTROLLER_OF[limit]);
    const controllers = [...limiting, ...(this.paths.cpuset ? ["cpuset"] : [])].map((name) => `+${name}`).join(" ");
    for (const folder of [dirname(dirname(group)), dirname(group)])
      write(folder, "cgroup.subtree_control", controllers);
    if (this.#enforces("cpu")) write(group, "cpu.max", `${vcpus * CPU_PERIOD_US} ${CPU_PERIOD_US}`);
    if (!this.#enforces("memory")) return;
    write(group, "memory.max", memoryBytes);
    write(group, "memory.oom.group", 1);
    writeIfPresent(group, "memory.swap.max", 0);
  }
}

function removeIfEmpty(folder: string): boolean {
  try {
    rmdirSync(folder);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ENOENT";
  }
  return true;
}

/** A sandbox that may use every CPU needs no cpuset, which is slow to join. */
export function groupFor(parent: CgroupPaths, name: string, { vcpus }: { vcpus: number }): CgroupPaths {
  const paths = childOf(parent, name);
  return vcpus < availableParallelism() ? paths : { ...paths, cpuset: undefined };
}
