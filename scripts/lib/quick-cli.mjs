// The CLI once more, in one file, with only what `corral run` and `corral exec` need. src/cli/start.ts chooses it.
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { build } from "esbuild";
import { bundleDependencies } from "./bundled-packages.mjs";
import { BUNDLE_OPTIONS, root } from "./checkout.mjs";

const DEFINES_COMMANDS = /src\/cli\/(program\.ts|definitions\/|mcp-install\/commands\.ts)/;
const KEPT_COMMANDS = /\/commands\/(run|processes)\.ts$/;

const leaveTheRestOut = {
  name: "leave-the-rest-out",
  setup(builder) {
    builder.onResolve({ filter: /./ }, ({ path, importer, kind }) => {
      // An `import` of one would be hoisted, and load it even for code that never runs.
      if (isBuiltin(path) && kind === "import-statement") return { path, namespace: "builtin" };
      // Only a copy of a folder needs the one, and only a template's build the other.
      if (path === "tar" && kind === "dynamic-import") return { path: "./cli-quick-tar.js", external: true };
      if (path === "@balena/dockerignore") return { path, external: true };
      const isOtherCommand = kind === "dynamic-import" && DEFINES_COMMANDS.test(importer.replaceAll("\\", "/"));
      return isOtherCommand && !KEPT_COMMANDS.test(path) ? { path, external: true } : undefined;
    });
  },
};

export const buildQuickCli = () =>
  build({
    ...BUNDLE_OPTIONS,
    entryPoints: { "cli-quick": "src/cli/main.ts", "cli-quick-tar": "tar" },
    outdir: join(root, "dist"),
    packages: "bundle",
    plugins: [leaveTheRestOut, bundleDependencies],
    mainFields: ["module", "main"],
  });
