import { DAY_MS, HOUR_MS, KIB, MIB, MINUTE_MS } from "../src/contract/units.ts";

const twoPlaces = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const small = new Intl.NumberFormat("en", { maximumFractionDigits: 4 });
const moment = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

export const dollars = (usd: number): string => twoPlaces.format(usd);
/** Most calls cost a fraction of a cent, which dollars would round away. */
export const money = (cents: number): string =>
  cents >= 100 ? dollars(cents / 100) : `${small.format(cents >= 1 ? Number(cents.toFixed(2)) : cents)}¢`;
export const time = (iso: string): string => moment.format(new Date(iso));
export const count = (number: number): string => number.toLocaleString("en");

export function span(ms: number): string {
  const whole = (unitMs: number, withinMs = Number.POSITIVE_INFINITY) => Math.floor((ms % withinMs) / unitMs);
  if (ms >= DAY_MS) return `${whole(DAY_MS)} d ${whole(HOUR_MS, DAY_MS)} h`;
  if (ms >= HOUR_MS) return `${whole(HOUR_MS)} h ${whole(MINUTE_MS, HOUR_MS)} min`;
  return ms >= MINUTE_MS ? `${whole(MINUTE_MS)} min` : `${Math.max(whole(1000), 0)} s`;
}

export function bytes(size: number): string {
  const power = Math.min(Math.floor(Math.log(Math.max(size, 1)) / Math.log(KIB)), 4);
  return `${Number((size / KIB ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const shape = ({ vcpus, memory_mib }: { vcpus: number; memory_mib: number }): string =>
  `${vcpus} vCPU, ${bytes(memory_mib * MIB)}`;
