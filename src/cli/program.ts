/** The commands and their flags. Each command's code is loaded only when it runs, to keep the start fast. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Command, Option } from "commander";
import { packageRoot } from "../sdk/node/package-root.ts";
import { addClusterCommands } from "./definitions/cluster.ts";
import { addEstimateCommand } from "./definitions/estimate.ts";
import { addImageCommands } from "./definitions/images.ts";
import { addInterpreterCommands } from "./definitions/interpreter.ts";
import { addMoneyCommands } from "./definitions/money.ts";
import { addOperationCommands } from "./definitions/operations.ts";
import { addServiceCommands } from "./definitions/sandbox-services.ts";
import { addStateCommands } from "./definitions/state.ts";
import { addTemplateCommands } from "./definitions/templates.ts";
import { addVolumeCommands } from "./definitions/volumes.ts";
import {
  amount,
  autoSleepFlag,
  commaList,
  commandFlags,
  denyFlag,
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
} from "./flags.ts";
import { addInstallCommands } from "./mcp-install/commands.ts";

export interface Invocation {
  exitCode: number;
  wantsJson(): boolean;
}

const run = () => import("./commands/run.ts");
const processes = () => import("./commands/processes.ts");
const sandboxes = () => import("./commands/sandboxes.ts");
const network = () => import("./commands/network.ts");
const secrets = () => import("./commands/secrets.ts");
const machine = () => import("./commands/machine.ts");

const EXAMPLES = `
Examples:
  corral run -- python3 -c 'print(6*7)'
  corral run --copy-in data.csv --copy-out report.txt -- 'wc -l data.csv > report.txt'
  id=$(corral create); corral exec $id -- uname -a; corral kill $id`;

/** Flags may come before or after the id, but from the command's first word on all belongs to the command. */
function afterFlags(command: Command, words: string[]): string[] {
  const { operands, unknown } = command.parseOptions(words);
  if (operands.length > 0 || unknown.length === 0) return operands;
  if (unknown[0] === "-h" || unknown[0] === "--help") command.help();
  return command.error(`error: unknown option '${unknown[0]}'`);
}

export function buildProgram(invocation: Invocation): Command {
  const program = new Command("corral")
    .description("A computer for your AI agent, with a meter and a budget.")
    .version(version(), "-V, --version", "print the version")
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, "corral:")) })
    .addHelpText("after", EXAMPLES)
    .hook("preAction", (_, command) => {
      invocation.wantsJson = () => command.opts().json === true;
    });
  const add = (usage: string, description: string, ...flags: ((command: Command) => Command)[]) =>
    flags.reduce((command, flag) => flag(command), program.command(usage).description(description));
  const exitWith = (code: number) => {
    invocation.exitCode = code;
  };

  program.commandsGroup("Run code:");
  const forCommand = [commandFlags, envFlag, priceFlags];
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
      exitWith(await (await import("./commands/shell.ts")).shell(id, words, self.opts()));
    });

  program.commandsGroup("Keep a sandbox:");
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
    .action(async (id, port, flags) => (await import("./commands/preview.ts")).preview(id, port, flags));
  add("cp <from> <to>", "copy a file or folder; write the sandbox's side as ID:PATH", userFlag, jsonFlag).action(
    async (from, to, flags) => exitWith(await (await import("./commands/cp.ts")).cp(from, to, flags)),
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

  program.commandsGroup("Pause and copy:");
  addStateCommands(program, exitWith);
  addVolumeCommands(program);

  program.commandsGroup("Images:");
  addTemplateCommands(program, exitWith);
  addImageCommands(program);

  program.commandsGroup("Network and secrets:");
  add("network <id> [rules]", "show a sandbox's network, or replace it as --network would", denyFlag, jsonFlag).action(
    async (id, rules, flags) => (await network()).network(id, { ...flags, network: rules && commaList(rules) }),
  );
  add("logs <id>", "list a sandbox's commands and connections, oldest first", jsonFlag)
    .option("--limit <n>", "list the latest this many", wholeNumber, 200)
    .option("--refused", "only what the gate refused")
    .action(async (id, flags) => (await network()).logs(id, flags));
  const vault = add("secrets", "store values that a sandbox can use but never read");
  jsonFlag(vault.command("set <name>").description("store or rotate a secret, reading its value from stdin"))
    .option("--host <host>", "where it may be sent; repeatable, and needed for a new secret", commaList)
    .action(async (name, flags) => (await secrets()).set(name, flags));
  jsonFlag(vault.command("list").alias("ls").description("list their names and hosts")).action(async (flags) =>
    (await secrets()).list(flags),
  );
  jsonFlag(vault.command("remove <name>").alias("rm").description("remove one, from running sandboxes too")).action(
    async (name, flags) => (await secrets()).remove(name, flags),
  );

  program.commandsGroup("Money:");
  addMoneyCommands(program, exitWith);
  addEstimateCommand(program);

  program.commandsGroup("Agents:");
  const mcp = add("mcp", "serve MCP on stdin and stdout, or add Corral to MCP clients")
    .option("--project <folder>", "the only folder that its tools may touch (default: the client's, or this one)")
    .action(async (flags) => (await import("./commands/mcp.ts")).mcp(flags, version()));
  addInstallCommands(mcp);

  program.commandsGroup("Operations:");
  addOperationCommands(program, exitWith);

  program.commandsGroup("Clusters:");
  addClusterCommands(program, exitWith);

  program.commandsGroup("This machine:");
  add("env", "print the local server's address and key as shell variables", jsonFlag)
    .option("--owner", "the owner's key, in place of the default one")
    .action(async (flags) => (await import("./commands/env.ts")).env(flags));
  add("setup [template...]", "prepare the runtime and images, to work offline afterwards")
    .option("--user <name>", "as root: also let this user run the server, by default the one who called sudo")
    .action(async (templates, flags) => (await machine()).setup(templates, flags));
  add("doctor", "check this machine, or the server at CORRAL_URL", jsonFlag)
    .option("--service <name>", "check a hosted provider's token instead, by buying one small sandbox")
    .action(async (flags) => exitWith(await (await import("./commands/doctor.ts")).doctor(flags)));
  add("ui", "open the dashboard, signed in", jsonFlag)
    .option("--no-open", "only print the link")
    .action(async (flags) => (await import("./commands/ui.ts")).ui(flags));
  add("df", "show what takes room on the server's disk", jsonFlag)
    .option("-a, --all", "list each item, largest first")
    .option("--prune", "first delete the assets that no home on the machine needs")
    .action(async (flags) => (await import("./commands/df.ts")).df(flags));
  add("probe", "compare what an agent could reach here and in a sandbox", sandboxFlags, envFlag, priceFlags, jsonFlag)
    .option("--target <host:port|url>", "also try to connect to this from both; repeatable", repeated)
    .action(async (flags) => exitWith(await (await import("./commands/probe.ts")).probe(flags)));
  add("serve", "run the server in the foreground")
    .option("--port <n>", "port to listen on; 0 takes any free one", wholeNumber)
    .option("--host <host>", "address to listen on (default: loopback)")
    .addOption(new Option("--on-demand").hideHelp())
    .action(async (flags) => exitWith(await (await machine()).serve(flags)));
  add("up", "start the server in the background", jsonFlag).action(async (flags) => (await machine()).up(flags));
  add("down", "stop the server", jsonFlag)
    .option("--all", "kill its sandboxes too")
    .action(async (flags) => (await machine()).down(flags));
  program.helpCommand("help [command]", "show a command's flags");
  return program;
}

function version(): string {
  return JSON.parse(readFileSync(join(packageRoot(), "package.json"), "utf8")).version;
}
