/**
 * Where the things that sandboxes rest on lie on this node, and what the whole cluster calls them. A key is
 * `KIND/NAME`. An asset's folder is named by its recipe, which gives other contents on another day, so its key and its
 * layer id are named by its build instead.
 */
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { LRUCache } from "lru-cache";
import { CorralError } from "../../contract/errors.ts";
import { initFingerprint } from "../backup/fingerprints.ts";
import { ROOTFS } from "../images/shelf.ts";
import { readInside, statOf } from "../images/tree.ts";
import { ASSET_MANIFEST, LAYER_FILES, readLayer } from "../layers/stack.ts";
import { LAYERS_FOLDER } from "../layers/store.ts";
import type { WorkerSettings } from "../settings.ts";
import { within } from "../space/references.ts";

const KEY = /^(\w+)\/([\w-]+)$/;
const ASSET_NAME = /^([a-z][\w-]*)-[0-9a-f]{12}$/;

/** `root` is the part of its folder that records name. */
const KINDS = {
  layers: { parent: LAYERS_FOLDER, root: LAYER_FILES },
  images: { parent: "images/roots", root: ROOTFS },
  trust: { parent: "trust", root: "" },
  snapshots: { parent: "snapshots", root: "" },
  assets: { parent: "", root: LAYER_FILES },
};
export type Kind = keyof typeof KINDS;

export function partsOf(key: string): { kind: Kind; name: string } {
  const [, kind = "", name = ""] = KEY.exec(key) ?? [];
  if (Object.hasOwn(KINDS, kind)) return { kind: kind as Kind, name };
  throw new CorralError("invalid_request", `${key} names no layer, image or snapshot. Build or save it again.`);
}

export const isBaseImage = (key: string): boolean => key.startsWith("assets/image-");
export const folderOf = (key: string, root: string): string => (KINDS[partsOf(key).kind].root ? dirname(root) : root);

export function keyOfLayer(layerId: string): string {
  const [, asset] = /^assets:([^/]+)\//.exec(layerId) ?? [];
  const [, image] = /^home:images\/roots\/([^/]+)\//.exec(layerId) ?? [];
  return asset ? `assets/${asset}` : image ? `images/${image}` : `layers/${layerId}`;
}

export function layerIdOf(key: string): string {
  const { kind, name } = partsOf(key);
  const { parent, root } = KINDS[kind];
  return kind === "layers" ? name : `${kind === "assets" ? "assets" : "home"}:${join(parent, name, root)}`;
}

function buildOf(files: string): string {
  const manifest = join(dirname(files), ASSET_MANIFEST);
  const marks =
    readLayer(files)?.serial ??
    (basename(dirname(files)).startsWith("init-") ? initFingerprint(files) : undefined) ??
    (existsSync(manifest) ? readFileSync(manifest, "utf8") : "") + readInside(files, "/var/lib/dpkg/status");
  return createHash("sha256").update(marks).digest("hex").slice(0, 12);
}

export class Places {
  readonly #settings: WorkerSettings;
  readonly #builds = new LRUCache<string, string>({ max: 10_000 });

  constructor(settings: WorkerSettings) {
    this.#settings = settings;
  }

  /** By the path's end, since a record keeps the home as it was then spelt. */
  keyOf(root: string): string {
    const [, recipe] = ASSET_NAME.exec(basename(dirname(root))) ?? [];
    if (recipe && basename(root) === LAYER_FILES) {
      // A folder may be pruned and made again under its old name.
      const version = `${statOf(root)?.ctimeMs} ${root}`;
      const build = this.#builds.get(version) ?? buildOf(root);
      this.#builds.set(version, build);
      return `assets/${recipe}-${build}`;
    }
    for (const [kind, place] of Object.entries(KINDS)) {
      const name = basename(place.root ? dirname(root) : root);
      if (place.parent && root.endsWith(join("/", place.parent, name, place.root))) return `${kind}/${name}`;
    }
    throw new CorralError("unsupported", `${root} is neither in the home nor among the assets, so it cannot be moved.`);
  }

  /** Where its root is to be, once it has been fetched. */
  destinationOf(key: string): string {
    const { kind, name } = partsOf(key);
    const { home, assetsDir } = this.#settings;
    return join(kind === "assets" ? assetsDir : home, KINDS[kind].parent, name, KINDS[kind].root);
  }

  /** Its root, if the node has it. */
  find(key: string): string | undefined {
    const { kind, name } = partsOf(key);
    if (kind !== "assets") return [this.destinationOf(key)].find((root) => existsSync(root));
    return this.#assets(`${ASSET_NAME.exec(name)?.[1]}-`).find((root) => this.keyOf(root) === key);
  }

  /** Of the layers and images that the node has. */
  keys(): string[] {
    const inHome = (["layers", "images"] as const).flatMap((kind) =>
      within(join(this.#settings.home, KINDS[kind].parent)).map((dir) => `${kind}/${basename(dir)}`),
    );
    const shared = ["layer-", "image-"].flatMap((prefix) => this.#assets(prefix)).map((root) => this.keyOf(root));
    return [...inHome.filter((key) => KEY.test(key)), ...shared];
  }

  /** The current ones first, since the pool's sandboxes rest on those. */
  #assets(prefix: string): string[] {
    const { assetsDir, images, guestDir } = this.#settings;
    const roots = [...Object.values(images), guestDir, ...within(assetsDir).map((dir) => join(dir, LAYER_FILES))];
    return [...new Set(roots)].filter((root) => {
      const name = basename(dirname(root));
      return name.startsWith(prefix) && ASSET_NAME.test(name) && existsSync(root);
    });
  }
}
