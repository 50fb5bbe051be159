import type { Peers } from "../contract/peers.ts";

/** Snapshots and volumes that have files and no record yet, or never will. A sweep leaves them alone. */
export class Unrecorded {
  readonly #peers: Peers;
  readonly #marks = new Map<string, Disposable>();

  constructor(peers: Peers) {
    this.#peers = peers;
  }

  async add(id: string): Promise<void> {
    this.#marks.set(id, await this.#peers.mark(id));
  }

  delete(id: string): void {
    this.#marks.get(id)?.[Symbol.dispose]();
    this.#marks.delete(id);
  }

  async has(id: string): Promise<boolean> {
    return this.#marks.has(id) || !this.#peers.isSettled || this.#peers.isHeldElsewhere(id);
  }
}
