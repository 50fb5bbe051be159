import { createHash } from "node:crypto";
import { SEED } from "./settings.ts";

/** Each name has throws of its own, so what one lifecycle does never depends on another. */
export class Dice {
  #throws = 0;

  constructor(readonly name: string) {}

  bytes(outputLength: number) {
    return createHash("shake128", { outputLength })
      .update(`${SEED} ${this.name} ${this.#throws++}`)
      .digest();
  }

  /** Both ends included. */
  between(least: number, most: number) {
    return least + (this.bytes(4).readUInt32LE() % (most - least + 1));
  }

  oneIn(count: number) {
    return this.between(1, count) === 1;
  }

  pick<Item>(items: readonly Item[]) {
    return items[this.between(0, items.length - 1)];
  }

  /** One of the names, each as often as its weight says. */
  weighted<Name extends string>(weights: Record<Name, number>) {
    return this.pick(
      Object.entries<number>(weights).flatMap(([name, weight]) => Array<Name>(weight).fill(name as Name)),
    );
  }
}
