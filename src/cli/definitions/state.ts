/** The commands on a sandbox's state, and their flags. */
import type { Command } from "commander";
import { amount, duration, jsonFlag, keyFlag, wholeNumber } from "../flags.ts";

const state = () => import("../commands/state.ts");
const backups = () => import("../commands/backups.ts");

const retentionFlag = (command: Command) =>
  command.option("--retention <time>", "keep it this long (default: 7d)", duration);
const filesOnlyFlag = (command: Command) => command.option("--files-only", "leave processes, memory and /tmp out");
const termsFlags = (command: Command) =>
  command
    .option("--lifetime <time>", "end it this long from now", duration)
    .option("--max-cost-cents <n>", "the most that a whole session may cost", amount);

export function addStateCommands(program: Command, exitWith: (code: number) => void): void {
  const add = (usage: string, description: string) => jsonFlag(program.command(usage).description(description));
  retentionFlag(add("pause <id>", "pause a sandbox, keeping its memory, processes and files"))
    .option("--to-disk", "save it to the disk now, so that it survives a reboot")
    .action(async (id, flags) => (await state()).pause(id, flags));
  retentionFlag(add("stop <id>", "stop a sandbox, keeping only its files")).action(async (id, flags) =>
    (await state()).stop(id, flags),
  );
  termsFlags(add("resume <id>", "resume a paused sandbox, or start a stopped one").alias("start"))
    .option("--restore", "if its node is lost, go back to its last save")
    .action(async (id, flags) => (await state()).resume(id, flags));
  termsFlags(filesOnlyFlag(add("fork <id>", "copy a live sandbox, and print the new ids")))
    .option("--count <n>", "how many (default: 1)", wholeNumber)
    .action(async (id, flags) => (await state()).fork(id, flags));
  retentionFlag(filesOnlyFlag(add("snapshot <id> [name]", "take a snapshot and print its id"))).action(
    async (id, name, flags) => (await state()).snapshot(id, name, flags),
  );
  filesOnlyFlag(add("rollback <id> <snapshot>", "replace a sandbox's files and memory with a snapshot's")).action(
    async (id, snapshot, flags) => (await state()).rollback(id, snapshot, flags),
  );
  add("update-image <id>", "reset the system to the current image, keeping the home").action(async (id, flags) =>
    (await state()).updateImage(id, flags),
  );
  const snapshots = program.command("snapshots").description("list, remove, export and import snapshots");
  keyFlag(jsonFlag(snapshots.command("list").alias("ls").description("list them, newest first"))).action(
    async (flags) => (await state()).listSnapshots(flags),
  );
  jsonFlag(snapshots.command("remove <snapshot>").alias("rm").description("remove one, by id or name")).action(
    async (snapshot, flags) => (await state()).removeSnapshot(snapshot, flags),
  );
  jsonFlag(snapshots.command("export <snapshot> <file>").description("write one to a file, as a backup")).action(
    async (snapshot, file, flags) => exitWith(await (await backups()).exportSnapshot(snapshot, file, flags)),
  );
  retentionFlag(jsonFlag(snapshots.command("import <file>").description("make one from a backup; for the owner")))
    .option("--name <name>", "its name (default: the one that it was exported under)")
    .option("--key <name>", "the key that gets it and pays for it (default: the one in use)")
    .action(async (file, flags) => (await backups()).importSnapshot(file, flags));
}
