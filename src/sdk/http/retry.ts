import { hasCode } from "../../contract/errors.ts";
import { sleep } from "../abort.ts";

const FIRST_DELAY_MS = 25;
const LONGEST_DELAY_MS = 1000;

/** Failures that pass by themselves: a dropped connection, or a server that is restarting. */
export const isPassing = (error: unknown): boolean =>
  hasCode(error, "connection_failed", "sandbox_unavailable", "shutting_down", "database_unavailable");

/** Paces the attempts through one outage, and gives up when it has lasted `limitMs`. */
export class Backoff {
  readonly #limitMs: number;
  #since: number | undefined;

  constructor(limitMs: number) {
    this.#limitMs = limitMs;
  }

  reset(): void {
    this.#since = undefined;
  }

  /** Waits until the next attempt is due, or throws `error` if there will be none. */
  async after(error: unknown, signal?: AbortSignal): Promise<void> {
    this.#since ??= performance.now();
    const elapsedMs = performance.now() - this.#since;
    if (elapsedMs >= this.#limitMs) throw error;
    await sleep(Math.min(FIRST_DELAY_MS + elapsedMs / 2, LONGEST_DELAY_MS), signal);
  }
}

export async function retrying<T>(
  attempt: () => Promise<T>,
  options: { limitMs: number; signal?: AbortSignal; when?: (error: unknown) => boolean },
): Promise<T> {
  const { limitMs, signal, when = isPassing } = options;
  const backoff = new Backoff(limitMs);
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!when(error)) throw error;
      await backoff.after(error, signal);
    }
  }
}
