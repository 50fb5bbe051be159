import type { Shape } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import type { Hosting, Login, Remote, RemoteBook } from "../../contract/hosted.ts";
import type { Logger } from "../../contract/logger.ts";
import { Connection } from "./connection.ts";
import { Fleet } from "./fleet.ts";
import { Members } from "./members.ts";
import { kindOf, type Vendor } from "./vendor.ts";

const TEND_MS = 250;
/** Among several servers, each round reads the records. */
const SHARED_TEND_MS = 1000;
/** The operator is waiting for a login to be checked. */
const STATUS_LIMIT_MS = 5000;

export interface HostedOptions {
  vendor: Vendor;
  prefix: string;
  book: RemoteBook;
  sweepMs: number;
  maxRetentionMs: number;
  log: Logger;
}

/** The operator's account at one provider: its login, and the timer that tends its fleet while there is one. */
export class HostedAccount implements Hosting {
  readonly members: Members;
  readonly fleet: Fleet;
  readonly #options: HostedOptions;
  #connection: Connection | undefined;
  #timer: NodeJS.Timeout | undefined;
  #sweepAtMs = 0;
  #isReading = false;

  constructor(options: HostedOptions, open: Remote[]) {
    const forget = (remoteId: string) => this.#connection?.forget(remoteId);
    this.#options = options;
    this.members = new Members({ service: options.vendor.name, book: options.book, forget }, open);
    this.fleet = new Fleet({ ...options, members: this.members, connection: () => this.connected() });
  }

  get title(): string {
    return this.#options.vendor.title;
  }

  get isConnected(): boolean {
    return this.#connection !== undefined;
  }

  get openCount(): number {
    return this.members.remotes.length;
  }

  get isEnding(): boolean {
    return this.members.remotes.some(({ wanted }) => wanted === "gone");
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
    return this.fleet.isStranded(id);
  }

  refresh(): Promise<void> {
    return this.members.readAll();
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

  connected(): Connection {
    if (this.#connection) return this.#connection;
    const message = `This server has no token for ${this.title}. Its operator stores one with: corral services connect`;
    throw new CorralError("not_set_up", `${message} ${this.#options.vendor.name}`);
  }

  /** Another account would say that the open sandboxes do not exist, and they would run on with nobody to end them. */
  async #requireSameAccount(next: Connection): Promise<void> {
    await this.members.readAll();
    const remoteId = this.members.remotes.findLast((each) => each.kind === "sandbox" && each.remoteId)?.remoteId;
    if (!remoteId) return;
    const sees = (connection: Connection | undefined) =>
      connection
        ?.call((adapter) => adapter.status(remoteId), STATUS_LIMIT_MS)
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
    const connection = this.connected();
    this.fleet.tend();
    if (Date.now() < this.#sweepAtMs) return;
    this.#sweepAtMs = Number.POSITIVE_INFINITY;
    this.fleet
      .sweep()
      .catch((error: unknown) => log.warn({}, connection.explain(error, "list its sandboxes").message))
      .finally(() => {
        this.#sweepAtMs = Date.now() + sweepMs;
      });
  }
}
