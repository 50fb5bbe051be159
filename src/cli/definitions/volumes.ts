/** The commands on volumes, and their flags. */
import type { Command } from "commander";
import { jsonFlag, keyFlag, wholeNumber } from "../flags.ts";

const volumes = () => import("../commands/volumes.ts");

export function addVolumeCommands(program: Command): void {
  const group = program.command("volumes").description("keep files on disks that outlive sandboxes");
  jsonFlag(group.command("create <name>").description("create one, billed by its size until it is removed"))
    .requiredOption("--size-mib <n>", "its size", wholeNumber)
    .action(async (name, flags) => (await volumes()).create(name, flags));
  keyFlag(jsonFlag(group.command("list").alias("ls").description("list them"))).action(async (flags) =>
    (await volumes()).list(flags),
  );
  jsonFlag(group.command("remove <volume>").alias("rm").description("delete one and its files")).action(
    async (volume, flags) => (await volumes()).remove(volume, flags),
  );
}
