/** What each sandbox has lately used, measured from outside it and kept in this server's memory. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Key } from "../billing/index.ts";
import type { Gauges } from "../contract/computer.ts";
import { type Context, serviceOf } from "./context.ts";
import { ownSandbox, requireLive } from "./lookup.ts";
import { keepPace } from "./path.ts";

export const SAMPLE_MS = 5000;
const KEPT_MS = 30 * 60_000;
/** For all sandboxes together. Past a thousand of them, each one's history is shorter. */
const MAX_SAMPLES = 362_000;
/** CPU use is a difference of two readings, and the first sample should not be waited for. */
const FIRST_SPAN_MS = 100;

export interface Sample extends Gauges {
  atMs: number;
  /** Since the reading before. */
  busyVcpus: number;
}

export class Metrics {
  readonly #context: Context;
  /** Oldest first. The first of each is only what the second is measured from. */
  readonly #readings = new Map<string, Sample[]>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** Oldest first. It wakes nothing. */
  async read(key: Key, sandboxId: string): Promise<Sample[]> {
    await keepPace(this.#context, key);
    const { service } = requireLive(this.#context, await ownSandbox(this.#context, key, sandboxId));
    const { provider } = serviceOf(this.#context, service);
    const samples = () => this.#readings.get(sandboxId)?.slice(1) ?? [];
    if (this.#context.nowMs() - (samples().at(-1)?.atMs ?? 0) <= 2 * SAMPLE_MS) return samples();
    if (!this.#readings.has(sandboxId)) this.#keep(sandboxId, await provider.gauges?.(sandboxId));
    await sleep(FIRST_SPAN_MS);
    this.#keep(sandboxId, await provider.gauges?.(sandboxId));
    return samples();
  }

  /** By the latest sample. */
  busyVcpus(sandboxId: string): number {
    return this.#readings.get(sandboxId)?.at(-1)?.busyVcpus ?? 0;
  }

  async sampleAll(): Promise<void> {
    const gone = new Set(this.#readings.keys());
    for (const { provider } of this.#context.services.values()) {
      const ofNodes = provider.nodes && new Map(await provider.nodes.gauges());
      for (const id of ofNodes?.keys() ?? (await provider.ids())) {
        gone.delete(id);
        this.#sample(id, ofNodes ? ofNodes.get(id) : await provider.gauges?.(id));
      }
    }
    for (const id of gone) this.#readings.delete(id);
  }

  #sample(id: string, gauges: Gauges | undefined): void {
    // Those on the disk may be very many, and do not change.
    if (gauges?.memoryBytes) this.#keep(id, gauges);
    else if (this.#context.nowMs() - (this.#readings.get(id)?.at(-1)?.atMs ?? 0) > KEPT_MS) this.#readings.delete(id);
  }

  #keep(id: string, gauges: Gauges | undefined): void {
    const atMs = this.#context.nowMs();
    const readings = this.#readings.get(id) ?? [];
    const last = readings.at(-1);
    if (!gauges || (last && atMs - last.atMs < FIRST_SPAN_MS / 2)) return;
    const busyVcpus = last ? Math.max(gauges.cpuUs - last.cpuUs, 0) / 1000 / (atMs - last.atMs) : 0;
    readings.push({ ...gauges, atMs, busyVcpus });
    while (atMs - (readings[1]?.atMs ?? atMs) > KEPT_MS) readings.shift();
    readings.splice(0, readings.length - Math.max(Math.floor(MAX_SAMPLES / this.#readings.size), 2));
    this.#readings.set(id, readings);
  }
}
