import {
  type Db,
  openOneOffTab,
  openSessionTab,
  type Reading,
  readTab,
  startMeter,
  voidTab,
} from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import type { Billing, CreateParams, SandboxInfo } from "../contract/sandboxes.ts";
import { HOUR_MS, toCents, toMicros } from "../contract/units.ts";
import {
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
import { type Context, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { infoOf, whyEnded } from "./lookup.ts";
import { flatPrice, type Plan, type Price } from "./path.ts";
import { requireSecrets } from "./secrets.ts";
import { fillFromSource, secretForSource } from "./source.ts";

const FURNISH_LEASE_MS = 60_000;

export interface Creation {
  id: string;
  keyId: string;
  service: string;
  billing: Billing;
  params: CreateParams;
  maxCostCents: number | undefined;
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
      `Metered until it is closed, at ${toCents(book.vcpuHourMicros)} cents per vCPU-hour used and ` +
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

export async function planCreate(
  context: Context,
  creation: Creation,
  signal: AbortSignal,
): Promise<Plan<Reading, SandboxInfo>> {
  const { id, keyId, service, billing, params, maxCostCents } = creation;
  const { provider, prices } = serviceOf(context, service);
  const isSession = billing === "session";
  const spec = resolveSpec(params, provider.capabilities, isSession ? HOUR_MS : ONE_OFF_LIFETIME_MS);
  const leaseMs = isSession ? Math.min(prices.sliceMs, spec.lifetimeMs) : spec.lifetimeMs;
  const { source, files } = params;
  const grants = await requireSecrets(context, [...spec.secrets, ...(source?.secret ? [source.secret] : [])]);
  const origin = source && { source, grant: secretForSource(source, grants) };

  async function reserve(tx: Db): Promise<void> {
    const opening = { sandboxId: id, keyId, service, nowMs: context.nowMs() };
    await insertSandbox(tx, { ...opening, id, billing }, spec);
    if (!isSession) return void (await openOneOffTab(tx, opening, prices.terminateMicros));
    const maxCostMicros = maxCostCents === undefined ? null : toMicros(maxCostCents);
    await openSessionTab(tx, opening, { tariff: tariffFor(prices, spec.shape), maxCostMicros, firstSliceMs: leaseMs });
  }

  async function run(): Promise<Reading> {
    await provider.create({ id, template: spec.template, shape: spec.shape, leaseMs });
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
    return { nowMs: context.nowMs(), cpuUs: await provider.cpuUs(id) };
  }

  async function commit(tx: Db, start: Reading): Promise<{ data: SandboxInfo }> {
    const expiresAtMs = start.nowMs + spec.lifetimeMs;
    const creating = await findSandbox(tx, id);
    if (!creating) throw new Error(`${id} has no record`);
    const sandbox = await moveSandbox(tx, creating, { state: "running", reason: null, expiresAtMs });
    return { data: infoOf(sandbox, await startMeter(tx, await readTab(tx, id), start, leaseMs, expiresAtMs)) };
  }

  const price = isSession ? sessionPrice(prices, spec, leaseMs) : oneOffPrice(prices, spec);
  return { service, price, detail: source?.url, reserve, run, commit, undo: () => abandonCreate(context, id, service) };
}
