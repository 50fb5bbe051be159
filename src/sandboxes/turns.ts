import { ALONE, type Peers } from "../contract/peers.ts";

/**
 * Changes to one sandbox take turns, so that its provider hears of them in the order that the database did. With
 * `peers`, that holds across servers.
 */
export class Turns {
  readonly #peers: Peers;
  readonly #last = new Map<string, Promise<unknown>>();

  constructor(peers = ALONE) {
    this.#peers = peers;
  }

  take<Result>(sandboxId: string, change: () => Promise<Result>): Promise<Result> {
    return this.#queue(sandboxId, async () => {
      using _lock = await this.#peers.lock(sandboxId);
      return await change();
    });
  }

  /** Does nothing if it would have to wait. */
  async takeIfFree(sandboxId: string, change: () => Promise<void>): Promise<void> {
    if (this.isBusy(sandboxId)) return;
    await this.#queue(sandboxId, async () => {
      using lock = await this.#peers.tryLock(sandboxId);
      if (lock) await change();
    });
  }

  /** On this server. */
  isBusy(sandboxId: string): boolean {
    return this.#last.has(sandboxId);
  }

  async isBusyAnywhere(sandboxId: string): Promise<boolean> {
    return this.isBusy(sandboxId) || this.#peers.isHeldElsewhere(sandboxId);
  }

  async #queue<Result>(sandboxId: string, change: () => Promise<Result>): Promise<Result> {
    const turn = (this.#last.get(sandboxId) ?? Promise.resolve()).then(change, change);
    this.#last.set(sandboxId, turn);
    try {
      return await turn;
    } finally {
      if (this.#last.get(sandboxId) === turn) this.#last.delete(sandboxId);
    }
  }
}
