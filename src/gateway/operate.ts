/** Work inside a sandbox that costs nothing but the sandbox's own meter: files, processes, services. */
import type { Key } from "../billing/index.ts";
import type { Computer, Setting } from "../contract/computer.ts";
import { onSandbox, planOnly } from "./calls.ts";
import { settingOf } from "./commands.ts";
import type { Context } from "./context.ts";
import { computerOf } from "./defaults.ts";
import { requireRunning } from "./lookup.ts";
import { perform } from "./path.ts";
import { whileAwake } from "./pausing.ts";
import { FREE } from "./price.ts";

/** With an `action` it is recorded; keystrokes and polling are not. */
export interface Operation {
  sandboxId: string;
  action?: string;
  detail?: string;
}

/** It includes any streaming, so the history shows how a transfer ended and not only that it began. */
export type Work<Result> = (computer: Computer, setting: Setting) => Promise<Result>;

export async function operate<Result>(
  context: Context,
  key: Key,
  operation: Operation,
  work: Work<Result>,
): Promise<Result> {
  const { sandboxId, action = "", detail } = operation;
  const call = onSandbox<Result, Result>(context, { key, terms: {} }, { action, sandboxId }, (sandbox) => {
    const { service } = requireRunning(context, sandbox);
    const run = () => whileAwake(context, sandbox, () => work(computerOf(context, sandbox), settingOf(sandbox)));
    return { service, price: FREE, detail, run };
  });
  if (action) return (await perform(context, call)).data;
  return (await planOnly(context, call)).run();
}
