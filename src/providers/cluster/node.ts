/** One worker, as one replica sees it. */
import type { SecureContext } from "node:tls";
import { messageOf } from "../../contract/errors.ts";
import type { Logger } from "../../contract/logger.ts";
import { NODE_PROTOCOL, type NodeReport } from "../../contract/nodes.ts";
import { Caller, Unreachable } from "../../worker/wire/caller.ts";
import { type Line, serviceOver } from "../../worker/wire/service.ts";

const REPORT_MS = 500;
/** No new call goes to a worker that has been silent this long. Those under way get longer, since it may be only busy. */
const DOUBT_MS = 4000;
const HANG_UP_MS = 12_000;
/** Leases are times of day, which a worker must read as a replica does. */
export const CLOCK_SLACK_MS = 2000;

export class Node implements Line {
  readonly address: string;
  readonly service = serviceOver(this);
  /** The latest. This replica's own creates are added to it until the next. */
  report: NodeReport | undefined;
  hasWrongClock = false;
  readonly #caller: Caller;
  readonly #log: Logger;
  #askedAtMs: number | undefined;
  #hasAnswered: boolean | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(address: string, identity: SecureContext, log: Logger) {
    this.address = address;
    this.#caller = new Caller(address, identity);
    this.#log = log;
  }

  get name(): string {
    return this.report?.node ?? "";
  }

  get poolReady(): number {
    return Object.values(this.report?.warm ?? {}).reduce((sum, count) => sum + count, 0);
  }

  get isReachable(): boolean {
    return this.#hasAnswered === true && Date.now() - (this.#askedAtMs ?? Date.now()) < DOUBT_MS;
  }

  call(method: string, args: unknown[]): Promise<unknown> {
    return this.#caller.call(method, args);
  }

  stream(method: string, args: unknown[]): AsyncIterable<unknown> {
    return this.#caller.stream(method, args);
  }

  /** Resolves after the first report or failure, and goes on asking. */
  async watch(): Promise<void> {
    const hangUp = setTimeout(() => this.#caller.hangUp(), this.#hasAnswered ? HANG_UP_MS : DOUBT_MS);
    const askedAtMs = Date.now();
    this.#askedAtMs = askedAtMs;
    try {
      this.#take(await this.service.report(), askedAtMs);
    } catch (error) {
      const cause = error instanceof Unreachable ? this.#caller.failure || "it does not answer" : messageOf(error);
      if (this.#hasAnswered !== false && !this.#isClosed) this.#note("warn", "a worker is out of reach", cause);
      this.#hasAnswered = false;
    }
    clearTimeout(hangUp);
    this.#askedAtMs = undefined;
    if (!this.#isClosed) this.#timer = setTimeout(() => void this.watch(), REPORT_MS).unref();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#caller.hangUp();
  }

  #take(report: NodeReport, askedAtMs: number): void {
    if (report.protocol !== NODE_PROTOCOL) throw new Error(`it speaks version ${report.protocol} of the protocol`);
    this.report = report;
    if (!this.#hasAnswered) this.#note("info", "a worker is in reach");
    this.#hasAnswered = true;
    this.#caller.failure = "";
    const isWrong = report.nowMs < askedAtMs - CLOCK_SLACK_MS || report.nowMs > Date.now() + CLOCK_SLACK_MS;
    if (isWrong && !this.hasWrongClock) this.#note("warn", "a worker's clock is wrong, so it gets no sandboxes");
    this.hasWrongClock = isWrong;
  }

  #note(level: "info" | "warn", message: string, cause?: string): void {
    this.#log[level]({ node: this.name, address: this.address, cause }, message);
  }
}
