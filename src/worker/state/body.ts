import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import pLimit from "p-limit";
import type { Gauges } from "../../contract/computer.ts";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { type BootedWith, type BoxRecord, writeRecord } from "../box-record.ts";
import { Cgroup } from "../cgroup.ts";
import { type Disk, diskOf } from "../disk.ts";
import { removeWithDisk } from "../folder-disk.ts";
import { readLayer } from "../layers/stack.ts";
import { Run } from "../run.ts";
import type { BootSource, Runtime } from "../runtimes/runtime.ts";
import type { BoxSettings } from "../settings.ts";
import {
  DAMAGED,
  imageBytes,
  linkImage,
  MEMORY_DIR,
  MEMORY_DRAFT,
  runtimeOfImage,
  sealImage,
  verifyImage,
} from "./memory-image.ts";
import { flushDisk, hasDiskFailed } from "./mounted-disk.ts";
import { copyStandIns, lineageOf, type Origin, unpack } from "./snapshots.ts";
import { Standstill } from "./standstill.ts";
import { type RunTool, saveFailure, syncToDisk } from "./tools.ts";
import { discard } from "./trash.ts";

const ROLLBACK_DRAFT = "rollback.new";
const SAVE_AGAIN_MS = 1000;

export interface Watcher {
  /** A new run, which has no lease yet. */
  onRun(run: Run): void;
  /** The run has gone, or `isSaving` has changed. */
  onChange(): void;
  isPaused(): boolean;
}

/**
 * What a sandbox is made of: a disk, and a memory that is running, saved beside the disk, or gone. Changes take turns.
 * A saved memory goes with the disk as it then was, so it is deleted as soon as a guest has run on that disk.
 */
export class Body {
  readonly cgroup: Cgroup;
  run: Run | undefined;
  /** The guest is then held still: by its runtime, which must be thawed whatever the lease says, or else by the freezer. */
  isSaving = false;
  readonly #settings: BoxSettings;
  readonly #watcher: Watcher;
  readonly #turns = pLimit(1);
  #ending: CorralError | undefined;
  #cpuUs = 0;
  /** While its record is behind, as on a full disk. The next server would believe that record. */
  #nextSave: NodeJS.Timeout | undefined;
  /** A paused run that a save has left held still. Letting it go would let it run, unpaid, at every save. */
  #held: Run | undefined;

  constructor(
    settings: BoxSettings,
    public dir: string,
    readonly record: BoxRecord,
    watcher: Watcher,
  ) {
    this.#settings = settings;
    this.#watcher = watcher;
    this.cgroup = new Cgroup(record.cgroup);
  }

  get runtime(): Runtime {
    return this.#settings.runtimes.of(this.record.isolation);
  }

  get #disk(): Disk {
    return diskOf(this.record.disk);
  }

  get isBusy(): boolean {
    return this.#turns.activeCount + this.#turns.pendingCount > 0;
  }

  get isHeld(): boolean {
    return this.run !== undefined && this.run === this.#held;
  }

  get hasSavedMemory(): boolean {
    return existsSync(this.#path(MEMORY_DIR));
  }

  get #hasMountedDisk(): boolean {
    return this.run !== undefined && this.runtime.isDiskMounted && this.#disk.isFileSystem;
  }

  get hasDiskFailed(): boolean {
    return this.#hasMountedDisk && hasDiskFailed(this.dir);
  }

  cpuUs(): number {
    // A reading that fell while the control group was being replaced would have its CPU billed again.
    this.#cpuUs = Math.max(this.#cpuUs, this.record.pastCpuUs + (this.cgroup.exists ? this.cgroup.cpuUs() : 0));
    return this.#cpuUs;
  }

  diskBytes(): number {
    return this.#disk.usageBytes(this.dir) + (this.run ? 0 : imageBytes(this.#path(MEMORY_DIR)));
  }

  /** The disk is the guest's own, without a saved memory. */
  gauges(): Gauges {
    const memory = this.run ? this.cgroup.memory() : { memoryBytes: 0, cacheBytes: 0 };
    return { cpuUs: this.cpuUs(), diskBytes: this.#disk.usageBytes(this.dir), ...memory };
  }

  change(changes: Partial<BoxRecord>): void {
    try {
      writeRecord(this.dir, Object.assign(this.record, changes));
      this.#nextSave = undefined;
    } catch (err) {
      if (!this.#nextSave) this.#settings.log.error({ err, dir: this.dir }, "cannot save a sandbox's record");
      clearTimeout(this.#nextSave);
      this.#nextSave = setTimeout(() => this.#ending || this.change({}), SAVE_AGAIN_MS).unref();
    }
  }

  /** Takes over what an earlier server left, and undoes a save that it did not finish. */
  async adopt(): Promise<void> {
    const { dir, record } = this;
    const run = record.booted ? await Run.adopt(this.#settings, dir, record).catch(() => undefined) : undefined;
    if (run && Standstill.isMarked(dir)) {
      run.setFrozen(!this.runtime.control);
      using still = this.#standstill(run);
      await still.recover();
    }
    await removeWithDisk(this.#path(ROLLBACK_DRAFT));
    this.#delete(MEMORY_DRAFT, ...(run ? [MEMORY_DIR] : []));
    if (run) this.#attend(run);
    else if (record.booted && this.hasSavedMemory) this.change({ booted: false });
    else if (record.booted) this.#noteCrash("it stopped while the server was down, as at a reboot of the host");
    // The last server may have been stopped to make room.
    if (run) await this.checkDisk();
  }

  /** Has it running: from its saved memory if that can be used, and otherwise from its files. */
  load(isFirst = false): Promise<Run> {
    return this.#inTurn(async () => {
      if (this.isHeld && !this.#watcher.isPaused()) await this.#holdingStill(async () => {});
      if (this.run) return this.run;
      await this.runtime.prepare?.();
      // Whatever survived its keeper, frozen, still holds the disk.
      await this.#removeCgroup();
      Standstill.unmark(this.dir);
      const restored = this.hasSavedMemory ? await this.#restore() : undefined;
      const run = restored instanceof Run ? restored : await this.#boot(this.#newest(), isFirst ? "new" : "files");
      this.change({ booted: true, needsSystemReset: false });
      if (restored) discard(this.#settings.home, this.#path(MEMORY_DIR));
      if (typeof restored === "string") this.change({ crashes: this.record.crashes + 1, lastCrash: restored });
      return this.#attend(run);
    });
  }

  /** Moves its memory to the disk, unless `isWanted` has turned false by its turn. A failure leaves it as it was. */
  saveAndUnload(isWanted: () => boolean, interruption: CorralError): Promise<void> {
    return this.#inTurn(async () => {
      if (!this.run || !isWanted()) return;
      await this.#holdingStill(async (still) => {
        await this.#saveMemory(still, true);
        await still.freezeDisk();
        await this.#disk.sync(this.dir);
        await still.thawDisk();
        renameSync(this.#path(MEMORY_DRAFT), this.#path(MEMORY_DIR));
        await syncToDisk(this.dir);
        await this.#unload(interruption);
      });
    });
  }

  /** Copies it as it is at one instant into `dir`. It goes on as it was, which only a copy `toKeep` waits for. */
  copyInto(dir: string, { withMemory, toKeep }: { withMemory: boolean; toKeep: boolean }): Promise<BoxRecord> {
    const copyFiles = async (run?: RunTool) => {
      await this.#disk.clone(this.dir, dir, run);
      copyStandIns(this.dir, dir);
      return { ...this.record };
    };
    return new Promise((resolve, reject) => {
      this.#inTurn(async () => {
        this.#settings.requireDisk(this.diskBytes());
        if (!this.run) {
          await this.#removeCgroup();
          if (withMemory && this.hasSavedMemory) linkImage(this.#path(MEMORY_DIR), join(dir, MEMORY_DIR));
          return copyFiles().catch((cause: unknown) => Promise.reject(saveFailure(cause)));
        }
        return this.#holdingStill(async (still) => {
          if (withMemory) await this.#saveMemory(still, toKeep);
          await still.freezeDisk();
          const record = await copyFiles(still.run);
          if (withMemory) renameSync(this.#path(MEMORY_DRAFT), join(dir, MEMORY_DIR));
          if (!toKeep) resolve(record);
          return record;
        });
      }).then(resolve, reject);
    });
  }

  /** `work` gets the sandbox's folder with its mounts, in which nothing changes meanwhile. */
  async withFilesStill(work: (stage: string) => Promise<void>): Promise<void> {
    await this.load();
    this.#settings.requireDisk(this.diskBytes());
    return this.#inTurn(() => this.#holdingStill((still) => work(still.stage)));
  }

  /** `work` may read its folder, which nothing changes meanwhile. */
  whileUnloaded<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.#inTurn(async () => {
      if (this.run) throw new CorralError("sandbox_unavailable", "The sandbox woke while it was being put away.");
      await this.#removeCgroup();
      return work();
    });
  }

  /** While the host still has room for what its disk has yet to write. */
  flushDisk(): Promise<void> {
    return this.#withMountedDisk(() => flushDisk(this.dir));
  }

  /** Once the host has room again. A disk that failed meanwhile is short of writes, or read-only, so that is made a crash. */
  checkDisk(): Promise<void> {
    return this.#withMountedDisk(async (run) => {
      if (this.hasDiskFailed) await run.kill("the host's disk ran out, which may have cost its last writes");
    });
  }

  /** Ends its processes and drops its memory. With `imageDir`, its system is to be that image's again. */
  stop(interruption: CorralError, imageDir?: string): Promise<void> {
    return this.#inTurn(async () => {
      // A kernel of its own may have writes that the host has not seen.
      const hasCache = this.run && !this.runtime.isDiskMounted;
      if (hasCache) await this.#holdingStill(() => this.#unload(interruption)).catch(() => {});
      await this.#unload(interruption);
      this.#delete(MEMORY_DIR);
      if (imageDir)
        this.change({ imageDir, needsSystemReset: true, configured: readLayer(imageDir)?.configured ?? [] });
    });
  }

  /** Nothing of its own is touched until the snapshot's copy is whole. */
  rollBack(origin: Origin, interruption: CorralError): Promise<void> {
    return this.#inTurn(async () => {
      const lineage = lineageOf(origin.dir);
      const draft = this.#path(ROLLBACK_DRAFT);
      try {
        this.#settings.requireDisk(this.#disk.usageBytes(origin.dir));
        mkdirSync(draft);
        await unpack(origin, draft);
        await this.#disk.sync(draft);
        await this.#unload(interruption);
        this.#delete(MEMORY_DIR);
        this.#disk.replace(draft, this.dir, this.#settings.keeperPath);
        this.change(lineage);
        copyStandIns(draft, this.dir);
        if (existsSync(join(draft, MEMORY_DIR))) renameSync(join(draft, MEMORY_DIR), this.#path(MEMORY_DIR));
      } catch (cause) {
        throw saveFailure(cause);
      } finally {
        await removeWithDisk(draft);
      }
    });
  }

  /** A change that is under way finishes first, since a disk that it has frozen could not be unmounted. */
  async destroy(ending: CorralError): Promise<void> {
    this.#ending = ending;
    if (this.isBusy) {
      this.run?.link.close(ending);
      await this.#turns(() => {});
    }
    const { run } = this;
    this.run = undefined;
    await run?.end(ending);
    await this.cgroup.remove();
    await removeWithDisk(this.dir);
  }

  #inTurn<Result>(change: () => Promise<Result>): Promise<Result> {
    return this.#turns(() => (this.#ending ? Promise.reject(this.#ending) : change()));
  }

  async #withMountedDisk(work: (run: Run) => Promise<void>): Promise<void> {
    await this.#inTurn(async () => this.run && this.#hasMountedDisk && work(this.run)).catch((err: unknown) => {
      if (!this.#ending) this.#settings.log.warn({ err, dir: this.dir }, "cannot look after a sandbox's disk");
    });
  }

  #path(name: string): string {
    return join(this.dir, name);
  }

  #delete(...names: string[]): void {
    for (const name of names) rmSync(this.#path(name), { recursive: true, force: true });
  }

  #newest(): BootedWith {
    const { guestDir, trustLayerFor } = this.#settings;
    const runscPath = this.runtime.programPath;
    return { runscPath, guestDir, trustDir: trustLayerFor(this.record.imageDir), token: this.record.runtime.token };
  }

  #boot(runtime: BootedWith, from: BootSource, goAhead?: Promise<void>): Promise<Run> {
    this.record.runtime = runtime;
    return Run.boot(this.#settings, this.dir, this.record, from, goAhead);
  }

  #standstill({ link }: Run): Standstill {
    const programs = { keeperPath: this.#settings.keeperPath, programPath: this.record.runtime.runscPath };
    return new Standstill(this.runtime, this.cgroup, { dir: this.dir, shape: this.record.shape, link, ...programs });
  }

  /** The run, or why the memory is lost. */
  async #restore(): Promise<Run | string> {
    const runtime = await runtimeOfImage(this.#path(MEMORY_DIR), this.runtime.programPath);
    if (typeof runtime === "string") return runtime;
    const verified = verifyImage(this.#path(MEMORY_DIR));
    const isWhole = verified.then(
      () => true,
      () => false,
    );
    const boot = () => this.#boot(runtime, "memory", verified);
    // Twice, so that a passing fault of the host's does not cost the memory.
    return boot()
      .catch(async () => ((await isWhole) ? boot() : DAMAGED))
      .catch((error: unknown) => `its saved memory could not be restored (${messageOf(error).slice(0, 300)})`);
  }

  async #saveMemory(still: Standstill, toKeep: boolean): Promise<void> {
    this.#settings.requireDisk(this.cgroup.heldMemoryBytes());
    await still.saveMemory();
    await sealImage(this.#path(MEMORY_DRAFT), this.record.runtime, toKeep);
  }

  async #holdingStill<Result>(work: (still: Standstill) => Promise<Result>): Promise<Result> {
    const { run } = this;
    if (!run) throw new CorralError("sandbox_crashed", "The sandbox died before it could be held still. Try again.");
    using still = this.#standstill(run);
    this.isSaving = true;
    this.#watcher.onChange();
    try {
      if (!this.isHeld) await still.begin();
      this.#held = run;
      return await work(still);
    } catch (cause) {
      // A run that is still there is the truth, whatever was saved.
      if (this.run) this.#delete(MEMORY_DIR);
      throw saveFailure(cause);
    } finally {
      await still.thawDisk().catch(() => still.recoverDisk());
      this.#delete(MEMORY_DRAFT);
      if (!this.isHeld || !this.#watcher.isPaused()) {
        this.#held = undefined;
        if (this.run && this.run === run) await still.end().catch(() => still.recover());
      }
      this.isSaving = false;
      this.#watcher.onChange();
    }
  }

  async #unload(interruption: CorralError): Promise<void> {
    const { run } = this;
    this.run = undefined;
    this.#watcher.onChange();
    await run?.end(interruption);
    this.change({ booted: false });
    await this.#removeCgroup();
  }

  async #removeCgroup(): Promise<void> {
    const cpuUs = this.cpuUs();
    await this.cgroup.remove();
    if (cpuUs !== this.record.pastCpuUs) this.change({ pastCpuUs: cpuUs });
  }

  #attend(run: Run): Run {
    this.run = run;
    void run.keeper.gone.then(() => this.#onDeath(run));
    this.#watcher.onRun(run);
    return run;
  }

  #onDeath(run: Run): void {
    if (this.run !== run) return;
    this.run = undefined;
    const cause = run.causeOfDeath(this.dir);
    const message =
      `The sandbox died because ${cause}. Its processes and /tmp are lost; its other files are kept, ` +
      "and it starts again at the next call.";
    void run.end(new CorralError("sandbox_crashed", message));
    this.#noteCrash(cause);
    this.#watcher.onChange();
  }

  #noteCrash(cause: string): void {
    this.#settings.log.warn({ dir: this.dir, cause }, "a sandbox died");
    this.change({ crashes: this.record.crashes + 1, lastCrash: cause, booted: false });
  }
}
