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
import type { Sandbox } from "../sandboxes/index.ts";
import { onSandbox, patienceOf, type Request } from "./calls.ts";
import { type Context, serviceOf } from "./context.ts";
import { planFork } from "./fork.ts";
import { requireAbility } from "./hosted/abilities.ts";
import type { Plan } from "./path.ts";
import { planReplacement, planRest, planResume } from "./pausing.ts";
import { planRollback, planSnapshot } from "./snapshots.ts";
import { layerOf } from "./templates/use.ts";
import { requireSavable } from "./tiers.ts";

type Planner = (sandbox: Sandbox, params: never) => Promise<Plan<unknown, unknown>>;

/** These two change nothing of the sandbox, so its meter need not wait for them. */
const OUT_OF_TURN: StateAction[] = ["snapshot", "fork"];

async function planImageUpdate(context: Context, sandbox: Sandbox) {
  const { id, service, template, key_id } = sandbox;
  const source = { tenant: key_id, template, layerId: await layerOf(context, { id: key_id }, template) };
  return planReplacement(context, sandbox, () => serviceOf(context, service).provider.updateImage(id, source));
}

/** `params` must have passed the action's schema in STATE_REQUESTS. */
export function stateCall(context: Context, request: Request, action: StateAction, sandboxId: string, params: object) {
  const { count = 1 }: ForkRequest = params;
  const childIds = action === "fork" ? Array.from({ length: count }, () => newId("s")) : [];
  const planners: Record<StateAction, Planner> = {
    pause: (sandbox, asked: PauseRequest) => planRest(context, sandbox, "requested", asked),
    stop: (sandbox, asked: PauseRequest) => planRest(context, sandbox, "stopped", asked),
    resume: (sandbox, asked: ResumeRequest) => planResume(context, sandbox, asked),
    update_image: (sandbox) => planImageUpdate(context, sandbox),
    rollback: (sandbox, asked: RollbackRequest) => planRollback(context, request.key, sandbox, asked),
    snapshot: (sandbox, asked: SnapshotRequest) => planSnapshot(context, sandbox, asked),
    fork: (sandbox, asked: ForkRequest) =>
      planFork(context, sandbox, { childIds, request: asked, terms: request.terms, signal: patienceOf(request) }),
  };
  const call = { action, sandboxId, takesTurn: !OUT_OF_TURN.includes(action), input: params };
  const planFor = (sandbox: Sandbox) => {
    requireAbility(context, sandbox, action, params);
    requireSavable(context, sandbox, action, params);
    return planners[action](sandbox, params as never);
  };
  return { ...onSandbox(context, request, call, planFor), childIds };
}
