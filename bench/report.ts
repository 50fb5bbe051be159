export interface Summary {
  medianMs: number;
  p95Ms: number;
}

function quantile(samples: number[], share: number): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil(share * samples.length) - 1] ?? Number.NaN;
}

export const median = (samples: number[]): number => quantile(samples, 0.5);

export const summarise = (samplesMs: number[]): Summary => ({
  medianMs: median(samplesMs),
  p95Ms: quantile(samplesMs, 0.95),
});

export async function timeMs(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return performance.now() - startMs;
}

/** Prints figures as they come, and remembers whether any missed its target. */
export class Report {
  missed = 0;

  timing(name: string, { medianMs, p95Ms }: Summary): void {
    this.#line(name, `median ${Number(medianMs.toPrecision(3))} ms, p95 ${Number(p95Ms.toPrecision(3))} ms`);
  }

  figure(name: string, value: number, unit: string): void {
    this.#line(name, `${value.toFixed(1)} ${unit}`);
  }

  atMost(name: string, value: number, target: number, unit = ""): void {
    this.#verdict(name, `${value.toFixed(2)}${unit}, target at most ${target}${unit}`, value <= target);
  }

  atLeast(name: string, value: number, target: number): void {
    this.#verdict(name, `${value.toFixed(2)}, target at least ${target}`, value >= target);
  }

  #verdict(name: string, text: string, isMet: boolean): void {
    if (!isMet) this.missed++;
    this.#line(name, `${text}: ${isMet ? "met" : "MISSED"}`);
  }

  #line(name: string, text: string): void {
    console.log(`  ${name.padEnd(52)} ${text}`);
  }
}
