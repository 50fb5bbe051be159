import { setTimeout as sleep } from "node:timers/promises";
import type { Computer, Condition, Order, Shape, SnapshotUse } from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import type { HostedNetwork, Hosting, Login, Remote, RemoteBook } from "../../contract/hosted.ts";
import { isImageName } from "../../contract/image-names.ts";
import type { Logger } from "../../contract/logger.ts";
import type { Egress } from "../../contract/network.ts";
import type { Capabilities, Provider } from "../provider.ts";
import { Connection } from "./connection.ts";
import { Fleet, SLOW_CALL_MS } from "./fleet.ts";
import { hostedComputer } from "./guest/computer.ts";
import { hostedNetwork } from "./network.ts";
import { type Adapter, kindOf, type Vendor } from "./vendor.ts";

const TEND_MS = 250;
/** Among several servers, each round reads the records. */
const SHARED_TEND_MS = 1000;
/** A caller waits this long for a change of state, which is then carried on without it. */
const PATIENCE_MS = 5000;
const NETWORK_RETRIES_MS = [250, 1000];

export interface HostedOptions {
  vendor: Vendor;
  prefix: string;
  book: RemoteBook;
  sweepMs: number;
  maxRetentionMs: number;
  log: Logger;
}

const briefly = (work: Promise<void>) => Promise.race([work, sleep(PATIENCE_MS, undefined, { ref: false })]);

/** Sandboxes at one hosted provider. */
export class HostedProvider implements Provider, Hosting {
  readonly capabilities: Capabilities;
  readonly hosting: Hosting = this;
  readonly #options: HostedOptions;
  readonly #fleet: Fleet;
  readonly #computers = new Map<string, Computer>();
  readonly #pausedBecause = new Map<string, string>();
  #connection: Connection | undefined;
  #timer: NodeJS.Timeout | undefined;
  #sweepAtMs = 0;
  #isReading = false;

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
    const forget = (remoteId: string) => this.#connection?.forget(remoteId);
    this.#fleet = new Fleet({ ...options, connection: () => this.#connected(), forget }, open);
  }

  static async open(options: HostedOptions): Promise<HostedProvider> {
    return new HostedProvider(options, await options.book.open(options.vendor.name));
  }

  get title(): string {
    return this.#options.vendor.title;
  }

  get isConnected(): boolean {
    return this.#connection !== undefined;
  }

  get openCount(): number {
    return this.#fleet.remotes.length;
  }

  get isEnding(): boolean {
    return this.#fleet.remotes.some(({ wanted }) => wanted === "gone");
  }

  get volumes(): never {
    throw this.#lacks("Corral's volumes");
  }

  get backups(): never {
    throw this.#lacks("backups");
  }

  shapeFor(asked: Partial<Shape>): Shape {
    const shape = this.#options.vendor.shapeFor(asked, this.#connection?.settings);
    if (shape) return shape;
    throw new CorralError(
      "unsupported",
      `${this.title} sells no sandbox that large. Ask for less, or use another service.`,
    );
  }

  async check(login: Login): Promise<void> {
    const connection = new Connection(this.#options.vendor, login, this.#options.prefix);
    try {
      await connection.adapter();
      await this.#requireSameAccount(connection);
    } catch (error) {
      throw connection.explain(error, "take that login");
    } finally {
      await connection.close();
    }
  }

  isStranded(id: string): boolean {
    return this.#fleet.isStranded(id);
  }

  async refresh(): Promise<void> {
    await this.#fleet.readAll();
    for (const kept of [this.#computers, this.#pausedBecause]) {
      for (const id of kept.keys()) if (!this.#fleet.find(id)) kept.delete(id);
    }
  }

  /** With a login, it sweeps at once and from then on. */
  connect(login: Login | undefined): void {
    clearInterval(this.#timer);
    void this.#connection?.close();
    this.#connection = login && new Connection(this.#options.vendor, login, this.#options.prefix);
    this.#sweepAtMs = 0;
    const [tend, periodMs] = this.#options.book.shared ? [this.#tendShared, SHARED_TEND_MS] : [this.#tend, TEND_MS];
    this.#timer = login && setInterval(tend.bind(this), periodMs).unref();
  }

  async create({ id, template, shape, leaseMs, snapshot, hosted }: Order): Promise<void> {
    if (!hosted) throw new Error("the order is not for a hosted provider");
    const network = hostedNetwork(hosted.network, this.title, this.#options.vendor.abilities);
    const snapshotId = snapshot && (await this.#fleet.read(snapshot.id))?.remoteId;
    if (snapshot && !snapshotId)
      throw new CorralError("snapshot_not_found", `${this.title} has lost the snapshot. Delete it.`);
    const draft = { ...this.#draft(id, "sandbox"), network: JSON.stringify(network), hourMicros: hosted.hourMicros };
    await this.#fleet.create(draft, {
      ...{ name: this.#fleet.nameOf(id), shape, gpu: hosted.gpu, network, snapshotId: snapshotId ?? undefined },
      ...{ image: !snapshot && isImageName(template) ? template : undefined },
      ...{ deadlineInMs: leaseMs, pausesAtDeadline: hosted.isSession },
    });
    await this.lease(id, Date.now() + leaseMs);
  }

  lease(id: string, untilMs: number): Promise<void> {
    this.#pausedBecause.delete(id);
    return briefly(this.#fleet.want(id, "running", untilMs));
  }

  pause(id: string, because: string, isStopping = false): Promise<void> {
    this.#pausedBecause.set(id, because);
    return briefly(this.#fleet.want(id, isStopping ? "stopped" : "paused"));
  }

  destroy(id: string): Promise<void> {
    this.#computers.delete(id);
    this.#pausedBecause.delete(id);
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
    await this.#fleet.add({ ...this.#draft(snapshotId, "snapshot"), remoteId, state: "running" });
    return { hasMemory: withMemory, sizeBytes: 0 };
  }

  /** The timers expire snapshots one by one, so a provider that is behind with one end is not waited for again. */
  async removeSnapshot(snapshotId: string): Promise<void> {
    const isBehind = this.isEnding;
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
    const remote = await this.#fleet.read(id);
    if (!remote || remote.wanted === "gone") return undefined;
    const memory = remote.state === "paused" ? "on_disk" : remote.state === "stopped" ? "none" : "resident";
    const saveFailure =
      remote.wanted !== "running" && memory === "resident" ? `${this.title} has not confirmed it yet.` : null;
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
    const computer =
      this.#computers.get(id) ??
      hostedComputer({ title: this.title, use: (doing, work, timeoutMs) => this.#use(id, doing, work, timeoutMs) });
    if (this.#fleet.find(id)) this.#computers.set(id, computer);
    return computer;
  }

  /** One whose network cannot be brought in line, as when its key has been narrowed, is ended. */
  async setEgress(id: string, { network: asked }: Egress): Promise<void> {
    const remote = await this.#fleet.read(id);
    if (remote?.wanted !== "running" || !remote.remoteId) return;
    try {
      const network = hostedNetwork(asked, this.title, this.#options.vendor.abilities);
      if (JSON.stringify(network) === remote.network) return;
      // Until it is confirmed, the provider may have either.
      await this.#fleet.note(id, { network: "null" });
      await this.#setNetwork(id, network);
      await this.#fleet.note(id, { network: JSON.stringify(network) });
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

  /** Another account would say that the open sandboxes do not exist, and they would run on with nobody to end them. */
  async #requireSameAccount(next: Connection): Promise<void> {
    await this.#fleet.readAll();
    const remoteId = this.#fleet.remotes.findLast((each) => each.kind === "sandbox" && each.remoteId)?.remoteId;
    if (!remoteId) return;
    const sees = (connection: Connection | undefined) =>
      connection
        ?.call((adapter) => adapter.status(remoteId), PATIENCE_MS)
        .then(
          (status) => status !== "gone",
          (error: unknown) => (kindOf(error) === "gone" ? false : undefined),
        );
    if ((await sees(next)) !== false || !(await sees(this.#connection))) return;
    throw new CorralError(
      "invalid_request",
      `That login cannot see the sandboxes that are open at ${this.title}. Close them first, or give one of their account.`,
    );
  }

  #lacks(what: string): CorralError {
    return new CorralError("unsupported", `A sandbox at ${this.title} has no ${what}. Use local for that.`);
  }

  #connected(): Connection {
    if (this.#connection) return this.#connection;
    const message = `This server has no token for ${this.title}. Its operator stores one with: corral services connect`;
    throw new CorralError("not_set_up", `${message} ${this.#options.vendor.name}`);
  }

  #draft(id: string, kind: Remote["kind"]): Remote {
    return {
      ...{ id, service: this.#options.vendor.name, kind, remoteId: null, wanted: "running", state: "unknown" },
      ...{ deadlineMs: null, network: "null", hourMicros: 0, ranMs: 0, runningSinceMs: null, createdAtMs: Date.now() },
    } as Remote;
  }

  async #idsOf(kind: Remote["kind"]): Promise<string[]> {
    await this.#fleet.readAll();
    return this.#fleet.remotes.flatMap((remote) => (remote.kind === kind && remote.wanted !== "gone" ? remote.id : []));
  }

  /** At some providers any call wakes a sandbox, so none is made on one that is not meant to run. */
  #runningId(id: string): string {
    const remote = this.#fleet.find(id);
    if (!remote?.remoteId || remote.wanted === "gone") {
      throw new CorralError("sandbox_ended", `The sandbox ${id} has ended at ${this.title}. Create another.`);
    }
    if (remote.wanted === "running") return remote.remoteId;
    throw new CorralError("sandbox_paused", this.#pausedBecause.get(id) ?? `The sandbox ${id} is paused. Resume it.`);
  }

  async #use<Result>(
    id: string,
    doing: string,
    work: (adapter: Adapter, remoteId: string) => Promise<Result>,
    timeoutMs?: number,
  ): Promise<Result> {
    await this.#fleet.read(id);
    this.#runningId(id);
    await this.#fleet.settle(id);
    const [connection, remoteId] = [this.#connected(), this.#runningId(id)];
    try {
      return await connection.call((adapter) => work(adapter, remoteId), timeoutMs);
    } catch (error) {
      if (!(error instanceof CorralError) && kindOf(error) !== "busy") await this.#fleet.checkOn(id);
      this.#runningId(id);
      throw connection.explain(error, doing);
    }
  }

  /** Only the leader tries again and sweeps. */
  async #tendShared(): Promise<void> {
    if (this.#isReading) return;
    this.#isReading = true;
    try {
      await this.refresh();
      if (this.isConnected && this.#options.book.shared?.peers.leads) this.#tend();
    } catch (err) {
      this.#options.log.debug({ err }, "cannot read the records of hosted sandboxes");
    } finally {
      this.#isReading = false;
    }
  }

  #tend(): void {
    const { sweepMs, log } = this.#options;
    const connection = this.#connected();
    this.#fleet.tend();
    if (Date.now() < this.#sweepAtMs) return;
    this.#sweepAtMs = Number.POSITIVE_INFINITY;
    this.#fleet
      .sweep()
      .catch((error: unknown) => log.warn({}, connection.explain(error, "list its sandboxes").message))
      .finally(() => {
        this.#sweepAtMs = Date.now() + sweepMs;
      });
  }
}
