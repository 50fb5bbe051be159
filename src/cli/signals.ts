import { constants } from "node:os";
import { abandonOutput } from "./output.ts";

/** Corral itself failed, as opposed to the command that it ran. `timeout` and `docker` use the same code. */
export const EXIT_FAILURE = 125;

/** How long a command has to end after SIGTERM or SIGHUP. */
const GRACE_MS = 5000;
const HANDLED = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** Windows has no number for SIGPIPE. */
export const exitCodeFor = (signal: NodeJS.Signals): number => 128 + (constants.signals[signal] ?? 13);

/**
 * Takes over Ctrl-C and its kin, so that there is time to clean up. The first goes to the running command, if there
 * is one; otherwise, or at the next, `signal` fires. One more after that ends the CLI on the spot.
 */
export class Interrupts {
  /** Set while a command runs. */
  forward: ((name: NodeJS.Signals) => Promise<void>) | undefined;
  readonly #stop = new AbortController();
  #received: NodeJS.Signals | undefined;
  #stoppedAt = 0;

  constructor() {
    for (const name of HANDLED) process.on(name, () => this.#handle(name));
  }

  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  /** Runs `work`, and turns its being interrupted into the exit code that a shell would give. */
  async guard(work: () => Promise<number>): Promise<number> {
    try {
      return await work();
    } catch (error) {
      if (this.#received && this.signal.aborted) return exitCodeFor(this.#received);
      throw error;
    }
  }

  #handle(name: NodeJS.Signals): void {
    if (this.signal.aborted) {
      // A wrapper such as npm or timeout may deliver one signal twice, and must not cut the clean-up short.
      if (Date.now() - this.#stoppedAt > 1000) process.exit(exitCodeFor(name));
      return;
    }
    const first = this.#received === undefined;
    this.#received = name;
    if (!first || !this.forward) {
      this.#giveUp();
      return;
    }
    this.forward(name).catch(() => this.#giveUp());
    // A program may handle Ctrl-C and go on, but the others mean that nobody is waiting any more.
    if (name !== "SIGINT") setTimeout(() => this.#giveUp(), GRACE_MS).unref();
  }

  #giveUp(): void {
    this.#stoppedAt = Date.now();
    abandonOutput();
    this.#stop.abort();
  }
}
