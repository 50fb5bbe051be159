import type { Outcome } from "../../contract/mcp.ts";
import type { ToolArguments } from "../../contract/mcp-tools.ts";
import { needed } from "./actions.ts";
import { type Caller, requestOf } from "./caller.ts";

const LISTED = 50;

export async function snapshots(caller: Caller, args: ToolArguments<"snapshots">): Promise<Outcome> {
  const { gateway, key } = caller;
  const { action, sandbox_id, snapshot, files_only } = args;
  if (action === "list")
    return { data: { snapshots: (await gateway.snapshots.list(key, { sandbox_id, limit: LISTED })).snapshots } };
  if (action === "remove") return gateway.snapshots.remove(key, needed(args, "snapshot"));
  const request = requestOf(caller);
  if (action === "take")
    return gateway.changeState(request, "snapshot", needed(args, "sandbox_id"), { name: snapshot, files_only });
  return gateway.changeState(request, "rollback", needed(args, "sandbox_id"), {
    snapshot: needed(args, "snapshot"),
    files_only,
  });
}
