/** Price arithmetic for `local`. Pure, in whole micros. */
import type { Shape } from "../contract/computer.ts";
import { DEFAULT_SHAPE } from "../contract/limits.ts";
import { HOUR_MS } from "../contract/units.ts";

export const ONE_OFF_LIFETIME_MS = 300_000;

export interface PriceBook {
  createMicros: number;
  execMicros: number;
  terminateMicros: number;
  vcpuHourMicros: number;
  gibHourMicros: number;
  floorVcpus: number;
  sliceMs: number;
}

/** What one session pays: the book's rates when it was created, and its shape. */
export type Tariff = Pick<PriceBook, "vcpuHourMicros" | "gibHourMicros" | "floorVcpus" | "sliceMs"> &
  Pick<Shape, "vcpus" | "memoryMib">;

export interface Use {
  ms: number;
  cpuUs: number;
}

export function tariffFor(book: PriceBook, { vcpus, memoryMib }: Shape): Tariff {
  const { vcpuHourMicros, gibHourMicros, floorVcpus, sliceMs } = book;
  return { vcpuHourMicros, gibHourMicros, floorVcpus, sliceMs, vcpus, memoryMib };
}

/** The flat price covers the default shape for five minutes. More costs more, in proportion. */
export function oneOffCreateMicros(book: PriceBook, shape: Shape, lifetimeMs: number): number {
  const size = Math.max(1, shape.vcpus / DEFAULT_SHAPE.vcpus, shape.memoryMib / DEFAULT_SHAPE.memoryMib);
  return Math.ceil((book.createMicros * size * Math.max(lifetimeMs, ONE_OFF_LIFETIME_MS)) / ONE_OFF_LIFETIME_MS);
}

// Prices are computed as exact fractions over this, so that rounding happens once.
const DENOMINATOR = BigInt(HOUR_MS) * 1000n * 1024n;

function numerator(tariff: Tariff, use: Use): bigint {
  const cpu = BigInt(use.cpuUs) * BigInt(tariff.vcpuHourMicros) * 1024n;
  return cpu + BigInt(use.ms) * BigInt(tariff.memoryMib) * BigInt(tariff.gibHourMicros) * 1000n;
}

/** Rounded down: the remainder stays in `use`, and is charged when it has grown to a whole micro. */
export function costMicros(tariff: Tariff, use: Use): number {
  return Number(numerator(tariff, use) / DENOMINATOR);
}

/** The most that `ms` of running can cost, rounded up so that it also covers a carried remainder. */
export function worstCaseMicros(tariff: Tariff, ms: number): number {
  return Number((numerator(tariff, { ms, cpuUs: ms * 1000 * tariff.vcpus }) + DENOMINATOR - 1n) / DENOMINATOR);
}

/** What is billed for `ms` of running in which the CPU counter rose by `cpuUs`: at least the floor, at most the shape. */
export function billableUse(tariff: Tariff, ms: number, cpuUs: number): Use {
  const floorUs = Math.floor(ms * 1000 * tariff.floorVcpus);
  return { ms, cpuUs: Math.min(Math.max(cpuUs, floorUs), ms * 1000 * tariff.vcpus) };
}
