import type { Outcome } from "../../contract/mcp.ts";
import { type ToolArguments, USUAL_WAIT_MS } from "../../contract/mcp-tools.ts";
import { needed } from "./actions.ts";
import { type Caller, requestOf } from "./caller.ts";
import { defaultNetwork } from "./purchases.ts";

const SHOWN_LINES = 40;
const LINE_LENGTH = 300;

/** The build, and the end of its log. One that outlasts the wait goes on. */
async function watch({ gateway, key, signal }: Caller, buildId: string) {
  const waiting = new AbortController();
  const timer = setTimeout(() => waiting.abort(), USUAL_WAIT_MS);
  const lines: string[] = [];
  try {
    for await (const event of gateway.templates.events(key, buildId, 0, AbortSignal.any([signal, waiting.signal]))) {
      if (event.type === "log" && lines.push(event.text.slice(0, LINE_LENGTH)) > SHOWN_LINES) lines.shift();
    }
  } finally {
    clearTimeout(timer);
  }
  const { build } = await gateway.templates.progress(key, buildId, 0, 0);
  const next = build.state === "building" && { message: "It goes on. Call again with the action wait and this name." };
  return { ...build, ...next, log_tail: lines.join("\n") };
}

export async function templates(caller: Caller, args: ToolArguments<"templates">): Promise<Outcome> {
  const { gateway, key } = caller;
  const { action, name: _name, max_cost_cents, ...recipe } = args;
  if (action === "list") return { data: await gateway.templates.list(key) };
  const name = needed(args, "name");
  if (action === "remove") return gateway.templates.remove(key, name);
  if (action === "build") {
    const params = { name, network: defaultNetwork(caller), ...recipe };
    const receipt = await gateway.templates.build(requestOf(caller, { max_cost_cents }), params);
    return { ...receipt, data: await watch(caller, receipt.data.build_id) };
  }
  const [latest] = (await gateway.templates.builds(key, { name: name.split(":")[0], limit: 1 })).builds;
  return { data: await watch(caller, (latest ?? (await gateway.templates.prepare(key, name))).build_id) };
}
