import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { CorralError } from "../contract/errors.ts";

/** This file runs from `src/server`, `dist` or `dist/chunks`, so its depth is not fixed. */
function findPackageRoot(): string {
  const start = dirname(fileURLToPath(import.meta.url));
  for (let folder = start; folder !== dirname(folder); folder = dirname(folder)) {
    if (existsSync(join(folder, "bin", "corral")) && existsSync(join(folder, "package.json"))) return folder;
  }
  throw new CorralError("setup_failed", `No Corral package holds ${start}. Install Corral again.`);
}

export const packageRoot = findPackageRoot();

export const packageVersion = (
  JSON.parse(readFileSync(join(packageRoot, "package.json"), "utf8")) as { version: string }
).version;
