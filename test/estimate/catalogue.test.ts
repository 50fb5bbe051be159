import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { hasCode } from "../../src/contract/errors.ts";
import { parseGpu } from "../../src/contract/gpus.ts";
import { CATALOGUE, hourlyRate, staleWarning } from "../../src/pricing/catalogue.ts";
import { missingPrice } from "../../src/pricing/catalogue-schema.ts";
import { withOverrides } from "../../src/pricing/overrides.ts";
import { loadCatalogue } from "../../src/server/catalogue-file.ts";
import { ConfigSchema } from "../../src/server/config-schema.ts";

const SEEDED = { seed: 20_261_025, numRuns: 300 };
const USUAL = { vcpus: 2, memoryMib: 4096, diskMib: 10_240 };
const micros = (id, shape = {}, catalogue = CATALOGUE) => hourlyRate(catalogue, id, { ...USUAL, ...shape }).micros;
const refusal = (code, text) => expect.objectContaining({ code, message: expect.stringContaining(text) });

test("every provider has all the prices that it needs", () => {
  expect(Object.keys(CATALOGUE)).toHaveLength(19);
  expect(Object.values(CATALOGUE).map(missingPrice).filter(Boolean)).toEqual([]);
});

test.each(
  Object.entries({
    ...{ e2b: 165_600, daytona: 166_140, modal: 237_900, vercel: 340_800, cloudflare: 220_000, northflank: 66_660 },
    ...{ runloop: 319_500, beam: 227_000, thunder: 166_000, fly: 164_600, "fly-machines": 75_996, blaxel: 165_600 },
    ...{ runtime: 80_000, agent37: 7261, "agent37-vm": 16_302 },
  }),
)("the worst hour of the default shape on %s is %i micros", (id, expected) => {
  expect(micros(id)).toBe(expected);
});

test("a shape is priced as the one that the provider would give", () => {
  expect(micros("vercel", { vcpus: 1, memoryMib: 8192 })).toBe(micros("vercel", { vcpus: 4, memoryMib: 8192 }));
  expect(micros("runloop", { vcpus: 3 })).toBe(840_700);
  expect(() => micros("fly-machines", { vcpus: 4 })).toThrow(refusal("unsupported", "largest is 2 vCPU and 4 GiB"));
  expect(() => micros("runpod")).toThrow(refusal("unsupported", "only GPUs"));
  expect(() => micros("constructor")).toThrow(refusal("unknown_service", "e2b"));
});

describe("GPUs", () => {
  const card = (id, gpu) => micros(id, { gpu }) - micros(id);

  test("each has its own price, and a bare name the dearer of its cards", () => {
    const modal = { T4: 590_400, a10g: 1_101_600, "A100-40GB": 2_100_000, A100: 2_500_000, "H100!": 3_950_000 };
    for (const [gpu, expected] of Object.entries(modal)) expect(card("modal", gpu), gpu).toBe(expected);
    expect(card("modal", "a100-80gb:4")).toBe(10_000_000);
    expect(card("daytona", "rtx4090")).toBe(990_000);
    expect([micros("runpod", { gpu: "H100" }), micros("runpod", { gpu: "h100 pcie" })]).toEqual([3_990_000, 2_890_000]);
    expect(micros("northflank", { gpu: "H100" })).toBe(8 * 2_740_000);
  });

  test("one with no known price is refused, with those that have one", () => {
    for (const gpu of ["B300", "RTX-5090", "MI355X", "RTX", "A100"]) {
      expect(() => micros("daytona", { gpu })).toThrow(refusal("unsupported", "B200, H200, H100, RTX-PRO-6000"));
    }
    expect(() => micros("e2b", { gpu: "T4" })).toThrow(refusal("unsupported", "T4"));
    expect(() => micros("modal", { gpu: "A10:8" })).toThrow(refusal("unsupported", "at most 4"));
  });

  test("names are read as people write them", () => {
    expect(parseGpu(" Nvidia a100 80gb : 2 ")).toEqual({ name: "A100-80GB", count: 2 });
    expect(parseGpu("rtx_pro6000")).toEqual({ name: "RTX-PRO-6000", count: 1 });
    for (const bad of ["", ":2", "T4:0", "T4:9", "T4:", "T4:1.5", "T4:1:1", "T4,L4"]) {
      expect(() => parseGpu(bad), bad).toThrow(refusal("invalid_request", "A100-80GB:4"));
    }
  });
});

test("a price is old after a quarter, and a month counts from its first day", () => {
  const { e2b, blaxel, modal } = CATALOGUE;
  expect(staleWarning({ e2b }, Date.parse("2027-01-25"))).toBeUndefined();
  expect(staleWarning({ e2b }, Date.parse("2027-01-26"))).toContain("e2b (2026-10-25)");
  expect(staleWarning({ blaxel, modal }, Date.parse("2026-10-26"))).toContain(
    "blaxel (2026-05), modal A10 (2026-07-01), modal T4 (2026-07-01).",
  );
});

describe("prices.toml", () => {
  const home = mkdtempSync(join(tmpdir(), "corral-prices-"));
  afterAll(() => rmSync(home, { recursive: true }));
  function load(contents, settings = {}) {
    writeFileSync(join(home, "prices.toml"), contents);
    return loadCatalogue({ ...ConfigSchema.parse(settings), home });
  }
  const FILE = `[daytona]
as_of = 2027-01-15
vcpu_hour_usd = 0.04
[daytona.gpus.RTX-5090]
hour_usd = 1.5
[beam-vm.plans.reserved]
fee_usd = 10
[acme]
as_of = 2027
vcpu_hour_usd = 0.01
gib_hour_usd = 0.001
cpu_billing = "active"
`;

  test("changes what it names, adds providers and GPUs, and leaves the rest with its date", () => {
    const catalogue = load(FILE);
    expect(micros("daytona", { gpu: "rtx-5090" }, catalogue)).toBe(1_500_000 + 80_000 + 64_800 + 540);
    expect(catalogue.daytona.gpus).toMatchObject({
      "RTX-5090": { as_of: "2027-01-15" },
      H100: { as_of: "2026-10-25" },
    });
    expect(catalogue["beam-vm"].plans.reserved.fee_usd).toBe(10);
    expect(micros("acme", {}, catalogue)).toBe(24_000);
    expect(catalogue.e2b).toEqual(CATALOGUE.e2b);
    expect(micros("daytona")).toBe(166_140);
  });

  test("local has the rates of config.toml", () => {
    expect(micros("local", {}, load(""))).toBe(80_000);
    expect(micros("local", {}, load("", { prices: { vcpu_hour_cents: 10 } }))).toBe(230_000);
  });

  test("is read as people save it", () => {
    const quotedValues = FILE.replace(/= ([\d.-]+)$/gm, '= " $1"');
    const windows = `\ufeff${FILE.replaceAll("\n", " \r\n")}`;
    const clean = load(FILE);
    for (const variant of [quotedValues, windows, Buffer.from(windows, "utf16le"), FILE.toUpperCase()]) {
      expect(load(variant)).toEqual(clean);
    }
  });

  test.each([
    ["[e2b]\nvcpu_hour = 1", 'line 2: there is no setting "e2b.vcpu_hour". Did you mean vcpu_hour_usd?'],
    ["[e2b]\nvcpu_hour_usd = -1", "e2b.vcpu_hour_usd is -1 (expected number to be >=0)"],
    ['[e2b]\nvcpu_hour_usd = "0,05"', "expected number"],
    ["[e2b]\nvcpu_hour_usd = nan", "is NaN"],
    ['[e2b]\nas_of = "2027-02-31"', "must be a date"],
    ['[e2b]\nas_of = "01/02/2027"', "must be a date"],
    ["[model]\nvcpu_hour_usd = 1", "a new provider, also needs as_of. Did you mean modal?"],
    ["[acme]\nas_of = 2027\nvcpu_hour_usd = 1", "gib_hour_usd"],
    ["[runpod]\nneeds_gpu = false", "also needs vcpu_hour_usd"],
    ["[modal.gpus.B300]\nmin_count = 2", "gpus.B300.hour_usd"],
    ["[modal.gpus]\nB300 = 7", "[PROVIDER.gpus.NAME]"],
    ["[modal.gpus.A10]\nhour_usd = 1\n[modal.gpus.A10G]\nhour_usd = 2", "set twice"],
    ["vcpu_hour_usd = 1", "out of place"],
    ["[runloop]\nvcpu_hour_usd = 1", "Set the hour_usd of its sizes"],
    ["[local]\nvcpu_hour_usd = 1", "config.toml"],
  ])("%j is refused", (contents, text) => {
    expect(() => load(contents)).toThrow(refusal("invalid_config", text));
  });

  test("any override is refused, or leaves a catalogue that can be priced", () => {
    const word = (...known) => fc.oneof({ arbitrary: fc.constantFrom(...known), weight: 9 }, fc.string());
    const provider = word("e2b", "runloop", "runpod", "acme", "constructor", "__proto__");
    const field = word("as_of", "vcpu_hour_usd", "gib_per_vcpu", "hour_usd", "needs_gpu", "vcpus", "constructor");
    const part = fc.tuple(provider, word("gpus", "sizes", "plans"), word("h100", "medium", "constructor"), field);
    const key = fc.oneof(fc.tuple(provider, field), part).map((words) => words.join("."));
    const value = fc.oneof(fc.nat(3), fc.double(), fc.jsonValue(), fc.constant("2027-01"));
    const overrides = fc.array(fc.record({ key, value, place: fc.constant("here") }), { maxLength: 2 });
    const property = fc.property(overrides, (entries) => {
      try {
        const catalogue = withOverrides(CATALOGUE, entries);
        for (const id of ["e2b", "runloop"]) expect(micros(id, {}, catalogue)).toSatisfy(Number.isSafeInteger);
      } catch (error) {
        if (!hasCode(error, "invalid_config", "unsupported")) throw error;
      }
    });
    fc.assert(property, SEEDED);
  });
});
