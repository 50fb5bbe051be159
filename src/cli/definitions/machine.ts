import { type Command, Option } from "commander";
import { envFlag, jsonFlag, priceFlags, repeated, sandboxFlags, wholeNumber } from "../flags.ts";
import { adderFor } from "./adder.ts";

const machine = () => import("../commands/machine.ts");

export function addMachineCommands(program: Command, exitWith: (code: number) => void): void {
  const add = adderFor(program);
  add("env", "print the local server's address and key as shell variables", jsonFlag)
    .option("--owner", "the owner's key, in place of the default one")
    .action(async (flags) => (await import("../commands/env.ts")).env(flags));
  add("setup [template...]", "prepare the runtime and images, to work offline afterwards")
    .option("--user <name>", "as root: also let this user run the server, by default the one who called sudo")
    .action(async (templates, flags) => (await machine()).setup(templates, flags));
  add("doctor", "check this machine, or the server at CORRAL_URL", jsonFlag)
    .option("--service <name>", "check a hosted provider's token instead, by buying one small sandbox")
    .action(async (flags) => exitWith(await (await import("../commands/doctor.ts")).doctor(flags)));
  add("ui", "open the dashboard, signed in", jsonFlag)
    .option("--no-open", "only print the link")
    .action(async (flags) => (await import("../commands/ui.ts")).ui(flags));
  add("df", "show what takes room on the server's disk", jsonFlag)
    .option("-a, --all", "list each item, largest first")
    .option("--prune", "first delete the assets that no home on the machine needs")
    .action(async (flags) => (await import("../commands/df.ts")).df(flags));
  add("probe", "compare what an agent could reach here and in a sandbox", sandboxFlags, envFlag, priceFlags, jsonFlag)
    .option("--target <host:port|url>", "also try to connect to this from both; repeatable", repeated)
    .action(async (flags) => exitWith(await (await import("../commands/probe.ts")).probe(flags)));
  add("serve", "run the server in the foreground")
    .option("--port <n>", "port to listen on; 0 takes any free one", wholeNumber)
    .option("--host <host>", "address to listen on (default: loopback)")
    .addOption(new Option("--on-demand").hideHelp())
    .action(async (flags) => exitWith(await (await machine()).serve(flags)));
  add("up", "start the server in the background", jsonFlag).action(async (flags) => (await machine()).up(flags));
  add("down", "stop the server", jsonFlag)
    .option("--all", "kill its sandboxes too")
    .action(async (flags) => (await machine()).down(flags));
}
