/** How long a build's files are kept, and what they cost meanwhile. */
import { type Db, readKey } from "../../billing/index.ts";
import { CorralError } from "../../contract/errors.ts";
import { TEMPLATE_LIMITS } from "../../contract/templates.ts";
import { DAY_MS, MIB } from "../../contract/units.ts";
import {
  type Build,
  changeBuild,
  deleteTag,
  FOR_EVER,
  findBuild,
  findTagged,
  forgetBuildsBefore,
  keptBuilds,
  putTag,
  SHIPPED,
} from "../../sandboxes/index.ts";
import { type Context, serviceOf } from "../context.ts";
import {
  requireFirstDay,
  type Stored,
  startStorageMeter,
  stopStorageMeter,
  tickStorageMeter,
} from "../storage-meter.ts";
import { BUILD_SERVICE, LAYERS_TURN } from "./catalogue.ts";

export const BUILD_PREFIX = "bld_";
/** So that the next try starts at the step that failed. */
export const FAILED_KEPT_MS = DAY_MS;
const FAILED_KEPT_PER_KEY = 10;
/** For the creates that chose a build just before another took its place. */
const REPLACED_KEPT_MS = 30_000;
const REMEMBERED_MS = 30 * DAY_MS;

const isBilled = (build: Build) => build.version === null;
const holderOf = (build: Build): string => (isBilled(build) ? build.key_id : SHIPPED);

const storedOf = ({ id, size_bytes }: Build): Stored => ({ id, service: BUILD_SERVICE, sizeBytes: size_bytes });

export async function startBilling(context: Context, tx: Db, build: Build): Promise<void> {
  if (!isBilled(build)) return;
  const key = await readKey(tx, "id", build.key_id);
  await requireFirstDay(context, tx, key, BUILD_SERVICE, Math.ceil(build.size_bytes / MIB));
  await startStorageMeter(context, tx, key.id, storedOf(build));
}

/** If it has no tag left, its meter stops. Returns what its storage came to. */
export async function releaseIfUntagged(context: Context, tx: Db, build: Build, keptMs = 0): Promise<number> {
  if ((await findTagged(tx, { build_id: build.id })).length > 0) return 0;
  await changeBuild(tx, build.id, { keep_until_ms: context.nowMs() + keptMs, size_bytes: 0 });
  return isBilled(build) ? stopStorageMeter(context, tx, storedOf(build)) : 0;
}

export async function requireRoomForTags(db: Db, holder_id: string, name: string, tags: string[]): Promise<void> {
  if (tags.some((tag) => tag.startsWith(BUILD_PREFIX))) {
    throw new CorralError("invalid_request", `A tag cannot start with ${BUILD_PREFIX}, as ids do. Choose another.`);
  }
  const others = (await findTagged(db, { holder_id })).filter((each) => each.name !== name || !tags.includes(each.tag));
  if (others.length + tags.length <= TEMPLATE_LIMITS.tags) return;
  throw new CorralError(
    "quota_exceeded",
    `A key keeps at most ${TEMPLATE_LIMITS.tags} templates and tags. Delete one.`,
  );
}

/** Takes the tags from whichever builds had them. */
export async function giveTags(context: Context, tx: Db, build: Build, tags: string[]): Promise<void> {
  const [holder_id, { name }] = [holderOf(build), build];
  await requireRoomForTags(tx, holder_id, name, tags);
  for (const tag of tags) {
    const [former] = await findTagged(tx, { holder_id, name, tag });
    await putTag(tx, { holder_id, name, tag, build_id: build.id });
    if (former) await releaseIfUntagged(context, tx, former, REPLACED_KEPT_MS);
  }
}

/** Of failed builds, only a key's latest few keep their layers, and none that a later try has followed. */
export async function releaseEarlierFailures(tx: Db, latest: Build): Promise<void> {
  const failed = (await keptBuilds(tx, latest.key_id)).filter(
    ({ id, state }) => state === "failed" && id !== latest.id,
  );
  for (const [index, { id, name }] of failed.entries()) {
    const isWanted = name !== latest.name && index < FAILED_KEPT_PER_KEY - 1;
    if (!isWanted) await changeBuild(tx, id, { keep_until_ms: 0, size_bytes: 0 });
  }
}

/** Returns how many of them still had layers. */
export async function releaseFailures(tx: Db, keyId: string, name: string): Promise<number> {
  const failed = (await keptBuilds(tx, keyId)).filter((build) => build.state === "failed" && build.name === name);
  for (const { id } of failed) await changeBuild(tx, id, { keep_until_ms: 0, size_bytes: 0 });
  return failed.length;
}

/** An earlier Corral's are never used again, and would keep its base image. */
export function releaseOutdated(context: Context): Promise<void> {
  return context.store.transact(async (tx) => {
    for (const build of await findTagged(tx, { holder_id: SHIPPED })) {
      if (build.version === context.shipped.get(build.name)?.version) continue;
      await deleteTag(tx, build);
      await releaseIfUntagged(context, tx, build);
    }
  });
}

/** Of `dueIds`, those of builds get a tick of their meter. */
export async function attendToTemplates(context: Context, dueIds: string[]): Promise<void> {
  for (const id of dueIds.filter((each) => each.startsWith(BUILD_PREFIX))) {
    await context.store.transact(async (tx) => {
      const build = await findBuild(tx, id);
      if (build?.keep_until_ms === FOR_EVER) await tickStorageMeter(context, tx, storedOf(build));
    });
  }
}

/** Deletes the files that no build wants any longer. */
export function sweepTemplates(context: Context): Promise<void> {
  const { db } = context.store;
  const { provider } = serviceOf(context, BUILD_SERVICE);
  return context.turns.take(LAYERS_TURN, async () => {
    const wanted: string[] = [];
    for (const { id, keep_until_ms, snapshot_id, layer_ids } of await keptBuilds(db)) {
      if (context.nowMs() < (keep_until_ms ?? 0)) {
        wanted.push(...JSON.parse(layer_ids));
        continue;
      }
      await changeBuild(db, id, { keep_until_ms: null });
      // Its record goes first, so that a loss of power never leaves a record without files.
      await context.store.flush();
      if (snapshot_id) await provider.removeSnapshot(snapshot_id);
    }
    await provider.building?.layers.keepOnly(wanted);
    await provider.building?.contexts.sweep();
    await forgetBuildsBefore(db, context.nowMs() - REMEMBERED_MS);
  });
}
