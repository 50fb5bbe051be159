import { randomBytes } from "node:crypto";
import { mkdirSync, renameSync } from "node:fs";
import { rm } from "node:fs/promises";
import { basename } from "node:path";
import type { Computer, Condition, Meter, Shape } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import type { Egress, Network } from "../contract/network.ts";
import type { Gate } from "../gate/gate.ts";
import { type BoxRecord, readRecord, writeRecord } from "./box-record.ts";
import { Cgroup, withoutNeedlessCpuset } from "./cgroup.ts";
import { type CgroupPaths, childOf } from "./cgroup-layout.ts";
import { createDiskFile, DISK_FORMAT, diskUsageBytes } from "./disk.ts";
import type { Awake } from "./guest/access.ts";
import { configureClients, presetsToConfigure } from "./guest/clients.ts";
import { GuestCommands } from "./guest/commands.ts";
import { GuestFiles } from "./guest/files.ts";
import { Op } from "./link/frames.ts";
import { Run } from "./run.ts";
import type { BoxSettings } from "./settings.ts";
import { TRUST_VARIABLES } from "./trust-layer.ts";

const IDLE_FREEZE_MS = 1000;
const MAX_OPERATIONS = 256;

export interface BoxSpec {
  imageDir: string;
  shape: Shape;
}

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
  readonly computer: Computer & { commands: GuestCommands };
  readonly #settings: BoxSettings;
  readonly #record: BoxRecord;
  readonly #cgroup: Cgroup;
  #dir: string;
  #gate: Gate | undefined;
  #network: Network = "none";
  #configuring: Promise<void> | undefined;
  #run: Run | undefined;
  #booting: Promise<Run> | undefined;
  /** Undefined until it is claimed. */
  #leaseUntilMs: number | undefined;
  #isIdle = false;
  #isStarved = false;
  /** Why calls are refused, while it is paused and after it has ended. */
  #refusal: CorralError | undefined;
  #awake = { totalMs: 0, countedAtMs: 0, isNow: false };
  #cpuUs = 0;
  #operations = 0;
  #operationsEver = 0;
  #idleTimer: NodeJS.Timeout | undefined;

  private constructor(settings: BoxSettings, dir: string, record: BoxRecord) {
    this.#settings = settings;
    this.#dir = dir;
    this.#record = record;
    this.#cgroup = new Cgroup(record.cgroup);
    const wakeForCommand = () => this.#configureClients().then(() => this.#wake());
    const commands = new GuestCommands(wakeForCommand, record.shape.memoryMib);
    this.computer = { commands, files: new GuestFiles(() => this.#wake()) };
  }

  /** Boots a new, unclaimed sandbox in `dir`. A failure leaves nothing. */
  static async create(settings: BoxSettings, dir: string, cgroups: CgroupPaths, spec: BoxSpec): Promise<Box> {
    const box = new Box(settings, dir, {
      format: 1,
      disk: DISK_FORMAT,
      tenant: "",
      ...spec,
      cgroup: withoutNeedlessCpuset(childOf(cgroups, basename(dir)), spec.shape.vcpus),
      token: randomBytes(16).toString("hex"),
      crashes: 0,
      lastCrash: null,
      booted: true,
      configured: [],
    });
    try {
      mkdirSync(dir, { mode: 0o700 });
      writeRecord(dir, box.#record);
      createDiskFile(dir, spec.shape.diskMib);
      box.#attend(await Run.boot(settings, dir, box.#record, true));
      return box;
    } catch (error) {
      await box.destroy();
      throw error;
    }
  }

  /** Takes over what an earlier server left in `dir`. It stays frozen until it is given a lease. */
  static async recover(settings: BoxSettings, dir: string): Promise<Box | undefined> {
    const record = readRecord(dir);
    if (!record) return undefined;
    const box = new Box(settings, dir, record);
    box.#leaseUntilMs = 0;
    box.#openGate();
    const run = await Run.adopt(settings, dir, record).catch(() => undefined);
    if (run) box.#attend(run);
    else if (record.booted) box.#noteCrash("it stopped while the server was down, as at a reboot of the host");
    return box;
  }

  get name(): string {
    return basename(this.#cgroup.paths.memory);
  }

  get isAlive(): boolean {
    return this.#run !== undefined;
  }

  get isThawed(): boolean {
    return this.isAlive && !this.#shouldBeFrozen();
  }

  get condition(): Condition {
    const { crashes, lastCrash } = this.#record;
    return { crashes, lastCrash, starved: this.#isStarved, lastRefusalMs: this.#gate?.lastRefusalMs ?? 0 };
  }

  get tenant(): string {
    return this.#record.tenant;
  }

  meter(): Meter {
    this.#countAwakeTime();
    const cpuUs = (this.#record.pastCpuUs ?? 0) + (this.#cgroup.exists ? this.#cgroup.cpuUs() : 0);
    // A reading that fell while the control group was being replaced would have its CPU billed again.
    this.#cpuUs = Math.max(this.#cpuUs, cpuUs);
    return { cpuUs: this.#cpuUs, awakeMs: Math.round(this.#awake.totalMs), diskBytes: this.diskBytes() };
  }

  setCpuShare(share: number): void {
    this.#run?.setCpuShare(share);
  }

  diskBytes(): number {
    return diskUsageBytes(this.#dir);
  }

  unwrittenBytes(): number {
    return this.#cgroup.exists ? this.#cgroup.unwrittenBytes() : 0;
  }

  /** Runs a command so that the first real one finds its programs cached, then freezes. */
  async warmUp(): Promise<void> {
    const launch = { command: "python3 -c ''", env: {}, maxOutputBytes: 0, timeoutMs: 20_000 };
    await this.computer.commands.run(launch, new AbortController().signal);
    await this.#freezeIfIdle();
  }

  claim(dir: string, tenant: string, leaseUntilMs: number): void {
    renameSync(this.#dir, dir);
    this.#dir = dir;
    this.#save({ tenant });
    this.#openGate();
    this.lease(leaseUntilMs);
  }

  setEgress(egress: Egress): void {
    this.#gate?.apply(egress);
    this.#network = egress.network;
    const isShut = egress.network === "none" && egress.grants.length === 0;
    this.computer.commands.variables = isShut ? {} : TRUST_VARIABLES;
  }

  lease(untilMs: number): void {
    this.#leaseUntilMs = untilMs;
    this.#refusal = undefined;
    // The keeper first, so that the sandbox never runs under a lease that only the server knows of.
    this.#run?.keeper.lease(untilMs);
    this.#applyFreezer();
  }

  pause(because: string): void {
    this.lease(0);
    this.#refusal = new CorralError("sandbox_paused", because);
    this.#run?.link.interrupt(this.#refusal);
  }

  setStarved(isStarved: boolean): void {
    this.#isStarved = isStarved;
    this.#applyFreezer();
  }

  /** Calls fail from this moment; the promise is for the teardown. */
  async destroy(because = "The sandbox has ended."): Promise<void> {
    const ended = new CorralError("sandbox_ended", because);
    this.#refusal = ended;
    clearTimeout(this.#idleTimer);
    if (this.#booting) await this.#booting.catch(() => {});
    const run = this.#run;
    this.#run = undefined;
    await run?.end(ended);
    await this.#cgroup.remove();
    await rm(this.#dir, { recursive: true, force: true });
  }

  /** A claimed sandbox's folder is named by its id. */
  #openGate(): void {
    this.#gate = this.#settings.gates.open(basename(this.#dir), this.#dir);
    if (this.#run) this.#run.gate = this.#gate;
  }

  /** Waits for a command, since a network can change while its sandbox is paused. A failure is tried again. */
  async #configureClients(): Promise<void> {
    const { clientFiles, log } = this.#settings;
    const presets = presetsToConfigure(this.#network, clientFiles, this.#record.configured);
    if (presets.length === 0) return;
    this.#configuring ??= configureClients(this.computer.files, clientFiles, presets)
      .then(() => this.#save({ configured: [...this.#record.configured, ...presets] }))
      .catch((err: unknown) => log.warn({ err, dir: this.#dir }, "cannot configure a sandbox's package clients"))
      .finally(() => {
        this.#configuring = undefined;
      });
    await this.#configuring;
  }

  #attend(run: Run): Run {
    this.#run = run;
    run.gate = this.#gate;
    this.#isIdle = false;
    // A renewal may have crossed the end of the old lease.
    run.keeper.onFreeze(() => this.#applyFreezer());
    void run.keeper.gone.then(() => this.#onDeath(run));
    if (this.#leaseUntilMs !== undefined) run.keeper.lease(this.#leaseUntilMs);
    this.#applyFreezer();
    return run;
  }

  #onDeath(run: Run): void {
    if (this.#run !== run) return;
    this.#run = undefined;
    const cause = run.causeOfDeath();
    const message =
      `The sandbox died because ${cause}. Its processes and /tmp are lost; its other files are kept, ` +
      "and it starts again at the next call.";
    void run.end(new CorralError("sandbox_crashed", message));
    this.#noteCrash(cause);
  }

  #noteCrash(cause: string): void {
    this.#settings.log.warn({ dir: this.#dir, cause }, "a sandbox died");
    this.#save({ crashes: this.#record.crashes + 1, lastCrash: cause, booted: false });
  }

  #save(changes: Partial<BoxRecord>): void {
    try {
      writeRecord(this.#dir, Object.assign(this.#record, changes));
    } catch (err) {
      this.#settings.log.error({ err, dir: this.#dir }, "cannot save a sandbox's record");
    }
  }

  async #bootAgain(): Promise<Run> {
    try {
      const pastCpuUs = this.meter().cpuUs;
      // Whatever survived its keeper, frozen, still holds the disk.
      await this.#cgroup.remove();
      this.#save({ pastCpuUs });
      const run = await Run.boot(this.#settings, this.#dir, this.#record, false);
      this.#save({ booted: true });
      return this.#attend(run);
    } finally {
      this.#booting = undefined;
    }
  }

  async #wake(): Promise<Awake> {
    this.#refuseIfUnusable();
    let run = this.#run;
    if (!run) {
      this.#booting ??= this.#bootAgain();
      run = await this.#booting;
      this.#refuseIfUnusable();
    }
    this.#operations++;
    this.#operationsEver++;
    this.#isIdle = false;
    this.#applyFreezer();
    const release = () => {
      this.#operations--;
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
    return this.#isIdle || this.#isStarved || (this.#leaseUntilMs !== undefined && Date.now() >= this.#leaseUntilMs);
  }

  #countAwakeTime(): void {
    const { totalMs, countedAtMs, isNow } = this.#awake;
    const nowMs = performance.now();
    this.#awake = { totalMs: totalMs + (isNow ? nowMs - countedAtMs : 0), countedAtMs: nowMs, isNow: this.isThawed };
  }

  #applyFreezer(): void {
    this.#countAwakeTime();
    const isFrozen = this.#shouldBeFrozen();
    this.#run?.setFrozen(isFrozen);
    if (this.#run && !isFrozen) {
      this.#idleTimer ??= setInterval(() => void this.#freezeIfIdle(), IDLE_FREEZE_MS).unref();
    } else {
      clearInterval(this.#idleTimer);
      this.#idleTimer = undefined;
    }
  }

  /** An idle gVisor burns 3% of a core, and a guest with no process but its init cannot tell that it was frozen. */
  async #freezeIfIdle(): Promise<void> {
    const run = this.#run;
    const operationsBefore = this.#operationsEver;
    if (!run || this.#operations > 0) return;
    const processes = await run.link
      .call(Op.census)
      .then(({ ok }) => ok.u32())
      .catch(() => undefined);
    if (processes !== 0 || operationsBefore !== this.#operationsEver || run !== this.#run) return;
    this.#isIdle = true;
    this.#applyFreezer();
  }
}
