/** Runs a sandbox's command as if it were ours: its output, our stdin and signals, its exit code. */
import { isatty } from "node:tty";
import { abortable } from "../sdk/abort.ts";
import { snakeKeys } from "../sdk/casing.ts";
import { feedStdin, refusalsDuring } from "../sdk/exec-streamed.ts";
import type { Command, CommandOptions, ExitStatus, Process, Sandbox } from "../sdk/node.ts";
import type { CommandFlags } from "./flags.ts";
import { endpointOf, note, write } from "./output.ts";
import type { Interrupts } from "./signals.ts";

const KILL_MS = 5000;

/** One argument with spaces or shell syntax in it is a line for bash. Anything else runs as it is. */
export function commandOf(words: string[]): Command {
  const [first = ""] = words;
  return words.length === 1 && /[\s|&;<>()$`*?~"'\\]/.test(first) ? first : words;
}

export function commandOptions({ timeout, cwd, user, env }: CommandFlags): CommandOptions {
  return { timeoutMs: timeout, cwd, user, env };
}

/** A terminal is never read: the command would wait there for input that nobody knows it wants. */
export const forwardsStdin = (flags: { stdin?: boolean }): boolean => flags.stdin !== false && !isatty(0);

/** Copies a process's output to ours until it exits. */
export async function relayOutput(child: Process, signal: AbortSignal): Promise<ExitStatus> {
  for await (const event of child.output({ encoding: "bytes", signal })) {
    if (event.type === "gap") note(`${event.sizeBytes} bytes of ${event.stream} are no longer kept`);
    else await abortable(write(event.type, event.data), signal);
  }
  return child.wait({ signal });
}

/** Relays a command that we started. If we cannot see it to its end, it is killed. */
export async function attend(
  child: Process,
  input: AsyncIterable<Uint8Array> | undefined,
  interrupts: Interrupts,
): Promise<ExitStatus> {
  const stop = new AbortController();
  const signal = AbortSignal.any([interrupts.signal, stop.signal]);
  interrupts.forward = (name) => child.signal(name, { tree: true });
  // Input that may have been lost must not pass for complete.
  if (input) feedStdin(child, input, signal).catch((error) => stop.abort(error));
  try {
    return await relayOutput(child, signal);
  } catch (error) {
    const failure = stop.signal.aborted ? stop.signal.reason : error;
    await child.kill({ signal: AbortSignal.timeout(KILL_MS) }).catch(() => {});
    throw failure;
  } finally {
    interrupts.forward = undefined;
    stop.abort();
  }
}

export function exitCodeOf(status: ExitStatus): number {
  if (status.message) note(status.message);
  return status.exitCode;
}

/** With `json` the output is collected into `result` and not printed. */
export async function runCommand(
  sandbox: Sandbox,
  words: string[],
  options: CommandOptions & { stdin: boolean; json?: boolean },
  interrupts: Interrupts,
): Promise<{ exitCode: number; result?: Record<string, unknown> }> {
  const { stdin, json, ...rest } = options;
  const input = stdin ? process.stdin : undefined;
  const { signal } = interrupts;
  if (json) {
    const { outputs: _, ...result } = await sandbox.exec(commandOf(words), { ...rest, stdin: input, signal });
    return { exitCode: result.exitCode, result: snakeKeys(result) };
  }
  // Not cut short by a signal: the CLI would be gone before it knew which process to kill.
  signal.throwIfAborted();
  const child = await sandbox.start(commandOf(words), { ...rest, stdin });
  const status = await attend(child, input, interrupts);
  // The command has run, so nothing here may cost it its exit code.
  for (const refusal of await refusalsDuring(sandbox, child, AbortSignal.timeout(KILL_MS)).catch(() => [])) {
    note(`refused ${endpointOf(refusal)} (${refusal.rule}). ${refusal.message}`);
  }
  return { exitCode: exitCodeOf(status) };
}
