/** Sandboxes on the nodes of a cluster. It keeps nothing of its own about them, so any replica serves any. */
import type { Computer, Condition, Meter, Order, RootSource, SnapshotUse } from "../../contract/computer.ts";
import { NO_USE } from "../../contract/computer.ts";
import { beingMoved } from "../../contract/errors.ts";
import type { Egress } from "../../contract/network.ts";
import {
  kindOf,
  type NodeService,
  type SandboxSave,
  type SnapshotOrder,
  type Status,
  snapshotKey,
} from "../../contract/nodes.ts";
import type { Placement, SnapshotSave } from "../../contract/placements.ts";
import type { Space } from "../../contract/space.ts";
import { DEFAULT_ISOLATION } from "../../contract/tiers.ts";
import { Unreachable } from "../../worker/wire/caller.ts";
import type { Capabilities, Nodes, Provider } from "../provider.ts";
import { type Limits, Offerings } from "./capabilities.ts";
import { noteCreate } from "./choice.ts";
import { findingComputer } from "./computer.ts";
import { listNodes } from "./listing.ts";
import { Movers } from "./movers.ts";
import type { Node } from "./node.ts";
import type { Parts } from "./parts.ts";
import { sharedBackups, sharedContexts, sharedImages, sharedLayers, sharedVolumes, withLayerId } from "./stores.ts";
import { Upkeep } from "./upkeep.ts";

function cutOff({ node, save }: Placement<SandboxSave>): Status {
  const { crashes = 0, lastCrash = null } = save?.condition ?? {};
  const quiet = { starved: false, lastRefusalMs: 0, activeAtMs: Date.now(), saveFailure: null };
  const condition: Condition = { ...quiet, crashes, lastCrash, memory: "resident", place: "cut_off" };
  return { condition: { ...condition, node: node ?? undefined, savedAtMs: save?.atMs }, meter: NO_USE };
}

/** What only limits a sandbox can wait for its node, since the lease runs out meanwhile. */
const unlessUnreachable = (error: unknown) => (error instanceof Unreachable ? undefined : Promise.reject(error));

export class ClusterProvider implements Provider {
  readonly volumes;
  readonly backups;
  readonly images;
  readonly building;
  readonly nodes: Nodes;
  readonly #parts: Parts;
  readonly #movers: Movers;
  readonly #upkeep: Upkeep;
  readonly #offerings: Offerings;

  constructor(parts: Parts, limits: Limits) {
    const movers = new Movers(parts);
    const upkeep = new Upkeep(parts, movers);
    this.#parts = parts;
    this.#movers = movers;
    this.#upkeep = upkeep;
    this.#offerings = new Offerings(parts.roster, limits);
    this.volumes = sharedVolumes(parts, movers);
    this.backups = sharedBackups(parts);
    this.images = sharedImages(parts);
    this.building = { layers: sharedLayers(parts, movers), contexts: sharedContexts(parts) };
    this.nodes = {
      list: () => listNodes(parts),
      look: () => upkeep.look(),
      vitalsOf: (id) => upkeep.vitals.get(id),
      status: (id) => this.#status(id),
      gauges: async () => (await parts.roster.askAll(({ service }) => service.gauges())).flat(),
      async isDueToMove(id) {
        const node = parts.roster.find((await parts.book.find(id))?.node ?? null);
        if (!node || !parts.roster.isEmptying(node)) return false;
        // Fails while the bucket is down, before the sandbox has been paused for nothing.
        await node.service.bucket.labels([snapshotKey(id)]);
        return true;
      },
      shelve: (id) => movers.shelve(id),
      restore: (id) => movers.restore(id),
      stayAwake: (id) => this.#stayAwake(id),
      awaitQuiet: (id, patienceMs) => this.#ifOnNode(id, (node) => node.awaitQuiet(id, patienceMs)),
    };
  }

  get capabilities(): Capabilities {
    return this.#offerings.capabilities;
  }

  async create(given: Order, onStatus?: (status: Status) => void): Promise<void> {
    const { book, roster } = this.#parts;
    const order = given.snapshot ? given : await withLayerId(this.#parts, given);
    const { id, snapshot, layerId, shape, isolation = DEFAULT_ISOLATION } = order;
    const kind = kindOf(layerId ?? "base", isolation, shape);
    const origin = snapshot && (await book.find<SnapshotSave>(snapshot.id));
    let isPlaced = false;
    const settle = async (node: Node) => {
      noteCreate(node.report, kind);
      // First, or the leader would take it for a stray.
      await (isPlaced ? book.change(id, { node: node.name }) : book.add(id, node.name));
      isPlaced = true;
      const status = await node.service.create(order);
      if (status) onStatus?.({ ...status, condition: { ...status.condition, node: node.name } });
    };
    // A fork's copy never leaves its node.
    if (origin?.node && order.volumes.length === 0) return settle(roster.require(origin.node));
    const processor = snapshot?.withMemory ? origin?.save?.processor : undefined;
    const volumeIds = order.volumes.map((volume) => volume.id);
    await this.#movers.place({ isolation, shape, kind, layerId, processor }, volumeIds, settle);
  }

  async lease(id: string, untilMs: number): Promise<void> {
    const { book, roster } = this.#parts;
    const placement = await book.find(id);
    if (!placement) return;
    const isLonger = placement.save && untilMs > (placement.leasedUntilMs ?? 0);
    if (isLonger && !(await book.swap([placement], { leasedUntilMs: untilMs }))) throw beingMoved();
    if (!placement.isSaved) return roster.require(placement.node).service.lease(id, untilMs);
    await this.#movers.withNode(id, ({ service }) => service.lease(id, untilMs));
  }

  async pause(id: string, because: string, toStop?: boolean): Promise<void> {
    await this.#ifOnNode(id, (node) => node.pause(id, because, toStop)).catch(unlessUnreachable);
  }

  async saveToDisk(id: string): Promise<void> {
    const status = await this.#ifOnNode(id, (node) => node.saveToDisk(id).then(() => node.status(id)));
    if (status && status.condition.memory !== "resident") await this.#movers.shelve(id);
  }

  stop(id: string): Promise<void> {
    const { book } = this.#parts;
    return this.#movers.holding([id], async () => {
      const placement = await book.find<SandboxSave>(id);
      const save = placement?.isSaved && placement.save;
      if (!placement || !save) return this.#ifOnNode(id, (node) => node.stop(id)).catch(unlessUnreachable);
      const stopped: SandboxSave = { ...save, condition: { ...save.condition, memory: "none" } };
      if (save.condition.memory !== "none" && !(await book.swap([placement], { save: stopped }))) throw beingMoved();
    });
  }

  load(id: string): Promise<void> {
    return this.#movers.withNode(id, ({ service }) => service.load(id));
  }

  async updateImage(id: string, source: RootSource): Promise<void> {
    const resolved = await withLayerId(this.#parts, source);
    await this.#movers.withNode(id, ({ service }) => service.updateImage(id, resolved));
  }

  rollBack(id: string, snapshot: SnapshotUse): Promise<void> {
    return this.#movers.withNode(id, ({ service }) => service.rollBack(id, snapshot));
  }

  snapshot(id: string, snapshot: SnapshotOrder) {
    return this.#movers.withNode(id, async ({ name, report, service }) => {
      const made = await service.snapshot(id, snapshot);
      const save = { key: snapshotKey(snapshot.id), processor: report?.processor ?? "" };
      await this.#parts.book.add(snapshot.id, snapshot.toKeep ? null : name, save);
      return made;
    });
  }

  async removeSnapshot(snapshotId: string): Promise<void> {
    const { book, roster } = this.#parts;
    const placement = await book.remove(snapshotId);
    if (!placement?.node) this.#movers.discard({ key: snapshotKey(snapshotId) });
    // A slow node holds nobody up, and the sweep takes what it keeps.
    void roster.askAll(({ service }) => service.removeSnapshot(snapshotId));
  }

  async snapshotIds(): Promise<string[]> {
    const { roster } = this.#parts;
    if (roster.reachable.length === 0) return [];
    const copies = await roster.askAll(({ service }) => service.snapshotIds());
    return [...new Set([...copies.flat(), ...(await roster.any().bucket.snapshotIds())])];
  }

  /** Of the nodes' disks. The bucket has its own accounts. */
  async measureSpace(onlyIds?: string[]): Promise<Space> {
    const spaces = await this.#parts.roster.askAll(({ service }) => service.measureSpace(onlyIds));
    const freeBytes = spaces.reduce((sum, space) => sum + space.freeBytes, 0);
    return { items: spaces.flatMap(({ items }) => items), freeBytes };
  }

  async pruneAssets(): Promise<void> {
    await this.#parts.roster.askAll(({ service }) => service.pruneAssets());
  }

  /** A copy that this cannot reach is a stray from now on. */
  async destroy(id: string, because: string): Promise<void> {
    const { book, roster } = this.#parts;
    const placement = await book.remove<SandboxSave>(id);
    this.#movers.discard(placement?.save);
    const node = roster.find(placement?.node ?? null);
    await node?.service.destroy(id, because).catch(unlessUnreachable);
  }

  ids(): Promise<string[]> {
    return this.#parts.book.ids("sandbox");
  }

  async condition(id: string): Promise<Condition | undefined> {
    return (await this.#status(id))?.condition;
  }

  crashCounts(): [id: string, crashes: number][] {
    return [...this.#upkeep.vitals.values()].flatMap(({ id, crashes }) => (crashes > 0 ? [[id, crashes]] : []));
  }

  async meter(id: string): Promise<Meter> {
    return (await this.#status(id))?.meter ?? NO_USE;
  }

  async gauges(id: string) {
    return (await this.#ifOnNode(id, (node) => node.gauges(id)).catch(unlessUnreachable))?.[0]?.[1];
  }

  computer(id: string): Computer {
    return findingComputer(this.#parts, id);
  }

  async setEgress(id: string, egress: Egress): Promise<void> {
    const { book, roster } = this.#parts;
    const placement = await book.find(id);
    if (!placement || placement.isSaved) return;
    try {
      await roster.require(placement.node).service.setEgress(id, egress);
    } catch (error) {
      // So that the leader tells the node as soon as it answers.
      if (placement.cutOffAtMs === null) await book.change(id, { cutOffAtMs: Date.now() });
      throw error;
    }
    if (placement.cutOffAtMs !== null) await book.change(id, { cutOffAtMs: null });
  }

  async collectConnections() {
    return (await this.#parts.roster.askAll(({ service }) => service.collectConnections())).flat();
  }

  /** Nothing is done for one that is in the bucket, or has ended. */
  async #ifOnNode<Result>(id: string, work: (node: NodeService) => Promise<Result>): Promise<Result | undefined> {
    const placement = await this.#parts.book.find(id);
    return placement && !placement.isSaved ? work(this.#parts.roster.require(placement.node).service) : undefined;
  }

  async #status(id: string): Promise<Status | undefined> {
    const { book, roster } = this.#parts;
    const placement = await book.find<SandboxSave>(id);
    if (!placement) return undefined;
    const { save, isSaved } = placement;
    const savedAtMs = save?.atMs;
    if (save && isSaved) return { meter: save.meter, condition: { ...save.condition, place: "bucket", savedAtMs } };
    const ask = async () => roster.require(placement.node).service.status(id);
    const status = await ask().catch((error: unknown) => unlessUnreachable(error) ?? ("unreachable" as const));
    if (status === "unreachable") return cutOff(placement);
    if (status) return { ...status, condition: { ...status.condition, node: placement.node ?? undefined, savedAtMs } };
    const now = await book.find(id);
    if (now?.node !== placement.node) return this.#status(id);
    // Its node is back without it, as after a change of disk.
    return save ? cutOff(placement) : undefined;
  }

  async #stayAwake(id: string): Promise<Disposable | undefined> {
    const hold = async (node: NodeService) => {
      const held = node.stayAwake(id, new AbortController().signal)[Symbol.asyncIterator]();
      await held.next();
      return { [Symbol.dispose]: () => void held.return?.().catch(() => {}) };
    };
    // Whatever is wrong, the call itself will say.
    return this.#ifOnNode(id, hold).catch(() => undefined);
  }
}
