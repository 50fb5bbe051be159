import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "./client.ts";
import { Dice } from "./dice.ts";
import type { Fault } from "./faults.ts";
import { LIFECYCLE_WEIGHTS, LIFECYCLES, visit } from "./lifecycles.ts";
import { CLIENTS } from "./settings.ts";
import type { Subject } from "./subject.ts";

/** One that has found this many has nothing more to say. */
const MAX_FAILURES = 25;
const LIFECYCLES_PER_VISIT = 40;

/** Customers at work side by side, with faults falling among them. */
export class Crowd {
  readonly failures: string[] = [];
  begun = 0;

  constructor(
    readonly client: Client,
    /** Sandboxes that live through it all. */
    readonly residents: Subject[],
  ) {}

  /** Until `total` lifecycles have ended. Each fault strikes about once in as many lifecycles as `rarity` says. */
  async run(total: number, rarity: Partial<Record<Fault, number>>) {
    let [strikes, visits] = [Promise.resolve(), Promise.resolve()];
    const customer = async () => {
      while (this.begun < total && this.failures.length < MAX_FAILURES) {
        const number = ++this.begun;
        const fate = new Dice(`fate ${number}`);
        for (const [fault, count] of Object.entries(rarity)) {
          if (!fate.oneIn(count)) continue;
          const strike = () => sleep(fate.between(0, 300)).then(() => this.client.faults.strike(fault as Fault, fate));
          strikes = strikes.then(() => this.attempt(fault, strike));
        }
        if (number % LIFECYCLES_PER_VISIT === 0) {
          visits = visits.then(() => this.attempt("a resident", () => visit(fate.pick(this.residents))));
        }
        const dice = new Dice(`lifecycle ${number}`);
        const kind = dice.weighted(LIFECYCLE_WEIGHTS);
        await this.attempt(`${dice.name} (${kind})`, () => LIFECYCLES[kind](this.client, dice));
      }
    };
    await Promise.all(Array.from({ length: CLIENTS }, customer));
    await Promise.all([strikes, visits]);
  }

  async attempt(name: string, work: () => Promise<unknown>) {
    try {
      await work();
    } catch (error) {
      const place = /soak\/(lifecycles|mischief)\.ts:\d+/.exec(error.stack)?.[0] ?? "";
      this.failures.push(`${new Date().toISOString()} ${name} ${place}: ${error.message.slice(0, 1000)}`);
      console.error(this.failures.at(-1));
    }
  }
}
