/** Each thing that a caller can buy or change, as a call for the one path. */
import type { Key } from "../billing/index.ts";
import type { ExecParams, StartParams } from "../contract/commands.ts";
import { newId } from "../contract/ids.ts";
import type { Billing, CreateParams, UpdateRequest } from "../contract/sandboxes.ts";
import { planClose } from "./close.ts";
import { planExec, planStart } from "./commands.ts";
import type { Context } from "./context.ts";
import { planCreate } from "./create.ts";
import { describe, ownSandbox, runningSandbox } from "./lookup.ts";
import { type Call, FREE, type Plan, type Terms } from "./path.ts";
import { planUpdate } from "./update.ts";

/** Who is calling, on what terms, and whether they are still there. */
export interface Request {
  key: Key;
  terms: Terms;
  signal: AbortSignal;
}

function onSandbox<Result, Data>(
  { key, terms }: Request,
  call: { action: string; sandboxId: string; takesTurn?: boolean },
  plan: () => Promise<Plan<Result, Data>>,
): Call<Result, Data> {
  return { keyId: key.id, terms, ...call, plan };
}

export function createCall(
  context: Context,
  request: Request,
  service: string,
  billing: Billing,
  params: CreateParams,
) {
  const id = newId("s");
  const creation = { id, keyId: request.key.id, service, billing, params, maxCostCents: request.terms.max_cost_cents };
  const call = { action: billing === "session" ? "create_session" : "sandbox-create", sandboxId: id, takesTurn: true };
  return {
    ...onSandbox(request, call, async () => planCreate(context, creation, request.signal)),
    service,
    creates: true,
  };
}

export function execCall(context: Context, request: Request, sandboxId: string, params: ExecParams) {
  return onSandbox(request, { action: "session", sandboxId }, async () =>
    planExec(context, await runningSandbox(context, request.key.id, sandboxId), params, request.signal),
  );
}

export function startCall(context: Context, request: Request, sandboxId: string, params: StartParams) {
  return onSandbox(request, { action: "session", sandboxId }, async () =>
    planStart(context, await runningSandbox(context, request.key.id, sandboxId), params),
  );
}

export function statusCall(context: Context, request: Request, sandboxId: string) {
  return onSandbox(request, { action: "sandbox-status", sandboxId }, async () => {
    const sandbox = await ownSandbox(context, request.key.id, sandboxId);
    return { service: sandbox.service, price: FREE, run: () => describe(context, sandbox) };
  });
}

export function updateCall(context: Context, request: Request, sandboxId: string, changes: UpdateRequest) {
  return onSandbox(request, { action: "update", sandboxId, takesTurn: true }, async () =>
    planUpdate(context, await ownSandbox(context, request.key.id, sandboxId), changes),
  );
}

export function closeCall(context: Context, request: Request, sandboxId: string) {
  return onSandbox(request, { action: "close", sandboxId, takesTurn: true }, async () => {
    const sandbox = await ownSandbox(context, request.key.id, sandboxId);
    return planClose(context, sandbox, context.nowMs() < sandbox.expires_at_ms ? "terminated" : "expired");
  });
}
