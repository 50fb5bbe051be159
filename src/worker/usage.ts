import type { Gauges, Meter } from "../contract/computer.ts";
import type { Body } from "./state/body.ts";

/** What one sandbox has used, and is using. */
export class Usage {
  readonly #body: Body;
  readonly #isThawed: () => boolean;
  #awake = { totalMs: 0, countedAtMs: 0, isNow: false };
  #lastGauges: { gauges: Gauges; awakeMs: number; isAlive: boolean } | undefined;

  constructor(body: Body, isThawed: () => boolean) {
    this.#body = body;
    this.#isThawed = isThawed;
  }

  /** Must be called whenever it is frozen or thawed. */
  countAwakeTime(): void {
    const { totalMs, countedAtMs, isNow } = this.#awake;
    const nowMs = performance.now();
    this.#awake = { totalMs: totalMs + (isNow ? nowMs - countedAtMs : 0), countedAtMs: nowMs, isNow: this.#isThawed() };
  }

  /** What it had been awake for on the machine that it came from. */
  carryAwakeTime(awakeMs: number): void {
    this.#awake.totalMs += awakeMs;
  }

  meter(): Meter {
    this.countAwakeTime();
    return { cpuUs: this.#body.cpuUs(), awakeMs: Math.round(this.#awake.totalMs), diskBytes: this.#body.diskBytes() };
  }

  /** A guest that has stayed frozen is not read again. */
  gauges(): Gauges {
    const body = this.#body;
    const [last, awakeMs, isAlive] = [this.#lastGauges, this.#awake.totalMs, body.run !== undefined];
    const isStill = !this.#isThawed() && !body.isBusy;
    if (isStill && last?.awakeMs === awakeMs && last.isAlive === isAlive) {
      // What it wrote may still be on its way to the disk.
      return isAlive ? { ...last.gauges, diskBytes: body.diskBytes() } : last.gauges;
    }
    const gauges = body.gauges();
    this.#lastGauges = isStill ? { gauges, awakeMs, isAlive } : undefined;
    return gauges;
  }

  /** For one that has changed without running. */
  forgetGauges(): void {
    this.#lastGauges = undefined;
  }
}
