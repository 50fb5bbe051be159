/** The commands for running an installation, and their flags. */
import { Argument, type Command } from "commander";
import { jsonFlag, keyFlag } from "../flags.ts";

const installation = () => import("../commands/installation.ts");
const completion = () => import("../commands/completion.ts");

export function addOperationCommands(program: Command, exitWith: (code: number) => void): void {
  keyFlag(jsonFlag(program.command("events [id]").description("follow what happens to sandboxes, or to one")))
    .option("--cursor <cursor>", "start after this event; 0 is the oldest that is kept (default: now)")
    .option("--no-follow", "stop at the newest event, having started by default at the oldest")
    .action(async (id, flags) => (await import("../commands/events.ts")).events(id, flags));
  jsonFlag(program.command("backup <file>").description("write the whole installation to a file, while it runs"))
    .option("--no-assets", "leave out base images and shipped templates; it then restores only where they are")
    .action(async (file, flags) => exitWith(await (await installation()).backup(file, flags)));
  jsonFlag(program.command("restore <file>").description("restore such a backup into an empty CORRAL_HOME"))
    .option("--check", "only check that the file is whole")
    .option("--take-over", "the original is gone for good: take over its sandboxes at hosted providers")
    .action(async (file, flags) => exitWith(await (await installation()).restore(file, flags)));
  program
    .command("completion")
    .description("print the script that completes these commands in a shell")
    .addArgument(new Argument("<shell>").choices(["bash", "zsh", "fish"]))
    .action(async (shell) => (await completion()).printScript(shell));
  program
    .command("__complete [words...]", { hidden: true })
    .action(async (words) => (await completion()).complete(program, words));
}
