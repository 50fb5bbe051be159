import { CorralError } from "../../contract/errors.ts";
import type { Outcome } from "../../contract/mcp.ts";
import type { ToolArguments } from "../../contract/mcp-tools.ts";
import { type Caller, requestOf } from "./caller.ts";

const LISTED = 50;

export async function snapshots(caller: Caller, args: ToolArguments<"snapshots">): Promise<Outcome> {
  const { gateway, key } = caller;
  const { action, sandbox_id, snapshot, files_only } = args;
  function given(name: "sandbox_id" | "snapshot"): string {
    const value = args[name];
    if (value !== undefined) return value;
    throw new CorralError("invalid_request", `The action ${action} needs ${name}.`);
  }
  if (action === "list")
    return { data: { snapshots: (await gateway.snapshots.list(key, { sandbox_id, limit: LISTED })).snapshots } };
  if (action === "delete") return gateway.snapshots.remove(key, given("snapshot"));
  const request = requestOf(caller);
  if (action === "take")
    return gateway.changeState(request, "snapshot", given("sandbox_id"), { name: snapshot, files_only });
  return gateway.changeState(request, "rollback", given("sandbox_id"), { snapshot: given("snapshot"), files_only });
}
