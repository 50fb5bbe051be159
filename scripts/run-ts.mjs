// Runs one of the project's TypeScript files, which Node 20 cannot: node scripts/run-ts.mjs FILE [ARGUMENT...]
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { bootstrap } from "./lib/bootstrap.mjs";
import { BUNDLE_OPTIONS, root } from "./lib/checkout.mjs";

const [file] = process.argv.splice(2, 1);
if (!file) {
  console.error("Usage: node scripts/run-ts.mjs FILE [ARGUMENT...]");
  process.exit(2);
}
await bootstrap();
const { build } = await import("esbuild");
const { outputFiles } = await build({ ...BUNDLE_OPTIONS, entryPoints: [resolve(file)] });
// One folder deep, like bench/ and scripts/, so that paths relative to import.meta.url still hold.
const bundle = join(root, "dist", `tool-${process.pid}.js`);
mkdirSync(join(root, "dist"), { recursive: true });
writeFileSync(bundle, outputFiles[0].contents);
process.on("exit", () => rmSync(bundle, { force: true }));
await import(pathToFileURL(bundle).href);
