/** A month's work, from the sandboxes that ran in it. */
import type { Shape } from "../contract/computer.ts";
import { parseGpu } from "../contract/gpus.ts";
import { HOUR_MS, KIB, MINUTE_MS } from "../contract/units.ts";
import type { Load, Workload } from "./workload.ts";

export interface PastRun extends Pick<Shape, "vcpus" | "memoryMib" | "diskMib"> {
  gpu?: string | undefined;
  startMs: number;
  endMs: number;
  /** Of that time, how much it was not paused. */
  ranMs: number;
  /** Null where it was not measured, and is taken for all of it. */
  cpuUs: number | null;
  chargedMicros: number;
}

export interface Period {
  sinceMs: number;
  untilMs: number;
}

/** The highest sum of the weights of spans that overlap. One that ends as another starts does not overlap it. */
function peakOf(spans: { fromMs: number; toMs: number; weight: number }[]): number {
  const steps = spans.flatMap(({ fromMs, toMs, weight }) => [
    { atMs: fromMs, change: weight },
    { atMs: Math.max(toMs, fromMs + 1), change: -weight },
  ]);
  let [level, peak] = [0, 0];
  for (const { change } of steps.sort((a, b) => a.atMs - b.atMs || a.change - b.change)) {
    level += change;
    peak = Math.max(peak, level);
  }
  return peak;
}

/** When a sandbox was paused is not recorded, so one that crosses the period's edge counts by its share of time. */
function within({ sinceMs, untilMs }: Period, run: PastRun): PastRun & { cpuUs: number } {
  const [startMs, endMs] = [Math.max(run.startMs, sinceMs), Math.min(run.endMs, untilMs)];
  const share = run.endMs > run.startMs ? (endMs - startMs) / (run.endMs - run.startMs) : 1;
  const cpuUs = (run.cpuUs ?? run.ranMs * 1000 * run.vcpus) * share;
  return { ...run, startMs, endMs, ranMs: run.ranMs * share, cpuUs, chargedMicros: run.chargedMicros * share };
}

/** Every run must overlap the period. */
export function pastWorkload(all: PastRun[], period: Period): { workload: Workload; chargedMicros: number } {
  const runs = all.map((run) => within(period, run));
  // Runs of one shape that end in the same minute are rounded up alike, so they can be priced as one.
  const groups = new Map<string, Load & { runs: number }>();
  for (const { vcpus, memoryMib, diskMib, gpu, ranMs, cpuUs } of runs.filter((run) => run.ranMs > 0)) {
    const name = [vcpus, memoryMib, diskMib, gpu, Math.ceil(ranMs / MINUTE_MS)].join();
    const shape = {
      vcpus,
      memoryGib: memoryMib / KIB,
      diskGib: diskMib / KIB,
      gpu: gpu === undefined ? undefined : parseGpu(gpu),
    };
    const load = groups.get(name) ?? { ...shape, hours: 0, runs: 0, busyVcpus: 0 };
    const hours = load.hours + ranMs / HOUR_MS;
    const busyVcpus = (load.busyVcpus * load.hours + cpuUs / 1000 / HOUR_MS) / hours;
    groups.set(name, { ...load, hours, busyVcpus, runs: load.runs + 1 });
  }
  const workload = {
    loads: [...groups.values()],
    concurrency: peakOf(runs.map(({ startMs, ranMs }) => ({ fromMs: startMs, toMs: startMs + ranMs, weight: 1 }))),
    peakDiskGib: peakOf(runs.map((run) => ({ fromMs: run.startMs, toMs: run.endMs, weight: run.diskMib }))) / KIB,
    longestSessionMinutes: runs.reduce((longest, { ranMs }) => Math.max(longest, ranMs), 0) / MINUTE_MS,
  };
  return { workload, chargedMicros: Math.round(runs.reduce((sum, run) => sum + run.chargedMicros, 0)) };
}
