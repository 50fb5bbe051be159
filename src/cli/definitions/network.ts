import type { Command } from "commander";
import { commaList, denyFlag, jsonFlag, wholeNumber } from "../flags.ts";
import { adderFor } from "./adder.ts";

const network = () => import("../commands/network.ts");
const secrets = () => import("../commands/secrets.ts");

export function addNetworkCommands(program: Command): void {
  const add = adderFor(program);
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
}
