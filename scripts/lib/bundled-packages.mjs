// Puts the runtime dependencies into dist/. Finding and linking their thousand files was half of a server's start.
import { readdirSync, readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { root } from "./checkout.mjs";

/** They load binaries that lie beside them. */
const NATIVE = ["libsql"];

const manifestIn = (folder) => JSON.parse(readFileSync(join(root, folder, "package.json"), "utf8"));
const bundled = Object.keys(manifestIn(".").dependencies).filter((name) => !NATIVE.includes(name));
const isBundled = (path) => bundled.some((name) => path === name || path.startsWith(`${name}/`));

/** An esbuild plugin. All else that src/ imports, such as a provider's SDK, is left for Node to find. */
export const bundleDependencies = {
  name: "bundle-dependencies",
  setup(build) {
    build.onResolve({ filter: /^[@a-z][^\\]*$/ }, ({ path, importer, kind }) => {
      // It spawns only for commands that are programs of their own, and loading this delays every command.
      if (path === "node:child_process" && importer.includes("/commander/")) return { path, namespace: "unused" };
      if (isBuiltin(path)) return kind === "require-call" ? { path, namespace: "builtin" } : undefined;
      return importer.startsWith(join(root, "src")) && !isBundled(path) ? { path, external: true } : undefined;
    });
    // Zod's messages in fifty other languages are half of it.
    build.onLoad({ filter: /zod[\\/]v4[\\/]locales[\\/]index\.js$/ }, () => ({
      contents: 'export { default as en } from "./en.js";',
    }));
    build.onLoad({ filter: /./, namespace: "unused" }, () => ({ contents: "module.exports = {};" }));
    // An ES module has no `require`, and a banner that made one would tie the SDK's main entry to Node.
    build.onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule(${JSON.stringify(path)});`,
    }));
  },
};

/** The licence of each package that went into a build. */
export function licencesOf(metafile) {
  const folders = Object.keys(metafile.inputs).flatMap(
    (path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? [],
  );
  const notices = [...new Set(folders)].sort().map((folder) => {
    const { name, version, license } = manifestIn(folder);
    const files = readdirSync(join(root, folder)).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    const texts = files.map((file) => readFileSync(join(root, folder, file), "utf8").trim());
    return [`==== ${name} ${version} (${license}) ====`, ...texts].join("\n\n");
  });
  return `${notices.join("\n\n")}\n`;
}
