import { defineConfig } from "vitest/config";

export default defineConfig({
  // Node 20 has no `await using`.
  oxc: { target: "node20" },
  test: {
    include: ["test/**/*.test.ts"],
    // Most files start a server with real sandboxes, and more of those at once only starve each other.
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 180_000,
  },
});
