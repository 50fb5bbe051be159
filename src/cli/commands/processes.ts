import { snakeKeys } from "../../sdk/casing.ts";
import { type ProcessInfo, Sandbox } from "../../sdk/node.ts";
import type { CommandFlags, JsonFlag, PriceFlags } from "../flags.ts";
import { commandOf, commandOptions, exitCodeOf, forwardsStdin, relayOutput, runCommand } from "../foreground.ts";
import { cents, note, print, printJson, printTable, shortTime } from "../output.ts";
import { Interrupts } from "../signals.ts";

interface ExecFlags extends CommandFlags, PriceFlags, JsonFlag {
  stdin?: boolean;
  detach?: boolean;
}

export async function exec(id: string, words: string[], flags: ExecFlags): Promise<number> {
  const sandbox = await Sandbox.connect(id);
  const options = { ...commandOptions(flags), maxCostCents: flags.maxCostCents, intent: flags.intent };
  if (flags.detach) {
    const child = await sandbox.start(commandOf(words), options);
    if (flags.json) await printJson(snakeKeys({ processId: child.id, pid: child.pid, ...child.receipt }));
    else await print(child.id);
    if (child.receipt?.chargedCents) note(`charged ${cents(child.receipt.chargedCents)}`);
    return 0;
  }
  const interrupts = new Interrupts();
  return interrupts.guard(async () => {
    const io = { stdin: forwardsStdin(flags), json: flags.json };
    const { exitCode, result } = await runCommand(sandbox, words, { ...options, ...io }, interrupts);
    if (result) await printJson(result);
    return exitCode;
  });
}

function stateOf({ exit }: ProcessInfo): string {
  if (!exit) return "running";
  const cause = exit.reason ?? exit.signal;
  return `exit ${exit.exitCode}${cause ? ` (${cause})` : ""}`;
}

export async function ps(id: string, flags: JsonFlag): Promise<void> {
  const processes = await (await Sandbox.connect(id)).processes();
  if (flags.json) {
    const entries = processes.map((info) => snakeKeys({ ...info, exit: info.exit && snakeKeys(info.exit) }));
    return printJson({ processes: entries });
  }
  return printTable([
    ["PROCESS", "PID", "STATE", "STARTED", "COMMAND"],
    ...processes.map((info) => [info.processId, `${info.pid}`, stateOf(info), shortTime(info.startedAt), info.command]),
  ]);
}

/** Only watches: Ctrl-C ends the CLI and leaves the command running. */
export async function attach(id: string, processId: string): Promise<number> {
  const child = await (await Sandbox.connect(id)).attach(processId);
  return exitCodeOf(await relayOutput(child, new AbortController().signal));
}

export async function signal(id: string, processId: string, name: string | undefined, flags: { tree?: boolean }) {
  const child = await (await Sandbox.connect(id)).attach(processId);
  await child.signal(name ?? "SIGTERM", { tree: flags.tree });
}
