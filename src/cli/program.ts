/** The commands and their flags. Each command's code is loaded only when it runs, to keep the start fast. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { packageRoot } from "../sdk/node/package-root.ts";
import { adderFor } from "./definitions/adder.ts";
import { addClusterCommands } from "./definitions/cluster.ts";
import { addEstimateCommand } from "./definitions/estimate.ts";
import { addImageCommands } from "./definitions/images.ts";
import { addMachineCommands } from "./definitions/machine.ts";
import { addMoneyCommands } from "./definitions/money.ts";
import { addNetworkCommands } from "./definitions/network.ts";
import { addOperationCommands } from "./definitions/operations.ts";
import { addRunCommands, addSandboxCommands } from "./definitions/sandboxes.ts";
import { addStateCommands } from "./definitions/state.ts";
import { addTemplateCommands } from "./definitions/templates.ts";
import { addVolumeCommands } from "./definitions/volumes.ts";
import { addInstallCommands } from "./mcp-install/commands.ts";

export interface Invocation {
  exitCode: number;
  wantsJson(): boolean;
}

const EXAMPLES = `
Examples:
  corral run -- python3 -c 'print(6*7)'
  corral run --copy-in data.csv --copy-out report.txt -- 'wc -l data.csv > report.txt'
  id=$(corral create); corral exec $id -- uname -a; corral kill $id`;

/** The two commands that scripts repeat do not wait for the rest to be defined. */
export function buildProgram(invocation: Invocation, firstWord?: string): Command {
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
  const exitWith = (code: number) => {
    invocation.exitCode = code;
  };

  program.commandsGroup("Run code:");
  addRunCommands(program, exitWith);
  if (firstWord === "run") return program;

  program.commandsGroup("Keep a sandbox:");
  addSandboxCommands(program, exitWith);
  if (firstWord === "exec") return program;

  program.commandsGroup("Pause and copy:");
  addStateCommands(program, exitWith);
  addVolumeCommands(program);

  program.commandsGroup("Images:");
  addTemplateCommands(program, exitWith);
  addImageCommands(program);

  program.commandsGroup("Network and secrets:");
  addNetworkCommands(program);

  program.commandsGroup("Money:");
  addMoneyCommands(program, exitWith);
  addEstimateCommand(program);

  program.commandsGroup("Agents:");
  const mcp = adderFor(program)("mcp", "serve MCP on stdin and stdout, or add Corral to MCP clients")
    .option("--project <folder>", "the only folder that its tools may touch (default: the client's, or this one)")
    .action(async (flags) => (await import("./commands/mcp.ts")).mcp(flags, version()));
  addInstallCommands(mcp);

  program.commandsGroup("Operations:");
  addOperationCommands(program, exitWith);

  program.commandsGroup("Clusters:");
  addClusterCommands(program, exitWith);

  program.commandsGroup("This machine:");
  addMachineCommands(program, exitWith);
  program.helpCommand("help [command]", "show a command's flags");
  return program;
}

function version(): string {
  return JSON.parse(readFileSync(join(packageRoot(), "package.json"), "utf8")).version;
}
