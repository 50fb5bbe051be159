import type { Outcome } from "../../contract/mcp.ts";
import type { ToolArguments } from "../../contract/mcp-tools.ts";
import { needed } from "./actions.ts";
import { type Caller, requestOf } from "./caller.ts";

export async function volumes(caller: Caller, args: ToolArguments<"volumes">): Promise<Outcome> {
  const { gateway, key } = caller;
  if (args.action === "list") return { data: await gateway.volumes.list(key, {}) };
  const name = needed(args, "name");
  if (args.action === "remove") return gateway.volumes.remove(key, name);
  return gateway.volumes.create(requestOf(caller), { name, size_mib: needed(args, "size_mib") });
}
