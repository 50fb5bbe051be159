/** How many of something each id has under way. An id that has none takes no memory. */
export class Tally {
  readonly #counts = new Map<string, number>();

  of(id: string): number {
    return this.#counts.get(id) ?? 0;
  }

  /** Counts one more until the result is disposed of, which must happen only once. */
  add(id: string): Disposable {
    this.#counts.set(id, this.of(id) + 1);
    return {
      [Symbol.dispose]: () => {
        if (this.of(id) > 1) this.#counts.set(id, this.of(id) - 1);
        else this.#counts.delete(id);
      },
    };
  }
}
