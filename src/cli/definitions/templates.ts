import type { Command } from "commander";
import { commaList, denyFlag, duration, jsonFlag, keyFlag, priceFlags, shapeFlags, variable } from "../flags.ts";

const templates = () => import("../commands/templates.ts");

export function addTemplateCommands(program: Command, exitWith: (code: number) => void): void {
  const group = program.command("templates").description("build, list and remove templates");
  const add = (usage: string, description: string) => jsonFlag(group.command(usage).description(description));
  denyFlag(priceFlags(shapeFlags(add("build <name> [folder]", "build one from the folder's Dockerfile (default: .)"))))
    .option("-f, --file <path>", "another Dockerfile, or a .json file with a list of steps; - is stdin")
    .option("--from-template <name>", "what a list of steps starts from (default: base)")
    .option("--from-image <image>", "or an OCI image")
    .option("--image-secret <name>", "a stored secret that holds USER:PASSWORD for its registry")
    .option("--build-arg <name[=value]>", "set an ARG; repeatable", variable)
    .option("--start <command>", "a shell command that runs in every sandbox, from warmed memory")
    .option("--ready <command>", "a shell command that succeeds once that is ready")
    .option("--ready-timeout <time>", "how long that may take (default: 60s)", duration)
    .option("--tag <tag>", "tag it; repeatable (default: default)", commaList)
    .option("--network <rules>", "what the build may reach (default: all that the key may)", commaList)
    .option("--secret <name>", "let the build use a stored secret; repeatable", commaList)
    .option("--timeout <time>", "for the whole build (default: 1h)", duration)
    .option("--no-cache", "run every step again")
    .option("--detach", "print the build's id and leave it running")
    .action(async (name, folder, flags) => exitWith(await (await templates()).build(name, folder ?? ".", flags)));
  keyFlag(add("list", "list this key's templates, and the shipped ones"))
    .alias("ls")
    .action(async (flags) => (await templates()).list(flags));
  keyFlag(add("builds [name]", "list recent builds")).action(async (name, flags) =>
    (await templates()).builds(name, flags),
  );
  add("logs <build>", "print a build's log, until it ends").action(async (id, flags) =>
    (await templates()).logs(id, flags),
  );
  add("cancel <build>", "cancel a build").action(async (id, flags) => (await templates()).cancel(id, flags));
  add("tag <name> <tags...>", "point tags at the build that NAME or NAME:TAG stands for").action(
    async (name, tags, flags) => (await templates()).tag(name, tags, flags),
  );
  keyFlag(add("remove <name>", "remove NAME:TAG, or all of NAME"))
    .alias("rm")
    .action(async (name, flags) => (await templates()).remove(name, flags));
}
