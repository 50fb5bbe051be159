import type { ExecResult } from "../../contract/commands.ts";
import { AUTO, LOCAL } from "../../contract/hosted.ts";
import type { CodeResult } from "../../contract/interpreter.ts";
import type { Outcome } from "../../contract/mcp.ts";
import { CommandArguments, type ToolArguments, USUAL_OUTPUT_BYTES } from "../../contract/mcp-tools.ts";
import { type Network, REGISTRY_PRESETS } from "../../contract/network.ts";
import type { Receipt, RunRequest } from "../../contract/purchase.ts";
import { type Caller, requestOf } from "./caller.ts";
import { runCommand } from "./commands.ts";
import { excerptOf } from "./excerpt.ts";
import { forModel } from "./interpreter.ts";

const SELLER_REPLY_BYTES = 4 * USUAL_OUTPUT_BYTES;
const CREATES = ["create_session", "sandbox-create"];
const COMMANDS = ["session", "sandbox-exec"];

/** An agent's first act is nearly always to install something. Only this machine has the presets for that. */
export function defaultNetwork({ gateway, key }: Caller): Network {
  const allow = REGISTRY_PRESETS.filter((preset) => gateway.allowsNetwork(key, { allow: [preset] }));
  return allow.length > 0 ? { allow } : "none";
}

function withDefaults(caller: Caller, { service, action, params, max_cost_cents, intent }: RunRequest): RunRequest {
  const defaults = CREATES.includes(action) &&
    service === LOCAL &&
    !params?.snapshot && { network: defaultNetwork(caller) };
  return { service, action, params: { ...defaults, ...params }, max_cost_cents, intent };
}

export function createSandbox(caller: Caller, args: ToolArguments<"create_sandbox">): Promise<Outcome> {
  const { max_cost_cents: _cap, intent: _intent, idempotency_key: _key, service = LOCAL, ...params } = args;
  const defaults = service === LOCAL && !params.snapshot && { network: defaultNetwork(caller) };
  return caller.gateway.create(requestOf(caller, args), "session", { ...defaults, ...params }, service);
}

export async function quote(caller: Caller, args: ToolArguments<"quote">): Promise<Outcome> {
  const { ok: _, ...data } = await caller.gateway.quote(requestOf(caller, args), withDefaults(caller, args));
  return { data };
}

export async function buy(caller: Caller, args: ToolArguments<"buy">): Promise<Outcome> {
  const { gateway } = caller;
  const payment = { ...args, requireCeiling: true };
  const run = withDefaults(caller, args);
  if ((await gateway.services(caller.key)).sellers.some(({ service }) => service === args.service)) {
    const receipt = await gateway.run(requestOf(caller, payment), run);
    return { ...receipt, data: fromSeller(receipt.data as object, args.params) };
  }
  if (!COMMANDS.includes(args.action)) return gateway.run(requestOf(caller, payment), run);

  const command = CommandArguments.safeParse(args.params);
  if (command.success && (await offers(caller, args.service)))
    return runCommand(caller, { ...payment, ...command.data });
  // What only the purchase call takes (`files`, `outputs`, `encoding`) runs to its end, and the gateway refuses the rest.
  const receipt = await gateway.run(requestOf(caller, payment), run);
  if (args.params && "code" in args.params) return forModel(receipt as Receipt<CodeResult>);
  return { ...receipt, data: shortened(receipt.data as ExecResult, args.params) };
}

async function offers({ gateway, key }: Caller, service: string): Promise<boolean> {
  return service === AUTO || (await gateway.services(key)).services.some((offer) => offer.service === service);
}

/** A seller's reply can be far larger than a model can read. */
function fromSeller(data: object, params: RunRequest["params"]): object {
  const { stdout, stderr } = data as Partial<ExecResult>;
  if (typeof stdout === "string" && typeof stderr === "string") return shortened(data as ExecResult, params);
  const { text, omittedBytes } = excerptOf(JSON.stringify(data), SELLER_REPLY_BYTES);
  return omittedBytes > 0 ? { excerpt: text, truncated: true } : data;
}

/** Output is left whole for a caller who chose its size or wants its exact bytes. */
function shortened(result: ExecResult, params: RunRequest["params"]): ExecResult {
  if (params?.max_output_bytes !== undefined || params?.encoding === "base64") return result;
  const [stdout, stderr] = [excerptOf(result.stdout, USUAL_OUTPUT_BYTES), excerptOf(result.stderr, USUAL_OUTPUT_BYTES)];
  const truncated = result.truncated || stdout.omittedBytes + stderr.omittedBytes > 0;
  return { ...result, stdout: stdout.text, stderr: stderr.text, truncated };
}
