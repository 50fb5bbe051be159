// Tells whether a checkout's dependencies and build are current. It runs before every command, so it stays cheap.
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));
export const BUILD_STAMP = join(root, "dist", ".built");
/**
 * Holds the manifest and lock that are installed for development: the root's packages, and ten times as much for tests.
 * They are kept apart because npm installs all that the root declares for anyone who installs Corral from git.
 */
export const DEVELOPMENT = join(root, "scripts", "dev");
export const BUNDLE_OPTIONS = {
  absWorkingDir: root,
  bundle: true,
  format: "esm",
  platform: "node",
  target: "node20.19",
  packages: "external",
  write: false,
  logLevel: "warning",
};

function readOrEmpty(path) {
  return existsSync(path) ? readFileSync(path, "utf8") : "";
}

function describeFiles(folder) {
  return readdirSync(join(root, folder), { withFileTypes: true }).flatMap((entry) => {
    const path = `${folder}/${entry.name}`;
    if (entry.isDirectory()) return describeFiles(path);
    return /\.(tsx?|css|html|svg)$/.test(entry.name) ? [describeFile(path)] : [];
  });
}

function describeFile(path) {
  const stats = statSync(join(root, path), { throwIfNoEntry: false });
  return `${path} ${stats?.size} ${stats?.mtimeMs}`;
}

/** Changes whenever an input of the build is edited, added or removed. */
export function sourceFingerprint() {
  return [
    ...["src", "web"].flatMap(describeFiles),
    ...["tsconfig.json", "tsconfig.types.json", "package-lock.json", "scripts/build.mjs"].map(describeFile),
    ...["scripts/lib/checkout.mjs", "scripts/lib/bundled-packages.mjs", "scripts/lib/quick-cli.mjs"].map(describeFile),
  ].join("\n");
}

export function isBuilt() {
  return readOrEmpty(BUILD_STAMP) === sourceFingerprint();
}

/** npm writes its record of node_modules last, so an interrupted install has none. Installs made by hand count. */
export function isInstalled(forDevelopment) {
  let installed;
  try {
    installed = JSON.parse(readOrEmpty(join(root, "node_modules", ".package-lock.json"))).packages;
  } catch {
    return false;
  }
  const lock = join(forDevelopment ? DEVELOPMENT : root, "package-lock.json");
  return Object.entries(JSON.parse(readFileSync(lock, "utf8")).packages).every(
    ([path, { version, optional }]) =>
      path === "" || (installed[path] ? installed[path].version === version : optional),
  );
}
