import {
  type Db,
  holdOnTab,
  type Key,
  openTab,
  readTab,
  SLICE,
  startMeter,
  TERMINATE_FEE,
  voidTab,
} from "../billing/index.ts";
import type { Order, SnapshotUse } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { parseGpu } from "../contract/gpus.ts";
import { LOCAL, type Routing } from "../contract/hosted.ts";
import { isImageName } from "../contract/image-names.ts";
import { DEFAULT_SHAPE } from "../contract/limits.ts";
import type { Status } from "../contract/nodes.ts";
import { ruleForUrl } from "../contract/rules.ts";
import type { Billing, CreateParams, SandboxInfo, SessionExtras } from "../contract/sandboxes.ts";
import { HOUR_MS } from "../contract/units.ts";
import { ONE_OFF_LIFETIME_MS, tariffFor } from "../pricing/prices.ts";
import {
  attachVolumes,
  CLONE_TIMEOUT_MS,
  findSandbox,
  fitToProvider,
  type Heritage,
  inherit,
  insertSandbox,
  moveSandbox,
  requireNoVolumes,
  resolveSpec,
  type Spec,
  type Usual,
  writeInlineFiles,
} from "../sandboxes/index.ts";
import { planClose } from "./close.ts";
import { type Context, momentFor, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { requireRuleSecrets, saveHeaderRules } from "./header-rules.ts";
import { requireEnforceable, requireLongEnough, requireNetworkTaken } from "./hosted/abilities.ts";
import { preparePull } from "./images.ts";
import { infoOf, ownSandbox, requireSession, whyEnded } from "./lookup.ts";
import { type Reading, readMeter } from "./meter.ts";
import { lifetimeUnder, offerFor } from "./offer.ts";
import { type Plan, perform, refreshCaller, requirePolicy } from "./path.ts";
import {
  defaultsUnder,
  requireIsolation,
  requireLifetime,
  requireNetwork,
  requirePublicPorts,
  requireRoom,
  requireSecretsAllowed,
  requireTimeToRest,
  withKeysDenials,
} from "./policy.ts";
import { ceilingMicros, type Terms } from "./price.ts";
import { requireSecrets } from "./secrets.ts";
import { ownSnapshot } from "./snapshots.ts";
import { fillFromSource, secretForSource } from "./source.ts";
import { fittingDiskMib } from "./storage.ts";
import type { Template } from "./templates/catalogue.ts";
import { orderFrom, requireTemplate, startCold, withIsolationOfTemplate } from "./templates/use.ts";
import { requireMountable } from "./tiers.ts";

const FURNISH_LEASE_MS = 60_000;

export interface Creation {
  id: string;
  key: Key;
  service: string;
  billing: Billing;
  params: CreateParams & SessionExtras;
  terms: Terms;
  ancestry?: Ancestry;
  routing?: Routing | undefined;
  /** It stays frozen once it is up, until the caller gives it a lease. */
  startsFrozen?: boolean;
  /** Set for the sandboxes of a template's build. */
  site?: Pick<Order, "layerId" | "isBuild" | "isOnlyOne">;
}

interface Ancestry {
  snapshot: SnapshotUse;
  heritage: Heritage;
  parentId: string;
}

const footprintAt = (service: string, { shape }: Spec) => (service === LOCAL ? shape : { ...shape, diskMib: 0 });

/** Ends a sandbox whose create did not finish, at no cost. */
export async function abandonCreate(context: Context, id: string, service: string): Promise<void> {
  const { provider } = serviceOf(context, service);
  const destroying = provider.destroy(id, whyEnded(id, "create_failed"));
  // The money held does not wait for a hosted provider, whose end is tried until it is confirmed.
  if (!provider.hosting) await destroying;
  const nowMs = context.nowMs();
  const releasing = context.store.transact(async (tx) => {
    const sandbox = await findSandbox(tx, id);
    if (sandbox?.state !== "creating") return;
    await moveSandbox(tx, sandbox, { state: "ended", reason: "create_failed", nowMs });
    await voidTab(tx, id, nowMs);
  });
  await Promise.all([destroying, releasing]);
}

/** Policy comes before all else, so that a key is told what it may not have rather than what the server lacks. */
async function specWithinKey(context: Context, creation: Creation, handedDown: Partial<Usual> = {}): Promise<Spec> {
  const { key, service, billing, terms } = creation;
  requirePolicy(context, key, { service });
  const { capabilities, hosting } = serviceOf(context, service).provider;
  const params = hosting ? fitToProvider(creation.params, hosting, capabilities) : creation.params;
  if (params.gpu !== undefined && terms.max_cost_cents === undefined && !terms.isQuote) {
    throw new CorralError(
      "max_cost_required",
      "A GPU starts only under a ceiling that you state. Give max_cost_cents.",
    );
  }
  const { isolation = "gvisor", network = "none", secrets = [], source } = params;
  requireIsolation(key, isolation);
  requireNetwork(key, network);
  requireEnforceable(context, service, key, network);
  requirePublicPorts(key, params);
  if (source) requireNetwork(key, { allow: [ruleForUrl(new URL(source.url))] });
  requireSecretsAllowed(key, [...secrets, ...(source?.secret ? [source.secret] : [])]);
  if (params.auto_sleep_ms || params.on_timeout === "pause") requireSession({ billing });
  const span = billing === "session" ? { lifetimeMs: HOUR_MS } : { lifetimeMs: ONE_OFF_LIFETIME_MS, autoSleepMs: 0 };
  const diskMib = (await fittingDiskMib(context, key, params.image !== undefined)) ?? DEFAULT_SHAPE.diskMib;
  const usual = { ...DEFAULT_SHAPE, diskMib, ...context.sleep, ...span, ...handedDown };
  const spec = resolveSpec(params, capabilities, defaultsUnder(key, usual));
  requireMountable(context, { service, isolation }, params.volumes);
  if (billing === "session" && !params.lifetime_ms) {
    spec.lifetimeMs = lifetimeUnder(context, service, spec, ceilingMicros(creation));
  }
  requireLifetime(key, spec.lifetimeMs);
  requireLongEnough(context, service, spec.lifetimeMs);
  if (spec.onTimeout === "pause") requireTimeToRest(key, spec.lifetimeMs);
  await requireRoom(context, context.store.db, key, footprintAt(service, spec));
  return spec;
}

async function findAncestry(context: Context, { key, service, params }: Creation): Promise<Ancestry | undefined> {
  if (params.snapshot === undefined) {
    if (!params.files_only) return undefined;
    throw new CorralError("invalid_request", "files_only is about a snapshot. Name one, or leave files_only out.");
  }
  const { id, heritage, has_memory, service: keptAt } = await ownSnapshot(context, key, params.snapshot);
  if (keptAt !== service)
    throw new CorralError("unsupported", `The snapshot is at ${keptAt}. Name that service, or auto.`);
  if (has_memory === 1 && params.files_only && serviceOf(context, service).provider.hosting)
    throw new CorralError("unsupported", `${service} restores a snapshot whole. Take one with files_only instead.`);
  return {
    snapshot: { id, withMemory: has_memory === 1 && !params.files_only },
    heritage: JSON.parse(heritage),
    parentId: id,
  };
}

/** A shipped template's first use builds it, but only for a create that could then go ahead, and never for a quote. */
async function findBuilt(context: Context, creation: Creation, signal: AbortSignal): Promise<Template | undefined> {
  const { key, service, params, terms } = creation;
  requirePolicy(context, key, { service });
  if (serviceOf(context, service).provider.hosting) return undefined;
  const found = await requireTemplate(context, key, params.template);
  if (!found || found.product) return found;
  await specWithinKey(context, creation);
  if (terms.isQuote) return undefined;
  const template = await context.builds.awaitShipped(found.name, signal, terms.patienceMs);
  await refreshCaller(context, key);
  return template;
}

async function underTemplate(context: Context, creation: Creation): Promise<Creation> {
  const { key, service, params, site } = creation;
  if (site || params.template === undefined) return creation;
  requirePolicy(context, key, { service });
  if (serviceOf(context, service).provider.hosting) return creation;
  return { ...creation, params: await withIsolationOfTemplate(context, key, params) };
}

export async function planCreate(context: Context, asked: Creation, signal: AbortSignal) {
  const ancestry = asked.ancestry ?? (await findAncestry(context, asked));
  const creation = ancestry
    ? { ...asked, params: inherit(ancestry.heritage, asked.params, ancestry.snapshot.withMemory) }
    : await underTemplate(context, asked);
  const { id, key, service, billing, params } = creation;
  const built = ancestry || asked.site ? undefined : await findBuilt(context, creation, signal);
  const { shape, env, defaults = ancestry?.heritage.defaults } = built?.product ?? {};
  const spec = await specWithinKey(context, creation, { ...shape, env, defaults });
  const { provider } = serviceOf(context, service);
  const { prices, price, leaseMs, hourMicros } = offerFor(context, service, billing, spec);
  const isSession = billing === "session";
  const gpu = spec.gpu === undefined ? undefined : parseGpu(spec.gpu);
  const hosted = provider.hosting && { network: withKeysDenials(key, spec.network), gpu, hourMicros, isSession };
  const { source, files } = params;
  const grants = await requireSecrets(context, [...spec.secrets, ...(source?.secret ? [source.secret] : [])]);
  const { header_rules } = asked.params;
  // A fork has its parent's as they are, even where a secret has gone.
  if (!asked.ancestry) await requireRuleSecrets(context, key.id, header_rules);
  const origin = source && { source, grant: secretForSource(source, grants) };

  if (ancestry?.snapshot.withMemory) requireNoVolumes(params.volumes);
  const attach = (db: Db) => attachVolumes(db, key.id, params.volumes ?? []);
  let volumes = await attach(context.store.db);

  // A copy rests on its parent's image, whatever that name has come to mean.
  const wanted = { image: spec.template, secret: params.image_secret };
  const needsImage = !ancestry && !hosted && isImageName(spec.template);
  const pull = needsImage
    ? await preparePull(context, { key, service, onlyIfMissing: true }, wanted, signal)
    : undefined;

  const start: Partial<Order> | undefined = asked.site ?? (built && orderFrom(built, spec, volumes.length > 0));

  async function reserve(tx: Db): Promise<void> {
    const moment = momentFor(context, service);
    await requireRoom(context, tx, key, footprintAt(service, spec));
    volumes = await attach(tx);
    await insertSandbox(
      tx,
      { id, keyId: key.id, service, billing, nowMs: moment.nowMs, copiedFrom: ancestry?.parentId ?? null },
      spec,
      volumes,
    );
    if (header_rules?.length) await saveHeaderRules(context, tx, { id, key_id: key.id }, header_rules);
    const tariff = isSession ? tariffFor(prices, spec.shape) : null;
    const opening = { sandboxId: id, keyId: key.id, service, tariff, maxCostMicros: tariff && ceilingMicros(creation) };
    const tab = await openTab(tx, opening, moment.nowMs);
    // A one-off's last fee is held from the start, so that ending is never refused for money.
    if (isSession) await holdOnTab(tx, tab, SLICE, price.minimumMicros, moment);
    else await holdOnTab(tx, tab, TERMINATE_FEE, prices.terminateMicros, moment);
  }

  async function run(): Promise<Reading> {
    await pull?.run();
    const order: Order = {
      id,
      tenant: key.id,
      template: spec.template,
      isolation: spec.isolation,
      shape: spec.shape,
      leaseMs: asked.startsFrozen ? 0 : leaseMs,
      snapshot: ancestry?.snapshot,
      volumes,
      hosted,
      ...start,
    };
    let firstStatus: Status | undefined;
    await provider.create(order, (status) => (firstStatus = status));
    // A new gate is shut, and in a cluster telling it so is several round trips.
    const isShut = spec.network === "none" && grants.length === 0 && !header_rules?.length;
    if (hosted || !isShut) await applyEgress(context, id);
    await requireNetworkTaken(context, { id, service });
    if (origin || files) {
      // Filling the sandbox is part of the create: it has a lease of its own, and the caller's time starts after it.
      // Not at a hosted provider, whose deadline must never pass the money that is held.
      if (!hosted) await provider.lease(id, context.nowMs() + FURNISH_LEASE_MS + (origin ? CLONE_TIMEOUT_MS : 0));
      if (origin) await fillFromSource(context, { id, service }, origin, signal);
      await writeInlineFiles(provider.computer(id).files, files, spec.defaults);
      await provider.lease(id, context.nowMs() + leaseMs);
    }
    // Nobody would ever learn its id.
    if (signal.aborted) throw new CorralError("aborted", "The caller went away before the sandbox was ready.");
    return readMeter(context, { id, service }, isShut && !origin && !files ? firstStatus : undefined);
  }

  async function commit(tx: Db, first: Reading): Promise<{ data: SandboxInfo }> {
    const expiresAtMs = first.nowMs + spec.lifetimeMs;
    const creating = await findSandbox(tx, id);
    if (!creating) throw new Error(`${id} has no record`);
    const move = { state: "running", reason: null, expiresAtMs, leftMs: null, nowMs: first.nowMs } as const;
    const sandbox = await moveSandbox(tx, creating, move);
    const tab = await startMeter(tx, await readTab(tx, id), first, leaseMs, expiresAtMs);
    return { data: { ...infoOf(sandbox, tab, first.condition), routing: asked.routing } };
  }

  async function finish(): Promise<void> {
    if (!built || start?.snapshot) return;
    await startCold(context, { id, service }, built, signal).catch(async (error: unknown) => {
      const plan = async () => planClose(context, await ownSandbox(context, key, id), "terminated");
      await perform(context, { caller: key, action: "close", sandboxId: id, takesTurn: true, terms: {}, plan });
      throw error;
    });
  }

  return {
    service,
    spec,
    price,
    detail: source?.url ?? params.snapshot ?? pull?.detail,
    reserve,
    run,
    commit,
    finish,
    undo: () => abandonCreate(context, id, service),
  } satisfies Plan<Reading, SandboxInfo> & { spec: Spec };
}
