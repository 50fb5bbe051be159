/** gVisor burns up to 8% of a core with nothing to do, so less than this tells nothing. */
const BUSY_VCPUS = 0.1;

export interface Signs {
  hasRunningCommand: boolean;
  cpuUs: number;
  /** Any number that changes when bytes pass the gate. */
  traffic: number;
}

/** When a sandbox last did something. */
export class Activity {
  atMs = Date.now();
  #last: (Signs & { atMs: number }) | undefined;

  touch(): void {
    this.atMs = Date.now();
  }

  sample(signs: Signs): void {
    const last = this.#last;
    this.#last = { ...signs, atMs: Date.now() };
    const usedCpu = last && signs.cpuUs - last.cpuUs > (this.#last.atMs - last.atMs) * 1000 * BUSY_VCPUS;
    if (signs.hasRunningCommand || usedCpu || (last && signs.traffic !== last.traffic)) this.touch();
  }
}
