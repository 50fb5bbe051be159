import { setTimeout as sleep } from "node:timers/promises";
import type { Key } from "../../billing/index.ts";
import type { Bytes } from "../../contract/computer.ts";
import { newId } from "../../contract/ids.ts";
import {
  type BuildEvent,
  type BuildExtras,
  type BuildInfo,
  type BuildList,
  type BuildRequest,
  type LogLine,
  splitRef,
  type TemplateList,
  type UploadedContext,
} from "../../contract/templates.ts";
import {
  type BuildQuery,
  deleteTag,
  findDraft,
  findTagged,
  listBuilds,
  putDraft,
  readLog,
  SHIPPED,
} from "../../sandboxes/index.ts";
import type { Request } from "../calls.ts";
import type { Context } from "../context.ts";
import { type FreePlan, performFree } from "../free-call.ts";
import { pageOf, requireNoPayer, requireOwner, type Scope, scopeOf } from "../lookup.ts";
import { type Call, keepPace, perform, requirePolicy } from "../path.ts";
import {
  BUILD_SERVICE,
  buildingOf,
  describeBuild,
  describeTemplate,
  describeUnbuilt,
  findTemplate,
  noSuchTemplate,
  ownBuild,
  ownTagged,
  shippedBuild,
  shippedName,
} from "./catalogue.ts";
import { BUILD_PREFIX, giveTags, releaseFailures, releaseIfUntagged, sweepTemplates } from "./keeping.ts";

const POLL_MS = 100;
const LINES_AT_ONCE = 500;
const service = BUILD_SERVICE;

export function buildCall(context: Context, { key, terms }: Request, params: BuildRequest): Call<void, BuildInfo> {
  const plan = () => context.builds.plan(key, terms, params, null);
  return { caller: key, terms, action: "template-build", sandboxId: undefined, input: params, plan };
}

/** The calls on a key's templates and builds. */
export class Templates {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Returns once the build has started. */
  build(request: Request, params: BuildRequest & BuildExtras) {
    return perform(this.#context, buildCall(this.#context, request, params));
  }

  /** Names a build that `build` will start, given this id as its `build_id`. */
  async draft(key: Key, draft: BuildRequest): Promise<string> {
    const id = newId(BUILD_PREFIX);
    await keepPace(this.#context, key);
    await this.#context.store.transact((tx) => putDraft(tx, key.id, id, draft));
    return id;
  }

  findDraft(key: Key, id: string): Promise<BuildRequest | undefined> {
    return findDraft(this.#context.store.db, key.id, id);
  }

  /** A shipped template's build: the finished one, or one that is under way. The owner's call always builds. */
  async prepare(key: Key, written: string): Promise<BuildInfo> {
    const context = this.#context;
    await keepPace(context, key);
    requirePolicy(context, key, { service });
    const name = shippedName(context, written);
    if (name === undefined) throw noSuchTemplate(written);
    const ready = key.is_owner ? undefined : await shippedBuild(context, name);
    return ready ? describeBuild(ready) : context.builds.buildShipped(name);
  }

  /** `id` is for a client that names its uploads itself. */
  upload(key: Key, archive: Bytes, id?: string) {
    return this.#perform<UploadedContext>(key, "template-context", async () => ({
      run: async () => {
        requireNoPayer(key);
        const stored = await buildingOf(this.#context).contexts.put(key.id, id, archive);
        return { context: stored.id, size_bytes: stored.sizeBytes };
      },
    }));
  }

  async hasContext(key: Key, id: string): Promise<boolean> {
    await keepPace(this.#context, key);
    return buildingOf(this.#context).contexts.has(key.id, id);
  }

  /** Whether a create could name it. */
  async has(key: Key, reference: string): Promise<boolean> {
    await keepPace(this.#context, key);
    return reference === "base" || (await findTemplate(this.#context, key, reference)) !== undefined;
  }

  /** The key's own, and then those that ship with Corral. */
  async list(key: Key, scope: Scope = {}): Promise<TemplateList> {
    const context = this.#context;
    const { db } = context.store;
    await keepPace(context, key);
    const tagged = await findTagged(db, { holder_id: await scopeOf(context, key, scope) });
    const own = tagged.filter(({ holder_id }) => holder_id !== SHIPPED).map((build) => describeTemplate(db, build));
    const shipped = ["base", ...context.shipped.keys()].map(async (name) => {
      const build = await shippedBuild(context, name);
      return build ? describeTemplate(db, build) : describeUnbuilt(name);
    });
    return { templates: await Promise.all([...own, ...shipped]) };
  }

  /** Gives further tags to the build that `reference` names. */
  tag(key: Key, reference: string, tags: string[]) {
    const context = this.#context;
    return this.#perform<void, TemplateList>(key, "template-tag", async () => ({
      detail: `${reference} ${tags.join(" ")}`,
      async commit(tx) {
        const build = await ownTagged(tx, key.id, reference);
        if (!build) throw noSuchTemplate(reference);
        await giveTags(context, tx, build, tags);
        const all = await findTagged(tx, { build_id: build.id });
        return { data: { templates: await Promise.all(all.map((each) => describeTemplate(tx, each))) } };
      },
    }));
  }

  /** One tag, or with none named all of them and what failed builds have left. The sandboxes that were made from it go on. */
  async remove(caller: Key, reference: string, scope: Scope = {}) {
    const context = this.#context;
    return this.#perform<void, TemplateList>(caller, "template-delete", async () => {
      const keyId = (await scopeOf(context, caller, scope)) ?? caller.id;
      return {
        ...{ keyId, isEnding: true, detail: reference },
        async commit(tx) {
          const { name, tag } = splitRef(reference);
          const found = await findTagged(tx, { holder_id: keyId, name, tag });
          const failures = tag === undefined ? await releaseFailures(tx, keyId, name) : 0;
          if (found.length + failures === 0) throw noSuchTemplate(reference);
          let settledMicros = 0;
          for (const build of found) {
            await deleteTag(tx, build);
            settledMicros += await releaseIfUntagged(context, tx, build);
          }
          const templates = await Promise.all(found.map((each) => describeTemplate(tx, each)));
          return { data: { templates }, settledMicros };
        },
        follow: () => sweepTemplates(context),
      };
    });
  }

  async builds(key: Key, query: BuildQuery & Scope): Promise<BuildList> {
    const context = this.#context;
    await keepPace(context, key);
    const keyId = await scopeOf(context, key, query);
    const found = await listBuilds(context.store.db, keyId, { ...query, limit: query.limit + 1 });
    const [page, next_cursor] = pageOf(found, query.limit, ({ id }) => id);
    return { builds: page.map(describeBuild), next_cursor };
  }

  /** The build, and then up to `limit` lines of its log. If it has ended, none will be added. */
  async progress(key: Key, id: string, offset: number, limit: number): Promise<{ build: BuildInfo; lines: LogLine[] }> {
    await keepPace(this.#context, key);
    return this.#progress(key, id, offset, limit);
  }

  /** Its log from `offset` on, as it is written, and last how it ended. */
  async *events(key: Key, id: string, offset: number, signal: AbortSignal): AsyncGenerator<BuildEvent> {
    await keepPace(this.#context, key);
    for (let next = offset; !signal.aborted; ) {
      const { build, lines } = await this.#progress(key, id, next, LINES_AT_ONCE);
      for (const line of lines) yield { type: "log", ...line };
      next = (lines.at(-1)?.offset ?? next - 1) + 1;
      if (lines.length === LINES_AT_ONCE) continue;
      if (build.state !== "building") return yield { type: "end", build };
      await sleep(POLL_MS);
    }
  }

  cancel(caller: Key, id: string) {
    const context = this.#context;
    return this.#perform<BuildInfo>(caller, "template-cancel", async () => {
      const { key_id, name, state } = await ownBuild(context, caller, id);
      if (key_id !== caller.id) requireOwner(caller);
      const run = () => context.builds.cancel(id).then(async () => describeBuild(await ownBuild(context, caller, id)));
      return { keyId: key_id, isEnding: state === "building", detail: name, run };
    });
  }

  async #progress(key: Key, id: string, offset: number, limit: number) {
    const build = describeBuild(await ownBuild(this.#context, key, id));
    const rows = await readLog(this.#context.store.db, id, offset, limit);
    const lines = rows.map(({ position, at_ms, step, stream, text }) => ({
      ...{ offset: position, at: new Date(at_ms).toISOString(), step, stream, text },
    }));
    return { build, lines };
  }

  #perform<Result, Data = Result>(caller: Key, action: string, prepare: () => Promise<FreePlan<Result, Data>>) {
    return performFree<Result, Data>(this.#context, caller, action, async () => ({ service, ...(await prepare()) }));
  }
}
