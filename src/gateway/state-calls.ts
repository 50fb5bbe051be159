/** The calls on a session's state. Each is an action of the purchase call too. */

import { newId } from "../contract/ids.ts";
import type {
  ForkRequest,
  PauseRequest,
  ResumeRequest,
  RollbackRequest,
  SnapshotRequest,
  StateAction,
} from "../contract/state.ts";
import { onSandbox, patienceOf, type Request } from "./calls.ts";
import { type Context, serviceOf } from "./context.ts";
import { planFork } from "./fork.ts";
import { requireAbility } from "./hosted/abilities.ts";
import { ownSandbox } from "./lookup.ts";
import type { Call } from "./path.ts";
import { planReplacement, planRest, planResume } from "./pausing.ts";
import { planRollback, planSnapshot } from "./snapshots.ts";
import { layerOf } from "./templates/use.ts";
import { requireSavable } from "./tiers.ts";

const inTurn = (action: string, sandboxId: string, input: object) => ({ action, sandboxId, takesTurn: true, input });

const STATE_CALLS = {
  pause: (context: Context, request: Request, id: string, params: PauseRequest) =>
    onSandbox(context, request, inTurn("pause", id, params), (sandbox) =>
      planRest(context, sandbox, "requested", params),
    ),

  stop: (context: Context, request: Request, id: string, params: PauseRequest) =>
    onSandbox(context, request, inTurn("stop", id, params), (sandbox) => planRest(context, sandbox, "stopped", params)),

  resume: (context: Context, request: Request, id: string, params: ResumeRequest) =>
    onSandbox(context, request, inTurn("resume", id, params), (sandbox) => planResume(context, sandbox, params)),

  update_image: (context: Context, request: Request, id: string, params: object) =>
    onSandbox(context, request, inTurn("update_image", id, params), async (sandbox) => {
      const { service, template, key_id } = sandbox;
      const source = { tenant: key_id, template, layerId: await layerOf(context, { id: key_id }, template) };
      return planReplacement(context, sandbox, () => serviceOf(context, service).provider.updateImage(id, source));
    }),

  rollback: (context: Context, request: Request, id: string, params: RollbackRequest) =>
    onSandbox(context, request, inTurn("rollback", id, params), (sandbox) =>
      planRollback(context, request.key, sandbox, params),
    ),

  // These two change nothing of the sandbox, so its meter need not wait for them.
  snapshot: (context: Context, request: Request, sandboxId: string, params: SnapshotRequest) =>
    onSandbox(context, request, { action: "snapshot", sandboxId, input: params }, (sandbox) =>
      planSnapshot(context, sandbox, params),
    ),

  fork(context: Context, request: Request, sandboxId: string, params: ForkRequest) {
    const childIds = Array.from({ length: params.count ?? 1 }, () => newId("s"));
    const forking = { childIds, request: params, terms: request.terms, signal: patienceOf(request) };
    const call = { action: "fork", sandboxId, input: params };
    return { ...onSandbox(context, request, call, (sandbox) => planFork(context, sandbox, forking)), childIds };
  },
};

/** `params` must have passed the action's schema in STATE_REQUESTS. */
export function stateCall(context: Context, request: Request, action: StateAction, id: string, params: object) {
  const call = STATE_CALLS[action](context, request, id, params as never) as Call<unknown, unknown>;
  async function plan() {
    const sandbox = await ownSandbox(context, request.key, id);
    requireAbility(context, sandbox, action, params);
    requireSavable(context, sandbox, action, params);
    return call.plan();
  }
  return { ...call, plan };
}
