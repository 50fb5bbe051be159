import type { Command } from "commander";
import {
  amount,
  autoSleepFlag,
  commandFlags,
  duration,
  envFlag,
  jsonFlag,
  keyFlag,
  previewFlags,
  priceFlags,
  repeated,
  restFlags,
  sandboxFlags,
  stdinFlag,
  userFlag,
  wholeNumber,
} from "../flags.ts";
import { adderFor } from "./adder.ts";
import { addInterpreterCommands } from "./interpreter.ts";
import { addServiceCommands } from "./sandbox-services.ts";

const run = () => import("../commands/run.ts");
const processes = () => import("../commands/processes.ts");
const sandboxes = () => import("../commands/sandboxes.ts");

const forCommand = [commandFlags, envFlag, priceFlags];

/** Flags may come before or after the id, but from the command's first word on all belongs to the command. */
function afterFlags(command: Command, words: string[]): string[] {
  const { operands, unknown } = command.parseOptions(words);
  if (operands.length > 0 || unknown.length === 0) return operands;
  if (unknown[0] === "-h" || unknown[0] === "--help") command.help();
  return command.error(`error: unknown option '${unknown[0]}'`);
}

export function addRunCommands(program: Command, exitWith: (code: number) => void): void {
  const add = adderFor(program);
  add("run <command...>", "run one command in a new sandbox", sandboxFlags, ...forCommand, stdinFlag, jsonFlag)
    .usage("[options] -- <command...>")
    .option("--copy-in <local[:path]>", "copy a file or folder in first; repeatable", repeated)
    .option("--copy-out <path[:local]>", "copy a file or folder out afterwards; repeatable", repeated)
    .option("-q, --quiet", "do not print the receipt")
    .passThroughOptions()
    .action(async (words, flags) => exitWith(await (await run()).run(words, flags)));
  add("shell [id] [command...]", "open a terminal in a sandbox, or in a temporary one", sandboxFlags, ...forCommand)
    .usage("[options] [id [-- command...]]")
    .passThroughOptions()
    .action(async (id, rest, _, self: Command) => {
      const words = afterFlags(self, rest);
      exitWith(await (await import("../commands/shell.ts")).shell(id, words, self.opts()));
    });
}

export function addSandboxCommands(program: Command, exitWith: (code: number) => void): void {
  const add = adderFor(program);
  add(
    "create",
    "create a sandbox and print its id",
    sandboxFlags,
    restFlags,
    previewFlags,
    envFlag,
    priceFlags,
    jsonFlag,
  ).action(async (flags) => exitWith(await (await sandboxes()).create(flags)));
  add("exec <id> <command...>", "run a command in a sandbox", ...forCommand, stdinFlag, jsonFlag)
    .usage("<id> [options] -- <command...>")
    .option("-d, --detach", "leave it running and print its process id")
    .passThroughOptions()
    .action(async (id, rest, _, self: Command) => {
      const words = afterFlags(self, rest);
      if (words.length === 0) self.error("error: missing required argument 'command'");
      exitWith(await (await processes()).exec(id, words, self.opts()));
    });
  add("ps <id>", "list a sandbox's commands", jsonFlag).action(async (id, flags) => (await processes()).ps(id, flags));
  add("attach <id> <process>", "follow a command's output to its exit").action(async (id, processId) =>
    exitWith(await (await processes()).attach(id, processId)),
  );
  add("signal <id> <process> [signal]", "signal a command (default: SIGTERM)")
    .option("--tree", "signal all that it started, not only its process group")
    .action(async (id, processId, name, flags) => (await processes()).signal(id, processId, name, flags));
  addInterpreterCommands(program, exitWith);
  addServiceCommands(program);
  add("preview <id>", "print a link to a web server in a sandbox", jsonFlag)
    .argument("<port>", "the port that it listens on", wholeNumber)
    .option("--lifetime <time>", "how long the link holds (default: as long as the sandbox)", duration)
    .option("--forward", "for a server on another machine: keep running, and make the link open on this one")
    .action(async (id, port, flags) => (await import("../commands/preview.ts")).preview(id, port, flags));
  add("cp <from> <to>", "copy a file or folder; write the sandbox's side as ID:PATH", userFlag, jsonFlag).action(
    async (from, to, flags) => exitWith(await (await import("../commands/cp.ts")).cp(from, to, flags)),
  );
  add("ls", "list sandboxes", keyFlag, jsonFlag)
    .alias("list")
    .option("-a, --all", "include those that have ended")
    .option("--limit <n>", "list at most this many", wholeNumber)
    .option("-q, --quiet", "print only ids")
    .action(async (flags) => (await sandboxes()).ls(flags));
  add(
    "update <id>",
    "change a session's cap, lifetime or previews; a higher cap resumes it",
    autoSleepFlag,
    previewFlags,
    jsonFlag,
  )
    .option("--max-cost-cents <n>", "the most that the whole session may cost", amount)
    .option("--lifetime <time>", "end it this long from now", duration)
    .action(async (id, flags) => (await sandboxes()).update(id, flags));
  add("kill <id...>", "end sandboxes and delete their files", jsonFlag)
    .alias("close")
    .action(async (ids, flags) => exitWith(await (await sandboxes()).kill(ids, flags)));
}
