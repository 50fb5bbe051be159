import type { Logger } from "../contract/logger.ts";
import type { Box } from "./box.ts";

/** A boot would compete with the first command of the sandbox that was just taken. */
const REFILL_DELAY_MS = 150;
const RETRY_DELAY_MS = 5000;

export interface PoolOptions {
  size: number;
  /** Resolves to undefined when the machine has better things to do. */
  make(): Promise<Box | undefined>;
  discard(box: Box): void;
  log: Logger;
}

/** Booted, frozen sandboxes of one template and shape. None has ever run a caller's code. */
export class Pool {
  readonly #options: PoolOptions;
  #ready: Box[] = [];
  #timer: NodeJS.Timeout | undefined;
  #filling: Promise<void> | undefined;
  #isStopped = false;

  constructor(options: PoolOptions) {
    this.#options = options;
  }

  get ready(): readonly Box[] {
    return this.#ready;
  }

  take(): Box | undefined {
    for (const box of this.#ready) if (!box.isAlive) this.#options.discard(box);
    this.#ready = this.#ready.filter((box) => box.isAlive);
    this.fillAfter(REFILL_DELAY_MS);
    return this.#ready.shift();
  }

  fillAfter(delayMs: number): void {
    if (this.#isStopped || this.#timer || this.#filling) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#filling = this.#addOne();
    }, delayMs).unref();
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    await this.#filling;
    for (const box of this.#ready.splice(0)) this.#options.discard(box);
  }

  async #addOne(): Promise<void> {
    const { size, make, log } = this.#options;
    let delayMs = 0;
    try {
      const box = await (this.#ready.length < size ? make() : undefined);
      if (box) this.#ready.push(box);
      else delayMs = REFILL_DELAY_MS;
    } catch (err) {
      log.error({ err }, "cannot boot a sandbox for the pool");
      delayMs = RETRY_DELAY_MS;
    }
    this.#filling = undefined;
    if (this.#ready.length < size) this.fillAfter(delayMs);
  }
}
