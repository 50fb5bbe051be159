/** The templates that come with Corral. Each is a folder with a Dockerfile, a template.json, and the files it copies. */
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Isolation } from "../contract/sandboxes.ts";
import { BuildRequest, type ShippedTemplate } from "../contract/templates.ts";
import { packageRoot } from "./package-root.ts";

const FOLDER = join(packageRoot, "guest", "templates");
const SETTINGS_FILE = "template.json";

/** Besides these two, it holds fields of a build's request. */
const settingsOf = (name: string): { aliases?: string[]; isolation?: Isolation } =>
  JSON.parse(readFileSync(join(FOLDER, name, SETTINGS_FILE), "utf8"));

export const shippedNames = (): string[] =>
  readdirSync(FOLDER).flatMap((name) => [name, ...(settingsOf(name).aliases ?? [])]);

export const needsVm = (name: string): boolean =>
  readdirSync(FOLDER).includes(name) && settingsOf(name).isolation === "vm";

/** Another `foundation` makes them all out of date. */
export function readShippedTemplates(foundation: unknown): Map<string, ShippedTemplate> {
  const read = (name: string): ShippedTemplate => {
    const { aliases = [], isolation, ...settings } = settingsOf(name);
    const paths = readdirSync(join(FOLDER, name), { recursive: true, encoding: "utf8" }).filter(
      (path) => !path.includes("__pycache__") && statSync(join(FOLDER, name, path)).isFile(),
    );
    const texts = paths.map((path) => [path, readFileSync(join(FOLDER, name, path), "utf8")]);
    const { Dockerfile: dockerfile, [SETTINGS_FILE]: _, ...files } = Object.fromEntries(texts.sort());
    const request = BuildRequest.parse({ ...settings, name, dockerfile, files });
    const version = createHash("sha256").update(JSON.stringify([request, foundation]));
    return { request, aliases, isolation, version: version.digest("hex") };
  };
  return new Map(readdirSync(FOLDER).map((name) => [name, read(name)]));
}
