/** Each thing that a caller can buy or change, as a call for the one path. */
import type { Key } from "../billing/index.ts";
import type { ExecParams, StartParams } from "../contract/commands.ts";
import type { Routing } from "../contract/hosted.ts";
import { newId } from "../contract/ids.ts";
import type { ServiceParams } from "../contract/sandbox-services.ts";
import type { Billing, CreateParams, UpdateRequest } from "../contract/sandboxes.ts";
import { pausesOnTimeout, type Sandbox } from "../sandboxes/index.ts";
import { planClose } from "./close.ts";
import { planExec, planService, planStart } from "./commands.ts";
import type { Context } from "./context.ts";
import { planCreate } from "./create.ts";
import { describe, ownSandbox, requireRunning } from "./lookup.ts";
import { type Call, keepPace, type Plan, requirePolicy } from "./path.ts";
import { FREE, type Terms } from "./price.ts";
import { planUpdate } from "./update.ts";

/** Who is calling, on what terms, and whether they are still there. */
export interface Request {
  key: Key;
  terms: Terms;
  signal: AbortSignal;
}

/** For work that no caller can abandon. */
export const NEVER = new AbortController().signal;

/** A caller who can repeat a call may have only lost the connection, and will be back for the result. */
export const patienceOf = ({ terms, signal }: Request) => (terms.idempotencyKey === undefined ? signal : NEVER);

/** For what is not recorded: policy and the key's rate still apply. */
export async function planOnly<Result, Data>(context: Context, call: Call<Result, Data>): Promise<Plan<Result, Data>> {
  await keepPace(context, call.caller);
  const plan = await call.plan();
  requirePolicy(context, call.caller, plan);
  return plan;
}

export function onSandbox<Result, Data>(
  context: Context,
  { key: caller, terms }: Pick<Request, "key" | "terms">,
  call: { action: string; sandboxId: string; takesTurn?: boolean; input?: unknown },
  planFor: (sandbox: Sandbox) => Plan<Result, Data> | Promise<Plan<Result, Data>>,
): Call<Result, Data> {
  async function plan() {
    const sandbox = await ownSandbox(context, caller, call.sandboxId);
    return { ...(await planFor(sandbox)), keyId: sandbox.key_id };
  }
  return { caller, terms, ...call, plan };
}

export function createCall(
  context: Context,
  request: Request,
  service: string,
  billing: Billing,
  params: CreateParams,
  routing?: Routing,
) {
  const { key, terms } = request;
  const creation = { id: newId("s"), key, service, billing, params, terms, routing };
  const action = billing === "session" ? "create_session" : "sandbox-create";
  async function plan() {
    if (!terms.isQuote) await context.porters.makeWay(key, creation.id, params.volumes);
    return planCreate(context, creation, patienceOf(request));
  }
  const call = { caller: key, terms, service, action, sandboxId: creation.id, input: [service, params] };
  return { ...call, creates: true, takesTurn: true, plan };
}

export function execCall(context: Context, request: Request, sandboxId: string, params: ExecParams) {
  return onSandbox(context, request, { action: "session", sandboxId, input: ["exec", params] }, (sandbox) =>
    planExec(context, requireRunning(context, sandbox), params, patienceOf(request)),
  );
}

export function startCall(context: Context, request: Request, sandboxId: string, params: StartParams) {
  return onSandbox(context, request, { action: "session", sandboxId, input: ["start", params] }, (sandbox) =>
    planStart(context, requireRunning(context, sandbox), params),
  );
}

export function serviceCall(
  context: Context,
  request: Request,
  sandboxId: string,
  name: string,
  params: ServiceParams,
) {
  return onSandbox(context, request, { action: "session", sandboxId, input: ["service", name, params] }, (sandbox) =>
    planService(context, requireRunning(context, sandbox), name, params),
  );
}

export function statusCall(context: Context, request: Request, sandboxId: string) {
  return onSandbox(context, request, { action: "sandbox-status", sandboxId }, (sandbox) => ({
    ...{ service: sandbox.service, price: FREE },
    run: () => describe(context, sandbox),
  }));
}

export function updateCall(context: Context, request: Request, sandboxId: string, changes: UpdateRequest) {
  return onSandbox(context, request, { action: "update", sandboxId, takesTurn: true, input: changes }, (sandbox) =>
    planUpdate(context, sandbox, changes),
  );
}

export function closeCall(context: Context, request: Request, sandboxId: string) {
  return onSandbox(context, request, { action: "close", sandboxId, takesTurn: true }, (sandbox) =>
    planClose(
      context,
      sandbox,
      context.nowMs() < sandbox.expires_at_ms || pausesOnTimeout(sandbox) ? "terminated" : "expired",
    ),
  );
}
