// Bundles the CLI, the SDK, the server and the dashboard into dist/. Safe to run several times at once, and under a running server.
import { mkdirSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { build } from "esbuild";
import { bundleDependencies, licencesOf } from "./lib/bundled-packages.mjs";
import { BUILD_STAMP, BUNDLE_OPTIONS, root, sourceFingerprint } from "./lib/checkout.mjs";
import { buildQuickCli } from "./lib/quick-cli.mjs";

const ENTRIES = {
  cli: "src/cli/start.ts",
  sdk: "src/sdk/index.ts",
  "sdk-node": "src/sdk/node.ts",
  server: "src/server/index.ts",
};
/** A running process may still load chunks of the build it started from, so they outlive that build. */
const OLD_CHUNK_LIFE_MS = 30 * 24 * 3_600_000;

const dist = join(root, "dist");
const chunks = join(dist, "chunks");

function writeAtomically(path, contents) {
  const temporary = `${path}.${process.pid}.tmp`;
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(temporary, contents);
  renameSync(temporary, path);
}

function removeOldChunks() {
  for (const name of readdirSync(chunks)) {
    const path = join(chunks, name);
    const stats = statSync(path, { throwIfNoEntry: false });
    if (stats && Date.now() - stats.mtimeMs > OLD_CHUNK_LIFE_MS) rmSync(path, { force: true });
  }
}

/** One script, so that an open page never needs a part from a server that is down or has been upgraded. */
function buildDashboard() {
  return build({
    ...{ absWorkingDir: root, bundle: true, write: false, logLevel: "warning", metafile: true },
    ...{ format: "esm", target: "es2022", minify: true, jsx: "automatic" },
    entryPoints: ["web/main.tsx", "web/index.html", "web/icon.svg"],
    loader: { ".html": "copy", ".svg": "copy" },
    outdir: join(dist, "ui"),
    define: { "process.env.NODE_ENV": '"production"' },
  }).catch(exitOnCompileErrors);
}

function exitOnCompileErrors(error) {
  // esbuild has already printed them.
  if (!error.errors) throw error;
  process.exit(1);
}

// Taken first, so that an edit made during the build leaves the result stale.
const fingerprint = sourceFingerprint();
const { outputFiles, metafile } = await build({
  ...BUNDLE_OPTIONS,
  entryPoints: ENTRIES,
  outdir: dist,
  chunkNames: "chunks/[name]-[hash]",
  // Shared chunks keep CorralError one class across the entries.
  splitting: true,
  packages: "bundle",
  plugins: [bundleDependencies],
  // A package's ES modules shed what is unused, and keep their named exports when loaded lazily.
  mainFields: ["module", "main"],
  metafile: true,
}).catch(exitOnCompileErrors);

const [dashboard, quickCli] = await Promise.all([buildDashboard(), buildQuickCli().catch(exitOnCompileErrors)]);

// Chunks go first: an entry must never name one that is not there yet.
const isEntry = (file) => Number(dirname(relative(dist, file.path)) === ".");
mkdirSync(chunks, { recursive: true });
for (const file of quickCli.outputFiles) writeAtomically(file.path, file.contents);
for (const file of outputFiles.toSorted((a, b) => isEntry(a) - isEntry(b))) writeAtomically(file.path, file.contents);
// Chunks of earlier builds stay out of a packed release.
const current = outputFiles.filter((file) => !isEntry(file)).map((file) => `!${basename(file.path)}\n`);
writeAtomically(join(chunks, ".npmignore"), `*\n${current.join("")}`);
writeAtomically(
  join(dist, "LICENSES.txt"),
  licencesOf({ inputs: { ...metafile.inputs, ...dashboard.metafile.inputs } }),
);
for (const file of dashboard.outputFiles) writeAtomically(file.path, file.contents);
writeAtomically(BUILD_STAMP, fingerprint);
removeOldChunks();
