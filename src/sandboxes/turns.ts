/** Changes to one sandbox take turns, so that its provider hears of them in the order that the database did. */
export class Turns {
  readonly #last = new Map<string, Promise<unknown>>();

  async take<Result>(sandboxId: string, change: () => Promise<Result>): Promise<Result> {
    const turn = (this.#last.get(sandboxId) ?? Promise.resolve()).then(change, change);
    this.#last.set(sandboxId, turn);
    try {
      return await turn;
    } finally {
      if (this.#last.get(sandboxId) === turn) this.#last.delete(sandboxId);
    }
  }

  isBusy(sandboxId: string): boolean {
    return this.#last.has(sandboxId);
  }
}
