/** What a hosted sandbox cannot do is refused before anything is changed. */

import type { Key } from "../../billing/index.ts";
import { CorralError } from "../../contract/errors.ts";
import type { Network } from "../../contract/network.ts";
import type { UpdateExtras, UpdateRequest } from "../../contract/sandboxes.ts";
import type { SnapshotRequest, StateAction } from "../../contract/state.ts";
import { hostedNetwork, type Sandbox } from "../../sandboxes/index.ts";
import { type Context, serviceOf } from "../context.ts";
import { withKeysDenials } from "../policy.ts";

function hostedOf(context: Context, service: string) {
  const { capabilities, hosting } = serviceOf(context, service).provider;
  const { abilities } = capabilities;
  if (!abilities || !hosting) return undefined;
  function insist(isAble: boolean, doing: string, instead = "Use local for that"): void {
    if (!isAble) throw new CorralError("unsupported", `A sandbox at ${hosting?.title} cannot ${doing}. ${instead}.`);
  }
  return { abilities, title: hosting.title, insist };
}

/** Whether its lifetime can stand still while it rests, and be changed. */
export function hasMovableEnd(context: Context, { service }: Pick<Sandbox, "service">): boolean {
  return hostedOf(context, service)?.abilities.deadline !== "fixed";
}

export const canPause = (context: Context, { service }: Pick<Sandbox, "service">): boolean =>
  hostedOf(context, service)?.abilities.pause ?? true;

/** Its provider gives it the same time again at each start, so no other may be paid for. */
export const restartsItsClock = (context: Context, { service }: Pick<Sandbox, "service">): boolean =>
  hostedOf(context, service)?.abilities.deadline === "each_run";

/** Or its provider's deadline would lie beyond the money that is held. */
export function requireLongEnough(context: Context, service: string, lifetimeMs: number | undefined): void {
  const { minLifetimeMs = 0 } = serviceOf(context, service).provider.capabilities;
  const isAble = (lifetimeMs ?? minLifetimeMs) >= minLifetimeMs;
  hostedOf(context, service)?.insist(isAble, `live less than ${minLifetimeMs} ms`, "Give a longer lifetime_ms");
}

export function requireEnforceable(context: Context, service: string, key: Key, network: Network): void {
  const hosted = hostedOf(context, service);
  if (hosted) hostedNetwork(withKeysDenials(key, network), hosted.title, hosted.abilities);
}

/** One whose network could not be set has been ended, and the call that set it must not seem to have worked. */
export async function requireNetworkTaken(context: Context, { id, service }: Pick<Sandbox, "id" | "service">) {
  const { provider } = serviceOf(context, service);
  if (!provider.hosting || (await provider.condition(id))) return;
  const message = `${provider.hosting.title} did not set the network, and the sandbox has ended. Create another.`;
  throw new CorralError("provider_failed", message);
}

export function requireChangeable(
  context: Context,
  sandbox: Sandbox,
  key: Key,
  changes: UpdateRequest & UpdateExtras,
): void {
  const hosted = hostedOf(context, sandbox.service);
  if (!hosted) return;
  const { abilities, insist } = hosted;
  requireLongEnough(context, sandbox.service, changes.lifetime_ms);
  const isSet = ["fixed", "each_run"].includes(abilities.deadline);
  insist(
    !changes.lifetime_ms || !isSet,
    "be given another lifetime",
    "Close it, or create one with the lifetime that you need",
  );
  insist(!changes.auto_sleep_ms, "tell when it is idle");
  insist(!changes.header_rules?.length, "have headers added to its requests");
  if (!changes.network) return;
  insist(
    abilities.network.includes("changes"),
    "have its network changed",
    "Create one with the network that you need",
  );
  insist(sandbox.state === "running", "have its network changed while it rests", "Resume it first");
  requireEnforceable(context, sandbox.service, key, changes.network);
}

export function requireAbility(context: Context, sandbox: Sandbox, action: StateAction, params: SnapshotRequest): void {
  const hosted = hostedOf(context, sandbox.service);
  if (!hosted || action === "resume") return;
  const { abilities, insist } = hosted;
  const isRunning = sandbox.state !== "paused";
  if (action === "pause") {
    insist(
      abilities.pause,
      "be paused with its memory",
      abilities.stop ? "Stop it, which keeps its files" : "Close it",
    );
  } else if (action === "stop") {
    insist(abilities.stop, "be stopped", abilities.pause ? "Pause it" : "Close it");
    insist(!sandbox.gpu, "be stopped when it has a GPU, since it would be deleted", "Copy its files out, and close it");
    insist(isRunning || sandbox.state_reason === "stopped", "be stopped while it is paused", "Resume it first");
  } else if (action === "snapshot") {
    insist(abilities.snapshots !== "none", "have a snapshot taken");
    insist(abilities.snapshots === "memory" || params.files_only === true, "save its memory", "Give files_only");
    insist(isRunning, "have a snapshot taken while it rests", "Resume it first");
  } else {
    insist(false, { fork: "be forked", rollback: "be rolled back", update_image: "have its image updated" }[action]);
  }
}
