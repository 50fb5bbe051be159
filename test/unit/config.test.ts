import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { stringify } from "smol-toml";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { hasCode } from "../../src/contract/errors.ts";
import { CONFIG_KEYS, loadConfig, variableFor } from "../../src/server/config.ts";
import { ConfigSchema } from "../../src/server/config-schema.ts";

const SEEDED = { seed: 20_240_729, numRuns: 300 };
let home: string;

beforeEach(() => {
  home = mkdtempSync(join(tmpdir(), "corral-config-"));
  vi.stubEnv("CORRAL_HOME", home);
  for (const key of CONFIG_KEYS) vi.stubEnv(variableFor(key), undefined);
});

afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(home, { recursive: true });
});

function load(contents: string | Uint8Array) {
  writeFileSync(join(home, "config.toml"), contents);
  return loadConfig();
}

const refusal = (text: string) =>
  expect.objectContaining({ code: "invalid_config", message: expect.stringContaining(text) });

test("a home without a file gets the defaults", () => {
  expect(loadConfig()).toEqual({ ...ConfigSchema.parse({}), home });
});

test("previews cannot share the API's port, and their URL is checked", () => {
  expect(() => load("previews.port = 7070")).toThrow(refusal("both 7070"));
  expect(() => load('previews.url = "example.com"')).toThrow(refusal("a scheme and a domain"));
});

test("flags override the environment, which overrides the file", () => {
  vi.stubEnv("CORRAL_PORT", "2");
  vi.stubEnv("CORRAL_LIMITS_MAX_SANDBOXES", " 1_000 ");
  vi.stubEnv("CORRAL_POOL_SIZE", "");
  expect(load("port = 1\n[pool]\nsize = 9\n[limits]\nmax_sandboxes = 3\nmax_vcpus = 8")).toMatchObject({
    port: 2,
    pool: { size: 9 },
    limits: { max_sandboxes: 1000, max_vcpus: 8 },
  });
  expect(loadConfig({ port: 0 }).port).toBe(0);
});

describe("a mistake is named with its place and its fix", () => {
  test.each([
    ["\nport = 70000", "line 2: port is 70000, but must be a whole number from 0 to 65535"],
    ['[prices]\nexec_cents = "1,5"', 'line 2: prices.exec_cents is "1,5", but must be a number from 0 to 1000000'],
    ["[limits]\nmax_sandboxes = 0", "must be a whole number of at least 1"],
    ['log_level = "loud"', "must be one of debug, info, warn, error"],
    ['assets_dir = "~/assets"', "must be an absolute path"],
    ['debian_mirror = "example.com"', "must be a URL"],
    ["[limits]\nmax_sandbox = 3", "Did you mean max_sandboxes under [limits]?"],
    ["[pool]\nport = 3", "Did you mean port, above the first [section]?"],
    ["pool_size = 3", "Did you mean size under [pool]?"],
    ["pool = 3", "Did you mean size under [pool]?"],
    ["[limits]\nmax_memory = 300", "Did you mean max_memory_mib under [limits]?"],
    ["favourite_colour = 3", "docs/configuration.md lists the settings"],
    ["port = 1\nPORT = 2", "port is set twice"],
    ["port = 1\nhost = localhost", "config.toml, line 2"],
    [`#${"x".repeat(70_000)}`, "larger than 64 KiB"],
    [Buffer.from('assets_dir = "/données"', "latin1"), "Save the file as UTF-8"],
  ])("in the file, case %#", (contents, message) => {
    expect(() => load(contents)).toThrow(refusal(message));
  });

  test("in a variable or a flag", () => {
    expect(() => loadConfig({ port: Number.NaN })).toThrow(refusal("--port: port is NaN"));
    vi.stubEnv("CORRAL_POOL_SIZE", "many");
    expect(loadConfig).toThrow(refusal('CORRAL_POOL_SIZE: pool.size is "many"'));
  });

  test("when the file is a folder", () => {
    mkdirSync(join(home, "config.toml"));
    expect(loadConfig).toThrow(refusal("not a regular file"));
  });
});

test("settings read the same however an editor saved them", () => {
  const settings = fc.record({
    port: fc.nat(65_535),
    log_level: fc.constantFrom("debug", "info", "warn", "error"),
    assets_dir: fc.stringMatching(/^\/[a-zA-Zéü/]{0,12}$/),
    pool: fc.record({ size: fc.nat(1000) }),
    prices: fc.record({ exec_cents: fc.nat(1e6).map((hundredths) => hundredths / 100) }),
  });
  const spellings = fc.subarray([
    (text: string) => text.replace(/^[\w[\]]+/gm, (key) => key.toUpperCase()),
    (text: string) => text.replace(/= ([\d.]+)/g, '= " $1"'),
    (text: string) => text.replace(/^.*$/gm, " \t$&\u00a0 "),
    (text: string) => text.replaceAll("\n", "\r\n"),
    (text: string) => `\ufeff${text}`,
  ]);
  const encodings = fc.constantFrom(
    (text: string) => Buffer.from(text),
    (text: string) => Buffer.from(text, "utf16le"),
    (text: string) => Buffer.from(text, "utf16le").swap16(),
  );
  const property = fc.property(settings, spellings, encodings, (wanted, changes, encode) => {
    const text = changes.reduce((result, change) => change(result), stringify(wanted));
    expect(load(encode(text))).toEqual({ ...ConfigSchema.parse(wanted), home });
  });
  fc.assert(property, SEEDED);
});

test("any file gives either valid settings or invalid_config", () => {
  const key = fc.oneof(fc.constantFrom(...CONFIG_KEYS, "pool", "__proto__.port", "port.x"), fc.string());
  const value = fc.oneof(fc.json({ maxDepth: 1 }), fc.constantFrom("nan", "inf", "1979-05-27", "9".repeat(30), "{}"));
  const lines = fc
    .array(fc.tuple(key, value), { maxLength: 3 })
    .map((pairs) => pairs.map((p) => p.join("=")).join("\n"));
  const property = fc.property(fc.oneof(lines, fc.uint8Array()), (contents) => {
    try {
      const { home: _, ...settings } = load(contents);
      return ConfigSchema.safeParse(settings).success;
    } catch (error) {
      return hasCode(error, "invalid_config") && error.message.includes("config.toml");
    }
  });
  expect(fc.check(property, { ...SEEDED, numRuns: 1500 }).counterexample).toBeNull();
});

test("docs/configuration.md lists exactly the settings there are, and its example loads", () => {
  const page = readFileSync(new URL("../../docs/configuration.md", import.meta.url), "utf8");
  const listed = [...page.matchAll(/^\| `([a-z0-9_.]+)` +\|/gm)].map(([, key]) => key);
  expect(listed.toSorted()).toEqual(CONFIG_KEYS.toSorted());
  expect(load(/```toml\n([^`]*)```/.exec(page)?.[1] ?? "").pool.size).toBe(8);
});
