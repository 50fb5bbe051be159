/** Finding a template by its name, and describing it. */

import { type Db, type Key, readTab } from "../../billing/index.ts";
import { CorralError } from "../../contract/errors.ts";
import { LOCAL } from "../../contract/hosted.ts";
import { DEFAULT_SHAPE } from "../../contract/limits.ts";
import { type BuildInfo, DEFAULT_TAG, splitRef, type TemplateInfo } from "../../contract/templates.ts";
import { toCents } from "../../contract/units.ts";
import {
  type Build,
  findBuild,
  findTagged,
  type Product,
  productOf,
  SHIPPED,
  type Tagged,
} from "../../sandboxes/index.ts";
import { type Context, serviceOf } from "../context.ts";

export const BUILD_SERVICE = LOCAL;
/** Taken by whatever reads or changes which layers are wanted. */
export const LAYERS_TURN = "the layers";

export function buildingOf(context: Context) {
  const { building } = serviceOf(context, BUILD_SERVICE).provider;
  if (building) return building;
  throw new CorralError("unsupported", "This server cannot build templates. Use base or an image.");
}

export const noSuchTemplate = (reference: string): CorralError =>
  new CorralError(
    "template_not_found",
    `This key has no template ${JSON.stringify(reference)}. Build it, or use base; \`corral templates list\` shows the rest.`,
  );

export interface Template {
  name: string;
  product: Product;
  snapshotId: string | null;
}

/** A shipped one has no product until its first use. */
export type Found = Template | { name: string; product?: undefined };

const templateOf = (build: Build): Template => ({
  name: build.name,
  product: productOf(build),
  snapshotId: build.snapshot_id,
});

export function shippedName({ shipped }: Context, written: string): string | undefined {
  return [...shipped].find(([name, { aliases }]) => [name, ...aliases].includes(written))?.[0];
}

/** Not one that an earlier Corral built, whose recipe or runtime was another. */
export async function shippedBuild(context: Context, name: string): Promise<Tagged | undefined> {
  const [build] = await findTagged(context.store.db, { holder_id: SHIPPED, name });
  return build?.version === context.shipped.get(name)?.version ? build : undefined;
}

export async function shippedTemplate(context: Context, name: string): Promise<Template | undefined> {
  const build = await shippedBuild(context, name);
  return build && templateOf(build);
}

/** A build's id serves as a tag, while the build has any. */
export async function ownTagged(db: Db, keyId: string, reference: string): Promise<Tagged | undefined> {
  const { name, tag = DEFAULT_TAG } = splitRef(reference);
  const which = tag.startsWith("bld_") ? { build_id: tag } : { tag };
  return (await findTagged(db, { holder_id: keyId, name, ...which }))[0];
}

/** The key's own comes first, so that a template which a later Corral ships takes nobody's place. */
export async function findTemplate(
  context: Context,
  key: Pick<Key, "id">,
  reference: string,
): Promise<Found | undefined> {
  const own = await ownTagged(context.store.db, key.id, reference);
  if (own) return templateOf(own);
  const { name: written, tag = DEFAULT_TAG } = splitRef(reference);
  const name = tag === DEFAULT_TAG ? shippedName(context, written) : undefined;
  return name === undefined ? undefined : ((await shippedTemplate(context, name)) ?? { name });
}

/** To all but the owner, another key's looks like one that never was. Any key may watch a shipped template's. */
export async function ownBuild(context: Context, key: Key, id: string): Promise<Build> {
  const build = await findBuild(context.store.db, id);
  if (build && (build.key_id === key.id || key.is_owner || build.version !== null)) return build;
  throw new CorralError(
    "build_not_found",
    `This key has no build ${id}. \`corral templates builds\` shows what it has.`,
  );
}

const iso = (unixMs: number) => new Date(unixMs).toISOString();

export function describeBuild(build: Build): BuildInfo {
  const { id, name, key_name, state, error, message, step, ended_at_ms } = build;
  return {
    ...{ build_id: id, name, key_name, state, error, message, step, cost_cents: toCents(build.cost_micros) },
    ...{ created_at: iso(build.created_at_ms), ended_at: ended_at_ms === null ? null : iso(ended_at_ms) },
  };
}

export function describeUnbuilt(name: string): TemplateInfo {
  const { vcpus, memoryMib: memory_mib, diskMib: disk_mib } = DEFAULT_SHAPE;
  return {
    ...{ name, tag: DEFAULT_TAG, key_name: null, build_id: null, has_memory: false, vcpus, memory_mib, disk_mib },
    ...{ size_bytes: 0, created_at: null, cost_cents: 0 },
  };
}

export async function describeTemplate(db: Db, build: Tagged): Promise<TemplateInfo> {
  const { id, name, tag, size_bytes, ended_at_ms } = build;
  const { vcpus, memoryMib: memory_mib, diskMib: disk_mib } = productOf(build).shape;
  const isShipped = build.holder_id === SHIPPED;
  return {
    ...{ name, tag, key_name: isShipped ? null : build.key_name, build_id: id, has_memory: build.snapshot_id !== null },
    ...{ vcpus, memory_mib, disk_mib, size_bytes, created_at: iso(ended_at_ms ?? 0) },
    cost_cents: isShipped ? 0 : toCents((await readTab(db, id)).charged_micros),
  };
}

export const noSuchDraft = (id: string): CorralError =>
  new CorralError("build_not_found", `No build ${id} waits to start: it has started, or was never named. Build again.`);
