import {
  type Db,
  holdOnTab,
  type Key,
  openTab,
  type Reading,
  readTab,
  SLICE,
  startMeter,
  TERMINATE_FEE,
  voidTab,
} from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { DEFAULT_SHAPE } from "../contract/limits.ts";
import { ruleForUrl } from "../contract/rules.ts";
import type { Billing, CreateParams, SandboxInfo } from "../contract/sandboxes.ts";
import { HOUR_MS, toCents, toMicros } from "../contract/units.ts";
import {
  bookFor,
  ONE_OFF_LIFETIME_MS,
  oneOffCreateMicros,
  type PriceBook,
  tariffFor,
  worstCaseMicros,
} from "../pricing/prices.ts";
import {
  CLONE_TIMEOUT_MS,
  findSandbox,
  insertSandbox,
  moveSandbox,
  resolveSpec,
  type Spec,
  writeInlineFiles,
} from "../sandboxes/index.ts";
import { type Context, momentFor, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { infoOf, whyEnded } from "./lookup.ts";
import { readMeter } from "./meter.ts";
import { type Plan, requirePolicy } from "./path.ts";
import {
  defaultsUnder,
  requireIsolation,
  requireLifetime,
  requireNetwork,
  requireRoom,
  requireSecretsAllowed,
} from "./policy.ts";
import { flatPrice, type Price, type Terms } from "./price.ts";
import { requireSecrets } from "./secrets.ts";
import { fillFromSource, secretForSource } from "./source.ts";

const FURNISH_LEASE_MS = 60_000;

export interface Creation {
  id: string;
  key: Key;
  service: string;
  billing: Billing;
  params: CreateParams;
  terms: Terms;
}

function oneOffPrice(book: PriceBook, spec: Spec): Price {
  const terms =
    `Each command then costs ${toCents(book.execMicros)} cents. The terminate fee of ` +
    `${toCents(book.terminateMicros)} cents is held now, and charged however the sandbox ends.`;
  return flatPrice(oneOffCreateMicros(book, spec.shape, spec.lifetimeMs), terms);
}

function sessionPrice(book: PriceBook, spec: Spec, firstSliceMs: number): Price {
  const tariff = tariffFor(book, spec.shape);
  return {
    quotedMicros: worstCaseMicros(tariff, spec.lifetimeMs),
    minimumMicros: worstCaseMicros(tariff, firstSliceMs),
    feeMicros: 0,
    terms:
      `Metered until it is closed, at ${toCents(book.vcpuHourMicros)} cents per vCPU-hour ${book.cpuBilling} and ` +
      `${toCents(book.gibHourMicros)} per GiB-hour. The price is for every vCPU busy for the whole lifetime. ` +
      "The session pauses before it would pass max_cost_cents.",
  };
}

/** Ends a sandbox whose create did not finish, at no cost. */
export async function abandonCreate(context: Context, id: string, service: string): Promise<void> {
  await serviceOf(context, service).provider.destroy(id, whyEnded(id, "create_failed"));
  const nowMs = context.nowMs();
  await context.store.transact(async (tx) => {
    const sandbox = await findSandbox(tx, id);
    if (sandbox?.state !== "creating") return;
    await moveSandbox(tx, sandbox, { state: "ended", reason: "create_failed", nowMs });
    await voidTab(tx, id, nowMs);
  });
}

/** Policy comes before all else, so that a key is told what it may not have rather than what the server lacks. */
async function specWithinKey(context: Context, { key, service, billing, params, terms }: Creation): Promise<Spec> {
  requirePolicy(context, key, { service });
  if (params.gpu !== undefined && terms.max_cost_cents === undefined && !terms.isQuote) {
    throw new CorralError(
      "max_cost_required",
      "A GPU starts only under a ceiling that you state. Give max_cost_cents.",
    );
  }
  const { isolation = "gvisor", network = "none", secrets = [], source } = params;
  requireIsolation(key, isolation);
  requireNetwork(key, network);
  if (source) requireNetwork(key, { allow: [ruleForUrl(new URL(source.url))] });
  requireSecretsAllowed(key, [...secrets, ...(source?.secret ? [source.secret] : [])]);
  const usual = { ...DEFAULT_SHAPE, lifetimeMs: billing === "session" ? HOUR_MS : ONE_OFF_LIFETIME_MS };
  const spec = resolveSpec(params, serviceOf(context, service).provider.capabilities, defaultsUnder(key, usual));
  requireLifetime(key, spec.lifetimeMs);
  await requireRoom(context.store.db, key, spec.shape);
  return spec;
}

/** The lower of the caller's cap and the key's. */
function capOf({ terms, key }: Creation): number | null {
  const caps = [terms.max_cost_cents, key.policy.max_call_cents].flatMap((cents) => cents ?? []);
  return caps.length > 0 ? toMicros(Math.min(...caps)) : null;
}

export async function planCreate(
  context: Context,
  creation: Creation,
  signal: AbortSignal,
): Promise<Plan<Reading, SandboxInfo>> {
  const { id, key, service, billing, params } = creation;
  const spec = await specWithinKey(context, creation);
  const { provider } = serviceOf(context, service);
  const prices = bookFor(serviceOf(context, service).prices, spec.isolation);
  const isSession = billing === "session";
  const leaseMs = isSession ? Math.min(prices.sliceMs, spec.lifetimeMs) : spec.lifetimeMs;
  const price = isSession ? sessionPrice(prices, spec, leaseMs) : oneOffPrice(prices, spec);
  const { source, files } = params;
  const grants = await requireSecrets(context, [...spec.secrets, ...(source?.secret ? [source.secret] : [])]);
  const origin = source && { source, grant: secretForSource(source, grants) };

  async function reserve(tx: Db): Promise<void> {
    const moment = momentFor(context, service);
    await requireRoom(tx, key, spec.shape);
    await insertSandbox(tx, { id, keyId: key.id, service, billing, nowMs: moment.nowMs }, spec);
    const tariff = isSession ? tariffFor(prices, spec.shape) : null;
    const opening = { sandboxId: id, keyId: key.id, service, tariff, maxCostMicros: tariff && capOf(creation) };
    const tab = await openTab(tx, opening, moment.nowMs);
    // A one-off's last fee is held from the start, so that ending is never refused for money.
    if (isSession) await holdOnTab(tx, tab, SLICE, price.minimumMicros, moment);
    else await holdOnTab(tx, tab, TERMINATE_FEE, prices.terminateMicros, moment);
  }

  async function run(): Promise<Reading> {
    await provider.create({ id, tenant: key.id, template: spec.template, shape: spec.shape, leaseMs });
    await applyEgress(context, id);
    if (origin || files) {
      // Filling the sandbox is part of the create: it has a lease of its own, and the caller's time starts after it.
      await provider.lease(id, context.nowMs() + FURNISH_LEASE_MS + (origin ? CLONE_TIMEOUT_MS : 0));
      if (origin) await fillFromSource(context, { id, service }, origin, signal);
      await writeInlineFiles(provider.computer(id).files, files);
      await provider.lease(id, context.nowMs() + leaseMs);
    }
    // Nobody would ever learn its id.
    if (signal.aborted) throw new CorralError("aborted", "The caller went away before the sandbox was ready.");
    return readMeter(context, { id, service });
  }

  async function commit(tx: Db, start: Reading): Promise<{ data: SandboxInfo }> {
    const expiresAtMs = start.nowMs + spec.lifetimeMs;
    const creating = await findSandbox(tx, id);
    if (!creating) throw new Error(`${id} has no record`);
    const sandbox = await moveSandbox(tx, creating, { state: "running", reason: null, expiresAtMs });
    return { data: infoOf(sandbox, await startMeter(tx, await readTab(tx, id), start, leaseMs, expiresAtMs)) };
  }

  return { service, price, detail: source?.url, reserve, run, commit, undo: () => abandonCreate(context, id, service) };
}
