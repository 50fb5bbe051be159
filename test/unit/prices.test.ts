import fc from "fast-check";
import { expect, test } from "vitest";
import { billableUse, costMicros, oneOffCreateMicros, tariffFor, worstCaseMicros } from "../../src/pricing/prices.ts";
import { PRICES } from "../support/gateway.ts";

const HOUR_MS = 3_600_000;
const SHAPE = { vcpus: 2, memoryMib: 4096, diskMib: 10_240 };

test("an hour of the default shape costs 8 cents busy and 3.125 waiting", () => {
  const tariff = tariffFor(PRICES, SHAPE);
  expect(costMicros(tariff, billableUse(tariff, HOUR_MS, Number.MAX_SAFE_INTEGER))).toBe(80_000);
  expect(costMicros(tariff, billableUse(tariff, HOUR_MS, 0))).toBe(31_250);
});

test.each([
  [{}, 300_000, 30_000],
  [{ vcpus: 1, memoryMib: 128 }, 1000, 30_000],
  [{ vcpus: 4 }, 300_000, 60_000],
  [{ vcpus: 4, memoryMib: 16_384 }, 450_000, 180_000],
])("a one-off of %j for %i ms costs %i micros", (shape, lifetimeMs, micros) => {
  expect(oneOffCreateMicros(PRICES, { ...SHAPE, ...shape }, lifetimeMs)).toBe(micros);
});

test("no slice costs more than was held for it, whatever remainder it inherits", () => {
  const tariffs = fc.record({
    vcpuHourMicros: fc.nat(1e9),
    gibHourMicros: fc.nat(1e9),
    floorVcpus: fc.double({ min: 0, max: 1, noNaN: true }),
    vcpus: fc.integer({ min: 1, max: 256 }),
    memoryMib: fc.integer({ min: 128, max: 1e6 }),
  });
  const slices = fc.array(fc.tuple(fc.nat(60_000), fc.integer({ min: -1e9, max: 2e9 })));
  const property = fc.property(tariffs, slices, (tariff, readings) => {
    let total = { ms: 0, cpuUs: 0 };
    for (const [ms, cpuUs] of readings) {
      const use = billableUse(tariff, ms, cpuUs);
      const next = { ms: total.ms + use.ms, cpuUs: total.cpuUs + use.cpuUs };
      const dueMicros = costMicros(tariff, next) - costMicros(tariff, total);
      expect(dueMicros).toBeGreaterThanOrEqual(0);
      expect(dueMicros).toBeLessThanOrEqual(worstCaseMicros(tariff, ms));
      total = next;
    }
  });
  fc.assert(property, { seed: 20261225, numRuns: 500 });
});
