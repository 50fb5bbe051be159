import { setTimeout as sleep } from "node:timers/promises";
import type { Computer, Condition, Order, SnapshotUse } from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import type { HostedNetwork, Remote } from "../../contract/hosted.ts";
import { isImageName } from "../../contract/image-names.ts";
import type { Egress } from "../../contract/network.ts";
import type { Capabilities, Provider } from "../provider.ts";
import { HostedAccount, type HostedOptions } from "./account.ts";
import { type Fleet, SLOW_CALL_MS } from "./fleet.ts";
import { hostedComputer } from "./guest/computer.ts";
import type { Members } from "./members.ts";
import { hostedNetwork } from "./network.ts";
import { type Adapter, kindOf } from "./vendor.ts";

/** A caller waits this long for a change of state, which is then carried on without it. */
const PATIENCE_MS = 5000;
const NETWORK_RETRIES_MS = [250, 1000];

const briefly = (work: Promise<void>) => Promise.race([work, sleep(PATIENCE_MS, undefined, { ref: false })]);

/** Sandboxes at one hosted provider. */
export class HostedProvider implements Provider {
  readonly capabilities: Capabilities;
  readonly hosting: HostedAccount;
  readonly #options: HostedOptions;
  readonly #members: Members;
  readonly #fleet: Fleet;
  /** These two go with their records. */
  readonly #computers = new WeakMap<Remote, Computer>();
  readonly #pausedBecause = new WeakMap<Remote, string>();

  private constructor(options: HostedOptions, open: Remote[]) {
    const { isolation, maxShape, maxLifetimeMs, minLifetimeMs, abilities } = options.vendor;
    const { maxRetentionMs } = options;
    this.capabilities = {
      templates: ["base"],
      isolations: [isolation],
      maxShape,
      maxLifetimeMs,
      minLifetimeMs,
      maxRetentionMs,
      abilities,
    };
    this.#options = options;
    this.hosting = new HostedAccount(options, open);
    this.#members = this.hosting.members;
    this.#fleet = this.hosting.fleet;
  }

  static async open(options: HostedOptions): Promise<HostedProvider> {
    return new HostedProvider(options, await options.book.open(options.vendor.name));
  }

  get volumes(): never {
    throw this.#lacks("Corral's volumes");
  }

  get backups(): never {
    throw this.#lacks("backups");
  }

  async create({ id, template, shape, leaseMs, snapshot, hosted }: Order): Promise<void> {
    if (!hosted) throw new Error("the order is not for a hosted provider");
    const network = hostedNetwork(hosted.network, this.hosting.title, this.#options.vendor.abilities);
    const snapshotId = snapshot && (await this.#members.read(snapshot.id))?.remoteId;
    if (snapshot && !snapshotId)
      throw new CorralError("snapshot_not_found", `${this.hosting.title} has lost the snapshot. Delete it.`);
    const draft = { ...this.#draft(id, "sandbox"), network: JSON.stringify(network), hourMicros: hosted.hourMicros };
    await this.#fleet.create(draft, {
      ...{ name: this.#fleet.nameOf(id), shape, gpu: hosted.gpu, network, snapshotId: snapshotId ?? undefined },
      ...{ image: !snapshot && isImageName(template) ? template : undefined },
      ...{ deadlineInMs: leaseMs, pausesAtDeadline: hosted.isSession },
    });
    await this.lease(id, Date.now() + leaseMs);
  }

  lease(id: string, untilMs: number): Promise<void> {
    const remote = this.#members.get(id)?.remote;
    if (remote) this.#pausedBecause.delete(remote);
    return briefly(this.#fleet.want(id, "running", untilMs));
  }

  pause(id: string, because: string, isStopping = false): Promise<void> {
    const remote = this.#members.get(id)?.remote;
    if (remote) this.#pausedBecause.set(remote, because);
    return briefly(this.#fleet.want(id, isStopping ? "stopped" : "paused"));
  }

  destroy(id: string): Promise<void> {
    return briefly(this.#fleet.want(id, "gone"));
  }

  /** `pause` has done the first two already, and it is resumed by its lease, which sets the deadline. */
  async stop(): Promise<void> {}
  async saveToDisk(): Promise<void> {}
  async load(): Promise<void> {}

  updateImage(): never {
    throw this.#lacks("image updates");
  }

  rollBack(): never {
    throw this.#lacks("rollbacks");
  }

  measureSpace(): never {
    throw this.#lacks("sizes");
  }

  async snapshot(id: string, { id: snapshotId, withMemory: isWanted }: SnapshotUse) {
    const withMemory = isWanted && this.#options.vendor.abilities.snapshots === "memory";
    const request = { name: this.#fleet.nameOf(snapshotId), withMemory };
    const take = async (adapter: Adapter, remoteId: string) => adapter.snapshot?.(remoteId, request);
    const remoteId = await this.#use(id, "take a snapshot", take, SLOW_CALL_MS);
    if (!remoteId) throw this.#lacks("snapshots");
    const kept = this.#members.enlist({ ...this.#draft(snapshotId, "snapshot"), remoteId, state: "running" });
    await this.#members.save(kept.remote);
    return { hasMemory: withMemory, sizeBytes: 0 };
  }

  /** The timers expire snapshots one by one, so a provider that is behind with one end is not waited for again. */
  async removeSnapshot(snapshotId: string): Promise<void> {
    const isBehind = this.hosting.isEnding;
    const removal = this.#fleet.want(snapshotId, "gone");
    if (isBehind) removal.catch((err: unknown) => this.#options.log.error({ err }, "cannot remove a snapshot"));
    else await briefly(removal);
  }

  async snapshotIds(): Promise<string[]> {
    return this.#idsOf("snapshot");
  }

  async ids(): Promise<string[]> {
    return this.#idsOf("sandbox");
  }

  /** From the records alone, so that looking never wakes it and a provider that is down loses nothing. */
  async condition(id: string): Promise<Condition | undefined> {
    const remote = await this.#members.read(id);
    if (!remote || remote.wanted === "gone") return undefined;
    const memory = remote.state === "paused" ? "on_disk" : remote.state === "stopped" ? "none" : "resident";
    const saveFailure =
      remote.wanted !== "running" && memory === "resident" ? `${this.hosting.title} has not confirmed it yet.` : null;
    return {
      crashes: 0,
      lastCrash: null,
      starved: false,
      lastRefusalMs: 0,
      activeAtMs: Date.now(),
      memory,
      saveFailure,
    };
  }

  /** Nothing can be read from outside, so a hosted session is billed for its whole shape. */
  async meter() {
    return { cpuUs: 0, awakeMs: 0, diskBytes: 0 };
  }

  computer(id: string): Computer {
    const remote = this.#members.get(id)?.remote;
    const computer =
      (remote && this.#computers.get(remote)) ??
      hostedComputer({ title: this.hosting.title, use: (doing, work) => this.#use(id, doing, work) });
    if (remote) this.#computers.set(remote, computer);
    return computer;
  }

  /** One whose network cannot be brought in line, as when its key has been narrowed, is ended. */
  async setEgress(id: string, { network: asked }: Egress): Promise<void> {
    const remote = await this.#members.read(id);
    if (remote?.wanted !== "running" || !remote.remoteId) return;
    try {
      const network = hostedNetwork(asked, this.hosting.title, this.#options.vendor.abilities);
      if (JSON.stringify(network) === remote.network) return;
      // Until it is confirmed, the provider may have either.
      await this.#noteNetwork(id, null);
      await this.#setNetwork(id, network);
      await this.#noteNetwork(id, network);
    } catch (err) {
      // It has been put to rest meanwhile, and gets its network when it is resumed.
      if (hasCode(err, "sandbox_paused")) return;
      // Its record still differs from what is asked, so reconciliation tries again.
      if (hasCode(err, "database_unavailable")) throw err;
      this.#options.log.warn({ err, sandbox: id }, "ending a sandbox whose network cannot be changed");
      await this.destroy(id);
    }
  }

  async collectConnections(): Promise<[]> {
    return [];
  }

  async #noteNetwork(id: string, network: HostedNetwork | null): Promise<void> {
    const member = this.#members.get(id);
    if (member) await this.#members.change(member, { network: JSON.stringify(network) });
  }

  async #setNetwork(id: string, network: HostedNetwork, [delayMs, ...later] = NETWORK_RETRIES_MS): Promise<void> {
    try {
      await this.#use(id, "change the network", async (adapter, remoteId) => {
        if (!adapter.setNetwork) throw this.#lacks("changes of network");
        await adapter.setNetwork(remoteId, network);
      });
    } catch (error) {
      if (delayMs === undefined || !hasCode(error, "at_capacity", "provider_failed")) throw error;
      await sleep(delayMs);
      await this.#setNetwork(id, network, later);
    }
  }

  #lacks(what: string): CorralError {
    return new CorralError("unsupported", `A sandbox at ${this.hosting.title} has no ${what}. Use local for that.`);
  }

  #draft(id: string, kind: Remote["kind"]): Remote {
    return {
      ...{ id, service: this.#options.vendor.name, kind, remoteId: null, wanted: "running", state: "unknown" },
      ...{ deadlineMs: null, network: "null", hourMicros: 0, ranMs: 0, runningSinceMs: null, createdAtMs: Date.now() },
    } as Remote;
  }

  async #idsOf(kind: Remote["kind"]): Promise<string[]> {
    await this.#members.readAll();
    return this.#members.remotes.flatMap((remote) =>
      remote.kind === kind && remote.wanted !== "gone" ? remote.id : [],
    );
  }

  /** At some providers any call wakes a sandbox, so none is made on one that is not meant to run. */
  #runningId(id: string): string {
    const remote = this.#members.get(id)?.remote;
    if (!remote?.remoteId || remote.wanted === "gone") {
      throw new CorralError("sandbox_ended", `The sandbox ${id} has ended at ${this.hosting.title}. Create another.`);
    }
    if (remote.wanted === "running") return remote.remoteId;
    throw new CorralError(
      "sandbox_paused",
      this.#pausedBecause.get(remote) ?? `The sandbox ${id} is paused. Resume it.`,
    );
  }

  async #use<Result>(
    id: string,
    doing: string,
    work: (adapter: Adapter, remoteId: string) => Promise<Result>,
    timeoutMs?: number,
  ): Promise<Result> {
    await this.#members.read(id);
    this.#runningId(id);
    await this.#fleet.settle(id);
    const [connection, remoteId] = [this.hosting.connected(), this.#runningId(id)];
    try {
      return await connection.call((adapter) => work(adapter, remoteId), timeoutMs);
    } catch (error) {
      if (!(error instanceof CorralError) && kindOf(error) !== "busy") await this.#fleet.checkOn(id);
      this.#runningId(id);
      throw connection.explain(error, doing);
    }
  }
}
