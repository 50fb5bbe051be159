/** Sessions that Corral buys on a key's account, through the one path: a build's, and a volume's porter. */
import { LOCAL } from "../contract/hosted.ts";
import type { SandboxInfo } from "../contract/sandboxes.ts";
import { closeCall, NEVER } from "./calls.ts";
import type { Context } from "./context.ts";
import { type Creation, planCreate } from "./create.ts";
import { callerForTimers } from "./lookup.ts";
import { perform } from "./path.ts";

export async function openSession(context: Context, wanted: Omit<Creation, "service" | "billing">, signal = NEVER) {
  const { id: sandboxId, key: caller, terms } = wanted;
  const plan = () => planCreate(context, { ...wanted, service: LOCAL, billing: "session" }, signal);
  await perform(context, { caller, terms, action: "create_session", sandboxId, creates: true, takesTurn: true, plan });
}

export async function closeSession(context: Context, keyId: string, sandboxId: string): Promise<SandboxInfo> {
  const request = { key: await callerForTimers(context, keyId), terms: {}, signal: NEVER };
  return (await perform(context, closeCall(context, request, sandboxId))).data;
}
