import { isatty } from "node:tty";
import { Command } from "commander";
import { CorralError, Sandbox } from "../../sdk/node.ts";
import { type CommandFlags, type SandboxFlags, sandboxFlags } from "../flags.ts";
import { attend, commandOf, commandOptions, exitCodeOf } from "../foreground.ts";
import { Interrupts } from "../signals.ts";
import { inTemporarySandbox, printReceipt } from "../temporary.ts";

type ShellFlags = SandboxFlags & CommandFlags;

const ourSize = () => ({ cols: process.stdout.columns || 80, rows: process.stdout.rows || 24 });

async function interact(sandbox: Sandbox, words: string[], flags: ShellFlags, interrupts: Interrupts): Promise<number> {
  const command = words.length > 0 ? commandOf(words) : undefined;
  const { maxCostCents, intent } = flags;
  const terminal = await sandbox.terminal({ ...commandOptions(flags), ...ourSize(), command, maxCostCents, intent });
  // One at a time, or an older size could arrive last. One that fails is made good by the next.
  let resized = Promise.resolve();
  process.stdout.on("resize", () => {
    resized = resized.then(() => terminal.resize(ourSize())).catch(() => {});
  });
  // Every key, Ctrl-C included, now belongs to the sandbox's terminal.
  process.stdin.setRawMode(true);
  const status = await attend(terminal, process.stdin, interrupts).finally(() => {
    // This fails if our own terminal has gone, and then there is nothing to restore.
    process.stdin.on("error", () => {}).setRawMode(false);
  });
  return exitCodeOf(status);
}

export async function shell(id: string | undefined, words: string[], flags: ShellFlags): Promise<number> {
  const misplaced = sandboxFlags(new Command()).options.find((option) => option.attributeName() in flags);
  if (id !== undefined && misplaced) {
    throw new CorralError(
      "invalid_request",
      `${misplaced.long} describes a new sandbox. Leave out either it or the id.`,
    );
  }
  if (!isatty(0)) {
    throw new CorralError(
      "invalid_request",
      "A shell needs a terminal. For a script, pipe it to `corral run -- bash`.",
    );
  }
  const existing = id === undefined ? undefined : await Sandbox.connect(id);
  const interrupts = new Interrupts();
  const work = (sandbox: Sandbox) => interact(sandbox, words, flags, interrupts);
  return interrupts.guard(() =>
    existing ? work(existing) : inTemporarySandbox(flags, interrupts, work, printReceipt),
  );
}
