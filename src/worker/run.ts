import { readFileSync } from "node:fs";
import { join } from "node:path";
import { CorralError, messageOf } from "../contract/errors.ts";
import { MIB } from "../contract/units.ts";
import { type Gate, serveGate } from "../gate/gate.ts";
import type { BoxRecord } from "./box-record.ts";
import { Cgroup } from "./cgroup.ts";
import { BOOT_LOG, Keeper, type Listeners } from "./keeper.ts";
import { Op } from "./link/frames.ts";
import { Link } from "./link/link.ts";
import { guardMemory } from "./memory-guard.ts";
import type { BootSource, Runtime } from "./runtimes/runtime.ts";
import type { BoxSettings } from "./settings.ts";
import { findBlockedMount } from "./volumes.ts";

const TEND_MS = 60_000;

function bootFailure(dir: string, { volumes }: BoxRecord, cause: unknown): CorralError {
  const log = readFileSync(join(dir, BOOT_LOG), "utf8");
  const detail = log.trim().slice(-600) || messageOf(cause);
  const message = `The sandbox could not boot: ${detail.replaceAll("\n", "; ")}. Run \`corral doctor\` on the server.`;
  return findBlockedMount(volumes, log) ?? new CorralError("sandbox_unavailable", message, { cause });
}

/** A sandbox from one boot until it dies: its keeper, its link, and its freezer. */
export class Run {
  readonly keeper: Keeper;
  readonly link: Link;
  /** Set once the sandbox is claimed. */
  gate: Gate | undefined;
  readonly #gateSockets: Disposable;
  readonly #cgroup: Cgroup;
  readonly #runtime: Runtime;
  readonly #memoryMib: number;
  readonly #hitsAtStart: { memory: number; pids: number };
  /** Undefined where the keeper may have changed it. */
  #isFrozen: boolean | undefined;
  #cpuShare: number | undefined;
  #tendAtMs = 0;
  #killedBecause: string | undefined;
  #stopGuard: (() => void) | undefined;

  private constructor([keeper, listeners]: [Keeper, Listeners], record: BoxRecord, runtime: Runtime) {
    this.keeper = keeper;
    this.#runtime = runtime;
    this.link = new Link(listeners.link, record.runtime.token);
    this.#gateSockets = serveGate(listeners, () => this.gate);
    this.#cgroup = new Cgroup(record.cgroup);
    this.#memoryMib = record.shape.memoryMib;
    this.#hitsAtStart = { memory: this.#cgroup.hostMemoryKills(), pids: this.#cgroup.refusedForks() };
    keeper.onFreeze(() => {
      this.#isFrozen = undefined;
    });
  }

  /** Resolves once the init has answered. The guest waits for `goAhead`. A failure leaves no process behind. */
  static async boot(
    settings: BoxSettings,
    dir: string,
    record: BoxRecord,
    from: BootSource,
    goAhead?: Promise<void>,
  ): Promise<Run> {
    const cgroup = new Cgroup(record.cgroup);
    const runtime = settings.runtimes.of(record.isolation);
    if (record.disk !== runtime.diskFormat) {
      throw new CorralError("unsupported", `This server cannot boot a disk of the format ${record.disk}.`);
    }
    cgroup.create(runtime.hostLimits(record.shape, settings.maxProcesses));
    cgroup.setFrozen(false);
    cgroup.confineToCpus(record.shape.vcpus);
    const boot = { ...settings, ...record, ...record.runtime, programPath: record.runtime.runscPath, dir, from };
    const plan = await runtime.plan(boot, cgroup);
    let run: Run | undefined;
    try {
      run = new Run(await Keeper.boot({ ...settings, dir, goAhead }, cgroup, plan), record, runtime);
      const died = run.keeper.gone.then(() => Promise.reject(new Error("it exited")));
      if (runtime.start) await Promise.race([runtime.start(boot, run.link), died]);
      await Promise.race([run.link.call(Op.census), died]);
      if (!runtime.staysOnItsCpus) cgroup.confineToCpus();
      return run;
    } catch (cause) {
      const failure = bootFailure(dir, record, cause);
      await run?.end(failure);
      throw failure;
    }
  }

  static async adopt(settings: BoxSettings, dir: string, record: BoxRecord): Promise<Run> {
    return new Run(await Keeper.adopt({ ...settings, dir }), record, settings.runtimes.of(record.isolation));
  }

  setFrozen(isFrozen: boolean): void {
    if (isFrozen !== this.#isFrozen) {
      this.#cgroup.setFrozen(isFrozen);
      this.#tendAtMs = 0;
    }
    this.#isFrozen = isFrozen;
    if (isFrozen) this.#stopGuarding();
    else this.#stopGuard ??= this.#startGuarding();
  }

  /** For a guest that is running. It does nothing if that was done lately, and not frozen since. */
  tend(dir: string): void {
    if (Date.now() < this.#tendAtMs) return;
    this.#tendAtMs = Date.now() + TEND_MS;
    void this.#runtime.tend?.(dir);
  }

  setCpuShare(share: number): void {
    if (share !== this.#cpuShare) this.#cgroup.setCpuShare(share);
    this.#cpuShare = share;
  }

  kill(because: string): Promise<void> {
    this.#killedBecause = because;
    return this.keeper.kill();
  }

  /** Why it died, as far as the host can tell. */
  causeOfDeath(dir: string): string {
    const known = this.#killedBecause ?? this.#runtime.causeOfDeath?.(dir);
    if (known) return known;
    const cgroup = this.#cgroup;
    if (cgroup.exists && cgroup.hostMemoryKills() > this.#hitsAtStart.memory) {
      return `it took more than its ${this.#memoryMib} MiB of memory faster than the greedy process could be stopped`;
    }
    const wasRefused = cgroup.exists && cgroup.refusedForks() > this.#hitsAtStart.pids;
    return wasRefused ? "it started too many processes" : "its kernel or its init was killed";
  }

  /** Fails all that is under way with `error`, and resolves when nothing of this run is left. */
  end(error: Error): Promise<void> {
    this.#stopGuarding();
    this.link.close(error);
    this.#gateSockets[Symbol.dispose]();
    return this.keeper.kill();
  }

  #startGuarding(): () => void {
    const { overheadBytes = Number.POSITIVE_INFINITY } = this.#runtime;
    return guardMemory({
      cgroup: this.#cgroup,
      limitBytes: this.#memoryMib * MIB + overheadBytes,
      hostKills: this.#hitsAtStart.memory,
      killLargest: () => this.link.call(Op.killLargest),
      onHostKill: () => void this.keeper.kill(),
    });
  }

  #stopGuarding(): void {
    this.#stopGuard?.();
    this.#stopGuard = undefined;
  }
}
