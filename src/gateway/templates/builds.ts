import { setTimeout as sleep } from "node:timers/promises";
import { type Db, type Key, listKeys, readKey } from "../../billing/index.ts";
import { CorralError } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { Peers } from "../../contract/peers.ts";
import {
  type BuildExtras,
  type BuildInfo,
  type BuildRequest,
  DEFAULT_TAG,
  splitRef,
  TEMPLATE_LIMITS,
} from "../../contract/templates.ts";
import { MIB, toMicros } from "../../contract/units.ts";
import {
  type Build,
  changeBuild,
  deleteDraft,
  FOR_EVER,
  findBuild,
  findSandbox,
  insertBuild,
  keptBuilds,
} from "../../sandboxes/index.ts";
import { NEVER } from "../calls.ts";
import type { Context } from "../context.ts";
import { planCreate } from "../create.ts";
import { callerForTimers } from "../lookup.ts";
import { closeSession } from "../own-sessions.ts";
import { asCorralError, type Plan, perform } from "../path.ts";
import { requireSecretsAllowed, requireStorage } from "../policy.ts";
import { ceilingMicros, type Terms } from "../price.ts";
import type { Built, Job } from "./builder.ts";
import { BUILD_SERVICE, describeBuild, noSuchDraft, shippedTemplate, type Template } from "./catalogue.ts";
import {
  BUILD_PREFIX,
  FAILED_KEPT_MS,
  giveTags,
  releaseEarlierFailures,
  releaseOutdated,
  requireRoomForTags,
  startBilling,
  sweepTemplates,
} from "./keeping.ts";
import { BuildLog } from "./log.ts";
import { Site } from "./site.ts";

const POLL_MS = 100;
const CANCEL_TOPIC = "cancel a build";
/** A build that is cancelled has sessions to close. */
const CANCEL_LIMIT_MS = 60_000;
const AGAIN = "Build again; the steps that it finished are in the cache.";

const interrupted = () => new CorralError("aborted", `The server stopped during the build. ${AGAIN}`);
const cancelled = () => new CorralError("aborted", `The build was cancelled. ${AGAIN}`);

/** The builds that this server is carrying out. Each goes on by itself after the call that started it. */
export class Builds {
  readonly #context: () => Context;
  readonly #running = new Map<string, { stop: AbortController; done: Promise<void> }>();

  constructor(context: () => Context, peers: Peers) {
    this.#context = context;
    peers.hear(CANCEL_TOPIC, (id) => this.#running.get(id)?.stop.abort(cancelled()));
  }

  /** `version` is set for a shipped template. */
  async plan(
    key: Key,
    terms: Terms,
    request: BuildRequest & BuildExtras,
    version: string | null,
  ): Promise<Plan<void, BuildInfo>> {
    const context = this.#context();
    const { readRequest } = await import("./request.ts");
    const { stages, params } = await readRequest(context, key, request);
    const { name, tag } = splitRef(request.name);
    const named = [...new Set([...(tag ? [tag] : []), ...(request.tags ?? [])])];
    const tags = named.length > 0 ? named : [DEFAULT_TAG];
    requireSecretsAllowed(key, request.image_secret ? [request.image_secret] : []);
    // Planned and never run, for its checks and its price.
    const creation = { id: "", key, service: BUILD_SERVICE, billing: "session", params, terms } as const;
    const { price, spec } = await planCreate(context, creation, NEVER);
    const [id, nowMs] = [request.build_id ?? newId(BUILD_PREFIX), context.nowMs()];
    const job = {
      ...{ id, name, keyId: key.id, request, stages, params, shape: spec.shape, isShipped: version !== null },
      ...{ deadlineMs: nowMs + spec.lifetimeMs, maxCostMicros: ceilingMicros(creation) },
    };
    const stop = new AbortController();
    let mark: Disposable | undefined;
    const forget = () => {
      if (this.#running.get(id)?.stop === stop) this.#running.delete(id);
      mark?.[Symbol.dispose]();
    };
    return {
      service: BUILD_SERVICE,
      detail: request.name,
      price: { ...price, terms: "Its steps run in sessions, one at a time, and max_cost_cents caps them together." },
      async run() {
        mark = await context.store.peers.mark(id);
      },
      commit: async (tx) => {
        if (request.build_id && !(await deleteDraft(tx, key.id, id))) throw noSuchDraft(id);
        if (version === null) await requireRoomForBuild(tx, key, name, tags);
        // Before its record, or reconciliation could take it for one that has died.
        this.#running.set(id, { stop, done: Promise.resolve() });
        const row = {
          ...{ id, key_id: key.id, name, version, state: "building" as const, error: null, message: null, step: 0 },
          ...{ sandbox_id: null, layer_ids: "[]", snapshot_id: null, product: null, size_bytes: 0, cost_micros: 0 },
          ...{ keep_until_ms: FOR_EVER, created_at_ms: nowMs, ended_at_ms: null },
        } as const;
        await insertBuild(tx, row);
        return { data: describeBuild({ ...row, key_name: key.name }) };
      },
      follow: async () => {
        const done = this.#carryOut({ ...job, log: new BuildLog(context, id), signal: stop.signal }, tags, stop)
          .catch((err: unknown) => context.log.error({ err, build: id }, "cannot record how a build ended"))
          .finally(forget);
        this.#running.set(id, { stop, done });
      },
      undo: async () => forget(),
    };
  }

  /** The build of a shipped template that is under way, or else a new one. */
  buildShipped(name: string): Promise<BuildInfo> {
    const context = this.#context();
    return context.turns.take(`the template ${name}`, async () => {
      const { request, version } = context.shipped.get(name) ?? {};
      const owner = (await listKeys(context.store.db)).find((key) => key.is_owner);
      if (!request || !version || !owner) throw new Error(`${name} is not shipped`);
      for (const build of await keptBuilds(context.store.db, owner.id)) {
        const isIt = build.version === version && build.state === "building";
        if (isIt && (await this.#isRunning(build.id))) return describeBuild(build);
      }
      const caller = await callerForTimers(context, owner.id);
      const plan = () => this.plan(caller, {}, request, version);
      return (await perform(context, { caller, action: "template-build", sandboxId: undefined, terms: {}, plan })).data;
    });
  }

  /** Builds it if need be. The build goes on whether or not anyone still waits. */
  async awaitShipped(name: string, signal: AbortSignal, patienceMs = Number.POSITIVE_INFINITY): Promise<Template> {
    const context = this.#context();
    const untilMs = context.nowMs() + patienceMs;
    const { build_id } = await this.buildShipped(name);
    while (!signal.aborted && context.nowMs() < untilMs) {
      const { state, message } = (await findBuild(context.store.db, build_id)) ?? {};
      const template = await shippedTemplate(context, name);
      if (template) return template;
      if (state !== "building") {
        const how = `\`corral templates logs ${build_id}\` shows its log`;
        throw new CorralError("build_failed", `The template ${name} could not be built; ${how}. ${message}`);
      }
      await sleep(POLL_MS);
    }
    const message =
      `The template ${name} is being built, which takes a few minutes, once. Try again then; ` +
      `\`corral setup ${name}\` does it ahead of time.`;
    throw new CorralError("template_not_ready", message, { retryAfterS: 5 });
  }

  /** Resolves once it has ended. */
  async cancel(id: string): Promise<void> {
    const running = this.#running.get(id);
    running?.stop.abort(cancelled());
    if (running) return running.done;
    const { peers } = this.#context().store;
    // It is said again and again, since a server that is reconnecting hears nothing.
    for (const untilMs = Date.now() + CANCEL_LIMIT_MS; await this.#isRunning(id); await sleep(POLL_MS)) {
      if (Date.now() >= untilMs)
        throw new CorralError("sandbox_unavailable", "The server that runs the build has not stopped it. Try again.");
      await peers.tell(CANCEL_TOPIC, id);
    }
  }

  async stop(): Promise<void> {
    for (const { stop } of this.#running.values()) stop.abort(interrupted());
    await Promise.all([...this.#running.values()].map(({ done }) => done));
  }

  get isBusy(): boolean {
    return this.#running.size > 0;
  }

  /** Ends the builds of a server that died. */
  async reconcile(): Promise<void> {
    const context = this.#context();
    const { db } = context.store;
    for (const { id, state } of await keptBuilds(db)) {
      const build = state !== "building" || (await this.#isRunning(id)) ? undefined : await findBuild(db, id);
      if (build?.state !== "building") continue;
      const sandbox = build.sandbox_id ? await findSandbox(db, build.sandbox_id) : undefined;
      if (sandbox && sandbox.state !== "creating") {
        const { cost_cents } = await closeSession(context, build.key_id, sandbox.id);
        await changeBuild(db, id, { sandbox_id: null, cost_micros: build.cost_micros + toMicros(cost_cents) });
      }
      await this.#fail(id, interrupted());
    }
    await releaseOutdated(context);
    await sweepTemplates(context);
  }

  /** On any server, as far as can be told. */
  async #isRunning(id: string): Promise<boolean> {
    const { peers } = this.#context().store;
    return this.#running.has(id) || !peers.isSettled || peers.isHeldElsewhere(id);
  }

  async #carryOut(job: Job, tags: string[], stop: AbortController): Promise<void> {
    const context = this.#context();
    const { id, log, signal, deadlineMs } = job;
    const site = new Site(context, job);
    const late = new CorralError("build_failed", `The build ran out of time. Raise timeout_ms. ${AGAIN}`);
    const timer = setTimeout(() => stop.abort(late), Math.min(deadlineMs - context.nowMs(), 2 ** 31 - 1));
    try {
      const { Builder } = await import("./builder.ts");
      const built = await new Builder(context, job, site).build().finally(() => site.close());
      log.say(`Built ${tags.map((tag) => (tag === DEFAULT_TAG ? job.name : `${job.name}:${tag}`)).join(", ")}.`);
      await log.close();
      await context.store.transact((tx) => this.#succeed(tx, id, built, tags));
      await context.store.flush();
    } catch (cause) {
      const isLate = context.nowMs() >= deadlineMs;
      const error = asCorralError(context, signal.aborted ? signal.reason : isLate ? late : cause);
      log.say(error.message);
      await log.close();
      await this.#fail(id, error);
    } finally {
      clearTimeout(timer);
    }
    await sweepTemplates(context);
  }

  async #succeed(tx: Db, id: string, { product, memory }: Built, tags: string[]): Promise<void> {
    const context = this.#context();
    const building = (await findBuild(tx, id)) as Build;
    // Another server has taken this one for dead, and its memory may have been swept away.
    if (building.state !== "building") throw interrupted();
    await requireStorage(
      context,
      tx,
      await readKey(tx, "id", building.key_id),
      Math.floor((memory?.sizeBytes ?? 0) / MIB),
    );
    const changes = {
      ...{
        state: "ready" as const,
        product: JSON.stringify({ ...product, memoryBytes: memory?.sizeBytes }),
        snapshot_id: memory?.id ?? null,
      },
      ...{ size_bytes: building.size_bytes + (memory?.sizeBytes ?? 0), ended_at_ms: context.nowMs() },
    } as const;
    await changeBuild(tx, id, changes);
    const build = { ...building, ...changes };
    await startBilling(context, tx, build);
    await giveTags(context, tx, build, tags);
    await releaseEarlierFailures(tx, build);
  }

  #fail(id: string, { code: error, message }: CorralError): Promise<void> {
    const { store, nowMs } = this.#context();
    return store.transact(async (tx) => {
      if ((await findBuild(tx, id))?.state !== "building") return;
      const ending = { ended_at_ms: nowMs(), keep_until_ms: nowMs() + FAILED_KEPT_MS };
      await changeBuild(tx, id, { state: "failed", error, message, sandbox_id: null, snapshot_id: null, ...ending });
      await releaseEarlierFailures(tx, (await findBuild(tx, id)) as Build);
    });
  }
}

async function requireRoomForBuild(tx: Db, key: Key, name: string, tags: string[]): Promise<void> {
  await requireRoomForTags(tx, key.id, name, tags);
  const running = (await keptBuilds(tx, key.id)).filter(({ state }) => state === "building");
  if (running.length < TEMPLATE_LIMITS.runningBuilds) return;
  const message = `A key runs at most ${TEMPLATE_LIMITS.runningBuilds} builds at once. Wait for one, or cancel it.`;
  throw new CorralError("quota_exceeded", message);
}
