import type { Outcome } from "../../contract/mcp.ts";
import type { ToolArguments } from "../../contract/mcp-tools.ts";
import { needed } from "./actions.ts";
import { type Caller, requestOf } from "./caller.ts";

export async function keepRunning(caller: Caller, args: ToolArguments<"keep_running">): Promise<Outcome> {
  const { gateway, key } = caller;
  const { action, sandbox_id: sandboxId, name: _name, command: _command, port, ...params } = args;
  const linkTo = async (port: number) => ({ preview_url: (await gateway.previews.describe(key, sandboxId, port)).url });
  if (action === "preview") return { data: await linkTo(needed(args, "port")) };
  const link = port && (await linkTo(port));
  if (action === "list") {
    return { data: { services: await gateway.operate(key, { sandboxId }, ({ services }) => services.list()) } };
  }
  const name = needed(args, "name");
  if (action === "remove") {
    const operation = { sandboxId, action: "service-remove", detail: name };
    await gateway.operate(key, operation, ({ services }) => services.remove(name));
    return { data: { name } };
  }
  const command = needed(args, "command");
  const receipt = await gateway.putService(requestOf(caller), sandboxId, name, { command, ...params });
  return { ...receipt, data: { ...receipt.data, ...link } };
}
