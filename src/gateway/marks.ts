import type { Peers } from "../contract/peers.ts";

/** The ids of things that a call is still seeing to, on this server or another. Reconciliation leaves them alone. */
export class Marks {
  readonly #peers: Peers;
  readonly #marks = new Map<string, Disposable>();

  constructor(peers: Peers) {
    this.#peers = peers;
  }

  /** On this server. */
  get size(): number {
    return this.#marks.size;
  }

  async add(id: string): Promise<void> {
    this.#marks.set(id, await this.#peers.mark(id));
  }

  delete(id: string): void {
    this.#marks.get(id)?.[Symbol.dispose]();
    this.#marks.delete(id);
  }

  /** Also true while the other servers cannot be asked. */
  async has(id: string): Promise<boolean> {
    return this.#marks.has(id) || !this.#peers.isSettled || this.#peers.isHeldElsewhere(id);
  }
}
