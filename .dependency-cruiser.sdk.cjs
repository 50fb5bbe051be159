/** The SDK's main entry runs wherever `fetch` does. This pass leaves out type imports, which the build erases. */
module.exports = {
  forbidden: [{ name: "sdk-needs-only-fetch", severity: "error", from: {}, to: { pathNot: "^src/" } }],
  options: { doNotFollow: { path: "node_modules" }, tsConfig: { fileName: "tsconfig.json" } },
};
