import { access } from "node:fs/promises";
import { CorralError, type Sandbox } from "../../sdk/node.ts";
import { copyIn, copyOut } from "../copy.ts";
import type { CommandFlags, JsonFlag, SandboxFlags } from "../flags.ts";
import { commandOptions, forwardsStdin, runCommand } from "../foreground.ts";
import { splitCopyIn, splitCopyOut } from "../locations.ts";
import { note, printJson } from "../output.ts";
import { EXIT_FAILURE, Interrupts } from "../signals.ts";
import { type Closed, inTemporarySandbox, printReceipt } from "../temporary.ts";

interface RunFlags extends SandboxFlags, CommandFlags, JsonFlag {
  stdin?: boolean;
  quiet?: boolean;
  copyIn?: string[];
  copyOut?: string[];
}

/** Copies see the sandbox from where the command does. */
const fromCwd = (path: string, cwd?: string) =>
  cwd === undefined || /^(\/|~$|~\/)/.test(path) ? path : `${cwd}/${path}`;

/** Tries every one, since the sandbox is about to go. Returns whether all worked. */
async function copyAllOut(sandbox: Sandbox, flags: RunFlags, signal: AbortSignal): Promise<boolean> {
  let complete = true;
  for (const { guest, local } of (flags.copyOut ?? []).map(splitCopyOut)) {
    try {
      await copyOut(sandbox.files, fromCwd(guest, flags.cwd), local, { user: flags.user, signal });
    } catch (error) {
      if (signal.aborted || !(error instanceof CorralError)) throw error;
      note(`Cannot copy ${guest} out: ${error.message} [${error.code}]`);
      complete = false;
    }
  }
  return complete;
}

export async function run(words: string[], flags: RunFlags): Promise<number> {
  const inputs = (flags.copyIn ?? []).map((text) => splitCopyIn(text));
  // A mistyped name should cost nothing.
  for (const { local } of inputs) {
    await access(local).catch((cause) => {
      throw new CorralError("file_not_found", `Cannot copy ${local} in: ${cause.message}`, { cause });
    });
  }

  const interrupts = new Interrupts();
  const { signal } = interrupts;
  let result: Record<string, unknown> | undefined;
  let receipt = {};

  const work = async (sandbox: Sandbox) => {
    for (const { local, guest } of inputs) {
      const to = guest === undefined ? `${flags.cwd ?? "."}/` : fromCwd(guest, flags.cwd);
      await copyIn(sandbox.files, local, to, { user: flags.user, signal });
    }
    const options = { ...commandOptions(flags), intent: flags.intent, stdin: forwardsStdin(flags), json: flags.json };
    const outcome = await runCommand(sandbox, words, options, interrupts);
    result = outcome.result;
    const copied = await copyAllOut(sandbox, flags, signal);
    // A command's own failure is the likelier cause of a missing file, and so keeps its code.
    return outcome.exitCode === 0 && !copied ? EXIT_FAILURE : outcome.exitCode;
  };
  const onClosed = (closed: Closed) => {
    receipt = { sandbox_id: closed.sandboxId, charged_cents: closed.costCents, transaction_id: closed.transactionId };
    if (!flags.quiet && !flags.json) printReceipt(closed);
  };

  const exitCode = await interrupts.guard(() => inTemporarySandbox(flags, interrupts, work, onClosed));
  if (result) await printJson({ ...result, ...receipt });
  return exitCode;
}
