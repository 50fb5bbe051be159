import { CorralError } from "../../contract/errors.ts";
import type { Outcome } from "../../contract/mcp.ts";
import type { ToolArguments } from "../../contract/mcp-tools.ts";
import { type Caller, requestOf } from "./caller.ts";

export async function volumes(caller: Caller, { action, name, size_mib }: ToolArguments<"volumes">): Promise<Outcome> {
  const { gateway, key } = caller;
  if (action === "list") return { data: await gateway.volumes.list(key, {}) };
  if (name === undefined) throw new CorralError("invalid_request", `The action ${action} needs name.`);
  if (action === "delete") return gateway.volumes.remove(key, name);
  if (size_mib === undefined) throw new CorralError("invalid_request", "The action create needs size_mib.");
  return gateway.volumes.create(requestOf(caller), { name, size_mib });
}
