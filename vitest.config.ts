import { defineConfig } from "vitest/config";

/** Set by scripts/test, so that its groups transform each source file once between them. */
const moduleCache = process.env.TEST_MODULE_CACHE;

export default defineConfig({
  // Node 20 has no `await using`.
  oxc: { target: "node20" },
  test: {
    include: ["test/**/*.test.ts"],
    // Most files start a server with real sandboxes, and more of those at once only starve each other.
    maxWorkers: 2,
    // These only catch a hang, so they allow for a slow machine that is running other groups too.
    testTimeout: 400_000,
    hookTimeout: 400_000,
    expect: { poll: { timeout: 30_000, interval: 100 } },
    experimental: { fsModuleCache: Boolean(moduleCache), fsModuleCachePath: moduleCache },
  },
});
