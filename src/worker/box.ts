import { mkdirSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import type { Condition } from "../contract/computer.ts";
import { CorralError, messageOf } from "../contract/errors.ts";
import type { Egress } from "../contract/network.ts";
import type { Gate } from "../gate/gate.ts";
import { Activity } from "./activity.ts";
import { type BoxRecord, readRecord, writeRecord } from "./box-record.ts";
import { type BoxSpec, firstRecord } from "./box-spec.ts";
import { Cgroup, groupFor } from "./cgroup.ts";
import type { CgroupPaths } from "./cgroup-layout.ts";
import { diskOf } from "./disk.ts";
import type { Awake } from "./guest/access.ts";
import type { PackageClients } from "./guest/clients.ts";
import { listProcesses } from "./guest/commands.ts";
import { assembleComputer, type GuestComputer } from "./guest/computer.ts";
import { Op } from "./link/frames.ts";
import type { Run } from "./run.ts";
import type { BoxSettings } from "./settings.ts";
import { Body } from "./state/body.ts";
import { type Origin, unpack } from "./state/snapshots.ts";
import { saveFailure } from "./state/tools.ts";
import { TRUST_VARIABLES } from "./trust-layer.ts";
import { Usage } from "./usage.ts";

const IDLE_FREEZE_MS = 1000;
/** A save thaws a sandbox that may have no lease. If the server dies then, this is how long that lasts. */
const SAVING_LEASE_MS = 5000;
const MAX_OPERATIONS = 256;

const starvation = () =>
  new CorralError(
    "disk_full",
    "The host's own disk is nearly full, so this sandbox is frozen until it has room again.",
  );

/**
 * One sandbox on this machine, from its folder's creation to its removal. It runs only while it has a lease and
 * something to do, and if it dies it boots again on its files when next needed.
 */
export class Box {
  readonly computer: GuestComputer;
  readonly body: Body;
  readonly usage: Usage;
  /** Infinite while it is not paused. */
  pausedAtMs = Number.POSITIVE_INFINITY;
  saveFailedAtMs = 0;
  readonly #settings: BoxSettings;
  readonly #activity = new Activity();
  readonly #clients: PackageClients;
  #gate: Gate | undefined;
  /** Undefined until it is claimed. */
  #leaseUntilMs: number | undefined;
  #isIdle = false;
  #isParked = false;
  #isStarved = false;
  #saveFailure: string | null = null;
  /** Why calls are refused, while it is paused and after it has ended. */
  #refusal: CorralError | undefined;
  #operations = 0;
  /** Those of the operations that a caller asked for. */
  #calls = 0;
  #operationsEver = 0;
  #idleTimer: NodeJS.Timeout | undefined;

  private constructor(settings: BoxSettings, dir: string, record: BoxRecord) {
    this.#settings = settings;
    this.body = new Body(settings, dir, record, {
      onRun: (run) => this.#attend(run),
      onChange: () => this.#enforce(),
      isPaused: () => this.#refusal !== undefined,
    });
    this.usage = new Usage(this.body, () => this.isThawed);
    const { computer, clients } = assembleComputer(settings, {
      body: this.body,
      activity: this.#activity,
      wake: (how) => this.#wake(how),
      hasLease: () => Date.now() < (this.#leaseUntilMs ?? 0),
    });
    this.computer = computer;
    computer.commands.lastRefusalMs = () => this.#gate?.lastRefusalMs ?? 0;
    this.#clients = clients;
  }

  /** Boots a new, unclaimed sandbox in `dir`. A failure leaves nothing. */
  static async create(settings: BoxSettings, dir: string, cgroups: CgroupPaths, spec: BoxSpec): Promise<Box> {
    const { isolation, shape, origin } = spec;
    const cgroup = groupFor(cgroups, basename(dir), shape);
    const box = new Box(settings, dir, firstRecord(spec, settings.runtimes.of(isolation).diskFormat, cgroup));
    try {
      mkdirSync(dir, { mode: 0o700 });
      writeRecord(dir, box.body.record);
      if (origin) await unpack(origin, dir).catch((cause: unknown) => Promise.reject(saveFailure(cause)));
      else diskOf(box.body.record.disk).create(dir, shape.diskMib);
      await box.body.load(!origin);
      return box;
    } catch (error) {
      await box.destroy();
      throw error;
    }
  }

  /** Takes over what an earlier server left in `dir`. It stays frozen until it is given a lease. */
  static async recover(settings: BoxSettings, dir: string, cgroups: CgroupPaths): Promise<Box | undefined> {
    const record = readRecord(dir);
    if (!record) return undefined;
    // The groups that a user is given may be others than they were.
    if (settings.rootless && !new Cgroup(record.cgroup).exists) {
      record.cgroup = groupFor(cgroups, basename(record.cgroup.memory), record.shape);
    }
    const box = new Box(settings, dir, record);
    box.#leaseUntilMs = 0;
    box.#openGate();
    await box.body.adopt();
    return box;
  }

  get name(): string {
    return basename(this.body.cgroup.paths.memory);
  }

  get tenant(): string {
    return this.body.record.tenant;
  }

  get isAlive(): boolean {
    return this.body.run !== undefined;
  }

  get isThawed(): boolean {
    return this.isAlive && !this.#shouldBeFrozen();
  }

  get condition(): Condition {
    const { record, run, isBusy } = this.body;
    return {
      ...{ crashes: record.crashes, lastCrash: record.lastCrash, starved: this.#isStarved },
      lastRefusalMs: this.#gate?.lastRefusalMs ?? 0,
      activeAtMs: this.#calls > 0 || isBusy ? Date.now() : this.#activity.atMs,
      memory: run ? "resident" : this.body.hasSavedMemory ? "on_disk" : "none",
      saveFailure: this.#saveFailure,
      isDormant: this.#isIdle,
      note: this.body.runtime.tier.note,
    };
  }

  setCpuShare(share: number): void {
    this.body.run?.setCpuShare(share);
  }

  diskBytes(): number {
    return this.body.diskBytes();
  }

  unwrittenBytes(): number {
    return this.body.cgroup.exists ? this.body.cgroup.unwrittenBytes() : 0;
  }

  /** Runs a command so that the first real one finds its programs cached, then freezes until it is claimed. */
  async warmUp(): Promise<void> {
    const launch = { command: "python3 -c ''", env: {}, maxOutputBytes: 0, timeoutMs: 20_000 };
    // Any other root's programs are a tenant's, and would run unpaid while the whole pool waited.
    if (this.body.record.imageDir.startsWith(join(this.#settings.assetsDir, "/"))) {
      await this.computer.commands.run(launch, new AbortController().signal);
      await this.computer.interpreter.warmUp();
    }
    await this.#lookInside();
    this.#isParked = true;
    this.#applyFreezer();
  }

  claim(dir: string, tenant: string, leaseUntilMs: number): void {
    renameSync(this.body.dir, dir);
    this.body.dir = dir;
    this.body.change({ tenant });
    this.#isParked = false;
    // Its threads wake up beside the rest of the create, and not in its first command.
    this.#isIdle = false;
    this.#openGate();
    this.#activity.touch();
    this.lease(leaseUntilMs);
  }

  setEgress(egress: Egress): void {
    this.#gate?.apply(egress);
    this.#clients.network = egress.network;
    const isShut = egress.network === "none" && egress.grants.length === 0;
    this.computer.commands.variables = isShut ? {} : TRUST_VARIABLES;
  }

  lease(untilMs: number): void {
    const wasPaused = this.#refusal !== undefined;
    if (wasPaused) this.#activity.touch();
    this.#leaseUntilMs = untilMs;
    this.#refusal = undefined;
    this.pausedAtMs = Number.POSITIVE_INFINITY;
    this.saveFailedAtMs = 0;
    this.#saveFailure = null;
    this.#enforce();
    this.computer.services.begin();
    // Its background work must go on without waiting for a call, even if a save that is under way unloads it.
    const isPutAway = this.body.isHeld || (!this.isAlive && this.body.hasSavedMemory);
    if (this.body.isBusy ? wasPaused : isPutAway) {
      this.body
        .load()
        .catch((err: unknown) => this.#settings.log.warn({ err, box: this.name }, "cannot wake a sandbox"));
    }
  }

  pause(because: string, interruption?: CorralError): void {
    this.#leaseUntilMs = 0;
    this.#refusal = new CorralError("sandbox_paused", because);
    this.pausedAtMs = Math.min(this.pausedAtMs, Date.now());
    this.#enforce();
    this.computer.services.rest();
    this.body.run?.link.interrupt(interruption ?? this.#refusal);
  }

  /** Brings it into memory, where it stays frozen until it has a lease. */
  async load(): Promise<void> {
    // Or it might be put back before that lease comes.
    if (this.#refusal) this.pausedAtMs = Date.now();
    if (!this.isAlive || this.body.isBusy) await this.body.load();
  }

  /** If it is paused. One that cannot be saved stays frozen, and its condition says why. */
  async saveToDisk(): Promise<void> {
    if (!this.#refusal || !this.body.runtime.control) return;
    try {
      await this.body.saveAndUnload(() => this.#refusal !== undefined, this.#refusal);
      this.#saveFailure = null;
    } catch (error) {
      this.#saveFailure = messageOf(error);
      this.saveFailedAtMs = Date.now();
    }
  }

  async rollBack(origin: Origin, interruption: CorralError): Promise<void> {
    await this.body.rollBack(origin, interruption);
    this.usage.forgetGauges();
    this.#gate?.rereadStandIns();
  }

  setStarved(isStarved: boolean): void {
    this.#isStarved = isStarved;
    this.#applyFreezer();
  }

  /** Calls fail from this moment; the promise is for the teardown. */
  destroy(because = "The sandbox has ended."): Promise<void> {
    this.#refusal = new CorralError("sandbox_ended", because);
    this.#leaseUntilMs = 0;
    clearTimeout(this.#idleTimer);
    this.computer.services.rest();
    return this.body.destroy(this.#refusal);
  }

  /** A claimed sandbox's folder is named by its id. */
  #openGate(): void {
    const { dir, run } = this.body;
    this.#gate = this.#settings.gates.open(basename(dir), dir);
    if (run) run.gate = this.#gate;
  }

  #attend(run: Run): void {
    run.gate = this.#gate;
    this.#isIdle = false;
    if (!this.#refusal) this.computer.services.begin();
    // A renewal may have crossed the end of the old lease, and a save may outlast its own.
    run.keeper.onFreeze(() => (this.body.isSaving ? this.#enforce() : this.#applyFreezer()));
    this.#enforce();
  }

  async #wake({ isQuiet = false } = {}): Promise<Awake> {
    this.#refuseIfUnusable();
    let { run } = this.body;
    if (!run || this.body.isBusy || this.body.isHeld) {
      run = await this.body.load();
      this.#refuseIfUnusable();
    }
    this.#operations++;
    if (!isQuiet) this.#calls++;
    this.#operationsEver++;
    this.#isIdle = false;
    this.#applyFreezer();
    const release = () => {
      this.#operations--;
      if (isQuiet) return;
      this.#calls--;
      this.#activity.touch();
      this.#idleTimer?.refresh();
    };
    return { link: run.link, [Symbol.dispose]: release };
  }

  #refuseIfUnusable(): void {
    if (this.#refusal) throw this.#refusal;
    if (this.#isStarved) throw starvation();
    if (this.#operations >= MAX_OPERATIONS) {
      const message = `The sandbox already has ${MAX_OPERATIONS} calls under way. Wait for some to end.`;
      throw new CorralError("too_many_operations", message);
    }
  }

  #shouldBeFrozen(): boolean {
    if (this.body.isSaving) return !this.body.runtime.control;
    if (this.#isParked) return true;
    return this.#isIdle || this.#isStarved || (this.#leaseUntilMs !== undefined && Date.now() >= this.#leaseUntilMs);
  }

  /** The keeper first, so that the sandbox never runs under a lease that only the server knows of. */
  #enforce(): void {
    const graceMs = this.body.isSaving ? Date.now() + SAVING_LEASE_MS : 0;
    if (this.#leaseUntilMs !== undefined) this.body.run?.keeper.lease(Math.max(this.#leaseUntilMs, graceMs));
    this.#applyFreezer();
  }

  #applyFreezer(): void {
    this.usage.countAwakeTime();
    const isFrozen = this.#shouldBeFrozen();
    this.body.run?.setFrozen(isFrozen);
    if (this.isAlive && !isFrozen) {
      if (!this.body.isSaving && !this.body.isHeld) this.body.run?.tend(this.body.dir);
      this.#idleTimer ??= setInterval(() => void this.#lookInside().catch(() => {}), IDLE_FREEZE_MS).unref();
    } else {
      clearInterval(this.#idleTimer);
      this.#idleTimer = undefined;
    }
  }

  /** An idle gVisor burns 3 to 8% of a core, and a guest with no process but its init cannot tell that it was frozen. */
  async #lookInside(): Promise<void> {
    const { run, record, isBusy } = this.body;
    const operationsBefore = this.#operationsEver;
    if (!run || this.#calls > 0 || isBusy) return;
    const wasAlone = this.#operations === 0;
    // One that is too busy to answer is busy.
    const unanswered = setTimeout(() => this.#activity.touch(), IDLE_FREEZE_MS).unref();
    const processes = (await run.link.call(Op.census).finally(() => clearTimeout(unanswered))).ok.u32();
    // The last bytes of a server that has exited may still be on their way out.
    if (processes > 0 || this.computer.ports.openCount > 0) {
      const hasRunningCommand = (await listProcesses(run.link, record.shape.memoryMib)).some(
        ({ exit, process_id }) => !exit && !this.computer.services.letsSleep(process_id),
      );
      this.#activity.sample({ hasRunningCommand, cpuUs: this.body.cpuUs(), traffic: this.#gate?.traffic() ?? 0 });
    } else if (wasAlone && operationsBefore === this.#operationsEver && run === this.body.run) {
      this.#isIdle = true;
      this.#applyFreezer();
    }
  }
}
