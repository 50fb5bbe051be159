import { createHash, randomBytes } from "node:crypto";
import { realpathSync, renameSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import type { Computer, Condition, Gauges, Meter, Order, RootSource, SnapshotUse } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import type { Layer, LayerKey } from "../contract/layers.ts";
import { DEFAULT_SHAPE } from "../contract/limits.ts";
import type { Egress } from "../contract/network.ts";
import type { Space } from "../contract/space.ts";
import { DEFAULT_ISOLATION, type Tiers } from "../contract/tiers.ts";
import { Gates } from "../gate/gates.ts";
import { Backups } from "./backup/backups.ts";
import { rehome } from "./backup/rehome.ts";
import { Staging } from "./backup/staging.ts";
import { Box } from "./box.ts";
import { type BoxSpec, specOf } from "./box-spec.ts";
import { findShortage, guardHostDisk, requireDisk, requireSoundDisk } from "./capacity.ts";
import { refusalOver, takeDelegation } from "./cgroup-delegation.ts";
import { type CgroupPaths, childOf, findCgroupParent } from "./cgroup-layout.ts";
import { FairQueue, shareCpu } from "./fairness.ts";
import { removeWithDisk } from "./folder-disk.ts";
import type { ImageStore } from "./images/store.ts";
import { Contexts } from "./layers/contexts.ts";
import { bottomOf } from "./layers/stack.ts";
import type { Layers } from "./layers/store.ts";
import { Pool } from "./pool.ts";
import { recoverBoxes, removeStrayGroups } from "./recovery.ts";
import { RootStore } from "./root-store.ts";
import { Runtimes } from "./runtimes/index.ts";
import type { BoxSettings, WorkerSettings } from "./settings.ts";
import { Collector } from "./space/collector.ts";
import { measureSpace } from "./space/measure.ts";
import { lineageOf, type Origin, Snapshots } from "./state/snapshots.ts";
import { emptyTrash } from "./state/trash.ts";
import { unloadPaused } from "./state/unloading.ts";
import { TrustLayers } from "./trust-layer.ts";
import { ext4Volume, folderVolume } from "./volume-formats.ts";
import { Volumes } from "./volumes.ts";

export type { WorkerSettings };

const replaced = (how: string) => new CorralError("sandbox_crashed", `The sandbox ${how}, which ended its processes.`);

/** The sandboxes of one machine. */
export class Worker {
  readonly gates: Gates;
  readonly snapshots: Snapshots;
  readonly volumes: Volumes;
  readonly backups: Backups;
  readonly roots: RootStore;
  readonly images: ImageStore;
  readonly layers: Layers;
  readonly contexts: Contexts;
  readonly collector: Collector;
  readonly #settings: BoxSettings;
  readonly #cgroups: CgroupPaths;
  readonly #claimedDir: string;
  readonly #unclaimedDir: string;
  readonly #boxes = new Map<string, Box>();
  readonly #teardowns = new Map<Promise<void>, Box>();
  /** Creates beyond this queue up: more boots at once would only make each one slower. */
  readonly #boots = new FairQueue(2 * availableParallelism());
  readonly #pool: Pool;
  readonly #stopUnloading: () => Promise<void>;
  readonly #stopDiskGuard: () => void;
  readonly #stopSharing = shareCpu(() => this.#boxes.values());
  /** The tenant of each create that is under way. */
  readonly #creating = new Map<string, string>();
  readonly #adopting = new Set<string>();

  private constructor(settings: WorkerSettings, gates: Gates) {
    const trusted = [...settings.gate.trusted, gates.authority.certificate];
    const trust = new TrustLayers(settings.home, trusted);
    this.collector = new Collector(settings, trust);
    this.gates = gates;
    const { rootless, cgroupParent } = settings;
    const parent = rootless ? takeDelegation(rootless.uid, cgroupParent) : findCgroupParent(cgroupParent);
    this.#settings = {
      ...settings,
      gates,
      runtimes: new Runtimes(
        settings,
        (bytes) => this.#settings.requireDisk(bytes),
        rootless && refusalOver(parent, rootless.acceptedUnenforced),
      ),
      trustLayerFor: (imageDir) => trust.layerFor(imageDir),
      defaultsOf: (imageDir) => this.images.defaultsOf(bottomOf(imageDir)),
      requireDisk: (bytes) => requireDisk(settings, this.#boxes.values(), bytes),
    };
    this.snapshots = new Snapshots(join(settings.home, "snapshots"));
    const users = { boxes: this.#boxes, snapshots: this.snapshots, pool: () => this.#pool };
    this.roots = new RootStore(this.#settings, this.collector, users);
    this.images = this.roots.images;
    this.layers = this.roots.layers;
    this.contexts = new Contexts(this.#settings);
    this.backups = new Backups(this.#settings, this.snapshots, (source) => this.roots.pin(this.roots.dirOf(source)));
    this.volumes = new Volumes(
      join(settings.home, "volumes"),
      rootless ? folderVolume : ext4Volume,
      this.#settings.requireDisk,
    );
    this.#stopUnloading = unloadPaused(settings, () => this.#boxes.values());
    // Named after the home, so that installations on one machine never touch each other's.
    const installation = createHash("sha256").update(realpathSync(settings.home)).digest("hex").slice(0, 12);
    this.#cgroups = childOf(parent, `corral-${installation}`);
    this.#claimedDir = join(settings.home, "sandboxes");
    this.#unclaimedDir = join(settings.home, "pool");
    this.#pool = new Pool({
      ...settings.pool,
      usual: specOf(DEFAULT_ISOLATION, this.images.rootOf("", "base"), DEFAULT_SHAPE),
      make: (spec) => this.#makeForPool(spec),
      discard: (box) => this.#tearDown(box),
      log: settings.log,
    });
    this.#stopDiskGuard = guardHostDisk(settings, () => this.#boxes.values(), this.#pool);
  }

  /** Takes over the sandboxes of the last server, frozen, and removes whatever else it left. */
  static async start(settings: WorkerSettings): Promise<Worker> {
    const worker = new Worker(settings, await Gates.start(settings.home, settings.gate));
    await emptyTrash(settings.home);
    await worker.#recover();
    worker.#pool.start();
    return worker;
  }

  get templates(): string[] {
    return Object.keys(this.#settings.images);
  }

  get tiers(): Tiers {
    return this.#settings.runtimes.tiers;
  }

  get poolReady(): number {
    return this.#pool.ready.length;
  }

  /** For a node of a cluster, which moves sandboxes in and out. */
  get insides(): { settings: BoxSettings; boxes: Map<string, Box>; pool: Pool } {
    return { settings: this.#settings, boxes: this.#boxes, pool: this.#pool };
  }

  ids(): string[] {
    return [...this.#boxes.keys()];
  }

  /** The first lease starts once the sandbox is up, so that queueing and booting take nothing from it. */
  async create(order: Order): Promise<void> {
    const { id, tenant, template, shape, leaseMs, layerId, snapshot, volumes, isBuild, isOnlyOne } = order;
    this.#requireRoomFor(tenant);
    const imageDir = snapshot ? this.#imageDirOf(snapshot) : this.roots.dirOf(order);
    using _pin = this.roots.pin(imageDir);
    const spec = {
      ...specOf(order.isolation ?? DEFAULT_ISOLATION, imageDir, shape),
      ...(snapshot && { origin: this.#originOf(snapshot) }),
      ...(volumes.length > 0 && { volumes: volumes.map((volume) => this.volumes.mountOf(volume)) }),
      ...(isBuild && { isBuild }),
    };
    // A snapshot that comes with a layer is a template's. A key's own are too often used once.
    if (volumes.length === 0 && !isOnlyOne && (layerId || !snapshot))
      this.#pool.noteDemand(spec, template !== "base" || spec.isolation !== DEFAULT_ISOLATION);
    const takePooled = () => this.#pool.take(spec);
    let box: Box | undefined;
    this.#creating.set(id, tenant);
    try {
      box = takePooled() ?? (await this.#boots.run(tenant, () => takePooled() ?? this.#boot(spec)));
      box.claim(join(this.#claimedDir, id), tenant, Date.now() + leaseMs);
      this.#boxes.set(id, box);
    } catch (error) {
      if (box) this.#tearDown(box);
      throw error;
    } finally {
      this.#creating.delete(id);
    }
  }

  lease(id: string, untilMs: number): void {
    this.#boxes.get(id)?.lease(untilMs);
  }

  setEgress(id: string, egress: Egress): void {
    this.#boxes.get(id)?.setEgress(egress);
  }

  pause(id: string, because: string, toStop = false): void {
    this.#boxes.get(id)?.pause(because, toStop ? replaced("was stopped") : undefined);
  }

  /** The sandbox is being killed when this returns. Its teardown goes on off the caller's path. */
  destroy(id: string, because: string): void {
    const box = this.#boxes.get(id);
    this.#boxes.delete(id);
    if (box) this.#tearDown(box, because);
  }

  /** Takes in the folder of a sandbox that is at rest. Undefined if it cannot, as when it has one of that id. */
  async adopt(id: string, folder: string): Promise<Box | undefined> {
    if (this.#boxes.has(id) || this.#adopting.has(id)) return undefined;
    this.#adopting.add(id);
    using _adopting = { [Symbol.dispose]: () => void this.#adopting.delete(id) };
    const dir = join(this.#claimedDir, id);
    for (const [teardown, { body }] of [...this.#teardowns]) if (body.dir === dir) await teardown;
    // What a teardown or an earlier try failed to remove.
    await removeWithDisk(dir);
    rehome(folder, this.#cgroups);
    renameSync(folder, dir);
    const box = await Box.recover(this.#settings, dir, this.#cgroups);
    if (box) this.#boxes.set(id, box);
    return box;
  }

  computer(id: string): Computer {
    return this.#box(id).computer;
  }

  async load(id: string): Promise<void> {
    const box = this.#box(id);
    if (box.isAlive) return box.load();
    this.#requireRoomFor(box.tenant);
    await this.#boots.run(box.tenant, () => box.load());
  }

  async saveToDisk(id: string): Promise<void> {
    await this.#boxes.get(id)?.saveToDisk();
  }

  async stopBox(id: string): Promise<void> {
    const { body } = this.#boxes.get(id) ?? {};
    if (body?.run || body?.hasSavedMemory) await body.stop(replaced("was stopped"));
  }

  async updateImage(id: string, source: Omit<RootSource, "tenant">): Promise<void> {
    const { body, tenant } = this.#box(id);
    using pin = this.roots.pin(this.roots.dirOf({ ...source, tenant }));
    await body.stop(replaced("had its image updated"), pin.imageDir);
  }

  commitLayer(id: string, key: LayerKey): Promise<Layer> {
    const { body } = this.#box(id);
    const moveOnto = (imageDir: string) => body.stop(replaced("finished a step of its build"), imageDir);
    return this.layers.make(body.record, key, (work) => body.withFilesStill(work), moveOnto);
  }

  async removeSnapshot(snapshotId: string): Promise<void> {
    this.#pool.forget(({ origin }) => origin?.dir === this.snapshots.dirOf(snapshotId));
    await this.snapshots.remove(snapshotId);
    await this.images.sweep();
  }

  async snapshot(id: string, { id: snapshotId, ...how }: SnapshotUse & { toKeep: boolean }) {
    using _pin = this.roots.pin(this.#box(id).body.record.imageDir);
    return await this.snapshots.make(snapshotId, how.toKeep, (dir) => this.#box(id).body.copyInto(dir, how));
  }

  async rollBack(id: string, snapshot: SnapshotUse): Promise<void> {
    using _pin = this.roots.pin(this.#imageDirOf(snapshot));
    await this.#box(id).rollBack(this.#originOf(snapshot), replaced("was rolled back"));
  }

  stagingIn(dir: string): Staging {
    return new Staging(this.#settings, this.#boxes, dir);
  }

  measureSpace(onlyIds?: string[]): Promise<Space> {
    return measureSpace(this.#settings, this.collector.assets, onlyIds);
  }

  condition(id: string): Condition | undefined {
    return this.#boxes.get(id)?.condition;
  }

  crashCounts(): [id: string, crashes: number][] {
    const counts: [string, number][] = [];
    for (const [id, { body }] of this.#boxes) if (body.record.crashes > 0) counts.push([id, body.record.crashes]);
    return counts;
  }

  meter(id: string): Meter {
    return this.#boxes.get(id)?.usage.meter() ?? { cpuUs: 0, awakeMs: 0, diskBytes: 0 };
  }

  gauges(id: string): Gauges | undefined {
    return this.#boxes.get(id)?.usage.gauges();
  }

  /** Empties the pool and finishes teardowns. Claimed sandboxes stay, under their leases. */
  async stop(): Promise<void> {
    this.#stopDiskGuard();
    this.#stopSharing();
    await this.#stopUnloading();
    await this.tidyUp();
  }

  /** Empties the pool, and waits for what has ended to be gone. Sandboxes that live are still looked after. */
  async tidyUp(): Promise<void> {
    await this.#pool.stop();
    await Promise.all(this.#teardowns.keys());
  }

  #box(id: string): Box {
    const box = this.#boxes.get(id);
    if (box) return box;
    throw new CorralError("sandbox_ended", `The sandbox ${id} has ended. Create another.`);
  }

  #originOf({ id, withMemory, isOnlyUse }: SnapshotUse): Origin {
    return { dir: this.snapshots.dirOf(id), withMemory, isOnlyUse };
  }

  /** Those on the disk hold no memory, and do not count. */
  #requireRoomFor(tenant: string): void {
    const resident = [...this.#boxes.values()].flatMap((box) => (box.isAlive ? box.tenant : []));
    const owned = [...resident, ...this.#creating.values()].filter((each) => each === tenant).length;
    const shortage = findShortage(this.#settings, this.#boxes, { creating: this.#creating.size, owned });
    if (shortage) throw shortage;
  }

  #imageDirOf({ id }: SnapshotUse): string {
    return lineageOf(this.snapshots.dirOf(id)).imageDir;
  }

  async #boot(spec: BoxSpec): Promise<Box> {
    // Asked again, since the machine may have filled up while this waited its turn.
    const shortage = findShortage(this.#settings, this.#boxes);
    if (shortage) throw shortage;
    const dir = join(this.#unclaimedDir, randomBytes(6).toString("hex"));
    const box = await Box.create(this.#settings, dir, this.#cgroups, spec);
    try {
      requireSoundDisk(this.#settings, box.body);
      return box;
    } catch (error) {
      this.#tearDown(box);
      throw error;
    }
  }

  async #makeForPool(spec: BoxSpec): Promise<Box | undefined> {
    if (this.#creating.size > 0 || findShortage(this.#settings, this.#boxes)) return undefined;
    if (this.#settings.runtimes.of(spec.isolation).tier.refusal) return undefined;
    using _pin = this.roots.pin(spec.imageDir);
    const box = await this.#boot(spec);
    try {
      await box.warmUp();
      return box;
    } catch (error) {
      this.#tearDown(box);
      throw error;
    }
  }

  #tearDown(box: Box, because?: string): void {
    const teardown = box
      .destroy(because)
      .then(() => this.images.sweep())
      .catch((err: unknown) => this.#settings.log.error({ err, box: box.name }, "cannot remove a sandbox"))
      .finally(() => this.#teardowns.delete(teardown));
    this.#teardowns.set(teardown, box);
  }

  async #recover(): Promise<void> {
    const takeOver = (parent: string, areClaimed: boolean, keep: (name: string, box: Box) => void) =>
      recoverBoxes(this.#settings, this.#cgroups, this.#boots, { parent, areClaimed, keep });
    await takeOver(this.#claimedDir, true, (id, box) => this.#boxes.set(id, box));
    await takeOver(this.#unclaimedDir, false, (_name, box) => this.#tearDown(box));
    await Promise.all(this.#teardowns.keys());
    await removeStrayGroups(this.#cgroups, [...this.#boxes.values()]);
  }
}
