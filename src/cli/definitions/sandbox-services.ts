/** The commands on the services inside a sandbox, and their flags. */
import { type Command, Option } from "commander";
import { duration, envFlag, jsonFlag, priceFlags, userFlag } from "../flags.ts";

const services = () => import("../commands/sandbox-services.ts");

export function addServiceCommands(program: Command): void {
  const service = program.command("service").description("keep programs running in a sandbox");
  const start = service.command("start <id> <name> <command...>").description("start one, or replace it");
  jsonFlag(priceFlags(envFlag(userFlag(start))))
    .usage("<id> <name> [options] -- <command...>")
    .option("--cwd <path>", "working directory (default: the user's home)")
    .addOption(
      new Option("--restart <when>", "after it exits (default: always)").choices(["always", "on_failure", "never"]),
    )
    .option("--no-keep-awake", "let the sandbox sleep while the service only waits")
    .option("--health <command>", "a shell command that succeeds while it is well")
    .option("--health-interval <time>", "time between checks (default: 10s)", duration)
    .option("--health-grace <time>", "time that it may take to become well (default: 30s)", duration)
    .action(async (id, name, words, flags) => (await services()).start(id, name, words, flags));
  jsonFlag(service.command("list <id>").alias("ls").description("list them")).action(async (id, flags) =>
    (await services()).list(id, flags),
  );
  service
    .command("remove <id> <name>")
    .alias("rm")
    .description("kill one and forget it")
    .action(async (id, name) => (await services()).remove(id, name));
}
