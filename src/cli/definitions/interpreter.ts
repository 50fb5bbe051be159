/** The code interpreter's commands, and their flags. */
import type { Command } from "commander";
import { duration, envFlag, jsonFlag, priceFlags } from "../flags.ts";

const interpreter = () => import("../commands/interpreter.ts");
const languageFlag = (command: Command) =>
  command.option("-l, --language <name>", "python (default), javascript, typescript, bash or an installed kernel");

export function addInterpreterCommands(program: Command, exitWith: (code: number) => void): void {
  const code = program.command("code <id> [code]").description("run a cell in the interpreter (default: read stdin)");
  jsonFlag(priceFlags(envFlag(languageFlag(code))))
    .option("--context <id>", "in place of the language's default context")
    .option("--timeout <time>", "interrupt it after this long", duration)
    .option("--save <folder>", "write its images and documents there")
    .action(async (id, text, flags) => exitWith(await (await interpreter()).run(id, text, flags)));

  const contexts = program.command("contexts").description("manage the interpreter's contexts");
  jsonFlag(languageFlag(contexts.command("create <id>").description("start one, and print its id")))
    .option("--cwd <path>", "working directory (default: the user's home)")
    .action(async (id, flags) => (await interpreter()).create(id, flags));
  jsonFlag(contexts.command("list <id>").alias("ls").description("list them")).action(async (id, flags) =>
    (await interpreter()).list(id, flags),
  );
  contexts
    .command("restart <id> <context>")
    .description("give one a new kernel")
    .action(async (id, context) => (await interpreter()).restart(id, context));
  contexts
    .command("remove <id> <context>")
    .alias("rm")
    .description("end one")
    .action(async (id, context) => (await interpreter()).remove(id, context));
}
