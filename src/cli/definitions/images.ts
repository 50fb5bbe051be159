import type { Command } from "commander";
import { jsonFlag } from "../flags.ts";

const images = () => import("../commands/images.ts");

export function addImageCommands(program: Command): void {
  const group = program.command("images").description("pull, load, list and remove OCI images");
  const add = (usage: string, description: string) => jsonFlag(group.command(usage).description(description));
  add("pull <image>", "fetch one from its registry, or bring a tag up to date")
    .option("--secret <name>", "a stored secret that holds USER:PASSWORD for the registry")
    .action(async (image, flags) => (await images()).pull(image, flags));
  add("load <file>", "load an OCI or Docker archive; - is stdin")
    .option("--name <image>", "what to call it (default: its name in the archive)")
    .action(async (file, flags) => (await images()).load(file, flags));
  add("list", "list this key's images")
    .alias("ls")
    .action(async (flags) => (await images()).list(flags));
  add("remove <image>", "remove one; its files go once nothing rests on them")
    .alias("rm")
    .action(async (image, flags) => (await images()).remove(image, flags));
}
