/** The price catalogue: what each provider charges, and when that was last seen. */
import type { Shape } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { parseGpu } from "../contract/gpus.ts";
import { DAY_MS, KIB } from "../contract/units.ts";
import { type Catalogue, ProviderPrices } from "./catalogue-schema.ts";
import { computeCharges, diskCharge, roundUp, sumUsd } from "./charges.ts";
import { LIST_PRICES } from "./list-prices.ts";
import { offerFor } from "./offer.ts";

export type { Catalogue, ProviderPrices };

const QUARTER_MS = 92 * DAY_MS;

export const CAVEAT =
  "These are list prices in US dollars, from vendors' posts and published comparisons. None was checked against a bill.";

export const CATALOGUE: Catalogue = Object.fromEntries(
  Object.entries(LIST_PRICES).map(([id, row]) => [id, ProviderPrices.parse(row)]),
);

export function pricesOf(catalogue: Catalogue, providerId: string): ProviderPrices {
  const prices = Object.hasOwn(catalogue, providerId) ? catalogue[providerId] : undefined;
  if (prices) return prices;
  const known = Object.keys(catalogue).join(", ");
  throw new CorralError(
    "unknown_service",
    `No prices are known for ${JSON.stringify(providerId)}. Choose from: ${known}.`,
  );
}

/**
 * The most that an hour can cost, before any plan or credit: in the size that the provider would give, with every
 * vCPU busy. Throws `unsupported` for a GPU or a size that has no known price.
 */
export function hourlyRate(
  catalogue: Catalogue,
  providerId: string,
  { vcpus, memoryMib, diskMib, gpu }: Pick<Shape, "vcpus" | "memoryMib" | "diskMib"> & { gpu?: string | undefined },
): { micros: number } {
  const prices = pricesOf(catalogue, providerId);
  const wanted = { vcpus, memoryGib: memoryMib / KIB, diskGib: diskMib / KIB };
  const offer = offerFor(providerId, prices, { ...wanted, gpu: gpu === undefined ? undefined : parseGpu(gpu) });
  const compute = computeCharges(prices, offer, { hours: 1, busyVcpus: offer.vcpus });
  return { micros: roundUp(sumUsd([...compute, diskCharge(prices, offer.diskGib, 1)]) * 1e6) };
}

/** A month or a year counts from its first day. */
export const isStale = (asOf: string, nowMs: number): boolean => nowMs - Date.parse(asOf) > QUARTER_MS;

export const describeStale = (names: string[]): string =>
  `Prices older than a quarter: ${names.join(", ")}. Check them, and put new ones in prices.toml (docs/estimate.md).`;

/** Names each provider with old prices or, where its main rates are recent, its old sizes and GPUs. */
export function staleWarning(catalogue: Catalogue, nowMs: number): string | undefined {
  const names = Object.entries(catalogue).flatMap(([id, { as_of, sizes, gpus }]) => {
    if (isStale(as_of, nowMs)) return [`${id} (${as_of})`];
    const old = Object.entries({ ...sizes, ...gpus }).filter(([, part]) => isStale(part.as_of, nowMs));
    return old.map(([name, part]) => `${id} ${name} (${part.as_of})`);
  });
  return names.length > 0 ? describeStale(names) : undefined;
}
