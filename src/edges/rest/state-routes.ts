import { z } from "zod";
import { purchaseFields, sandboxId } from "../../contract/fields.ts";
import { receiptOf } from "../../contract/purchase.ts";
import { SandboxInfo } from "../../contract/sandboxes.ts";
import { Forks, SnapshotInfo, SnapshotList, STATE_REQUESTS, type StateAction } from "../../contract/state.ts";
import { paging, scope } from "./fields.ts";
import { route } from "./route.ts";
import { SANDBOX } from "./sandbox-routes.ts";

const SNAPSHOT = "/snapshots/{snapshot}";

function stateRoute(name: string, action: StateAction, summary: string, reply: z.ZodType = SandboxInfo) {
  const priced = action === "fork" ? purchaseFields : { intent: purchaseFields.intent };
  return route({
    id: `${name.replace(/-(.)/, (_, letter) => letter.toUpperCase())}Sandbox`,
    method: "post",
    path: `${SANDBOX}/${name}`,
    summary,
    body: (STATE_REQUESTS[action] as z.ZodObject).extend(priced),
    repeatable: true,
    reply: receiptOf(reply),
    handle({ gateway, request, sandboxId, body }) {
      const { intent, max_cost_cents, ...params } = body as { intent?: string; max_cost_cents?: number };
      // On a resume the cap is one of the changes.
      if (action === "resume")
        return gateway.changeState(request({ intent }), action, sandboxId, { ...params, max_cost_cents });
      return gateway.changeState(request({ intent, max_cost_cents }), action, sandboxId, params);
    },
  });
}

export const stateRoutes = [
  stateRoute("pause", "pause", "Pause a session, keeping its memory, processes and files"),
  stateRoute("resume", "resume", "Resume a paused session"),
  stateRoute("stop", "stop", "Stop a session, keeping only its files"),
  stateRoute("start", "resume", "Start a stopped session. The same as resume"),
  stateRoute("update-image", "update_image", "Reset the system to its template's current image, keeping the home"),
  stateRoute("snapshot", "snapshot", "Take a snapshot. The sandbox goes on as it was", SnapshotInfo),
  stateRoute("rollback", "rollback", "Replace the sandbox's files and memory with a snapshot's"),
  stateRoute("fork", "fork", "Copy the sandbox, with its memory, into new sessions", Forks),
  route({
    id: "listSnapshots",
    method: "get",
    path: "/snapshots",
    summary: "List this key's snapshots, newest first",
    query: z.strictObject({ sandbox_id: sandboxId.optional(), ...scope, ...paging }),
    reply: SnapshotList,
    handle: ({ gateway, key, query }) => gateway.snapshots.list(key, query),
  }),
  route({
    id: "getSnapshot",
    method: "get",
    path: SNAPSHOT,
    summary: "Describe a snapshot, by its id or name",
    reply: SnapshotInfo,
    handle: ({ gateway, key, snapshot }) => gateway.snapshots.get(key, snapshot),
  }),
  route({
    id: "deleteSnapshot",
    method: "delete",
    path: SNAPSHOT,
    summary: "Delete a snapshot. Its receipt is for all its storage",
    reply: receiptOf(SnapshotInfo),
    handle: ({ gateway, key, snapshot }) => gateway.snapshots.remove(key, snapshot),
  }),
];
