/** The commands for a cluster, and their flags. */
import type { Command } from "commander";
import { jsonFlag } from "../flags.ts";

const actions = () => import("../commands/cluster.ts");

export function addClusterCommands(program: Command, exitWith: (code: number) => void): void {
  program
    .command("worker")
    .description("run sandboxes for a cluster's replicas, in the foreground")
    .action(async () => exitWith(await (await actions()).worker()));
  const cluster = program
    .command("cluster")
    .description("set a cluster up, list its nodes, or move an installation into it");
  cluster
    .command("secrets")
    .description("make its keys and certificates, and print them as two Kubernetes Secrets")
    .option("--name <name>", "they are called NAME-api and NAME-worker", "corral")
    .option("--from-home", "keep the keys of the installation in CORRAL_HOME")
    .option("--dir <folder>", "write them as files in FOLDER/api and FOLDER/worker instead")
    .action(async (flags) => (await actions()).secrets(flags));
  jsonFlag(cluster.command("nodes").description("list its nodes, and what is on each")).action(async (flags) =>
    (await actions()).nodes(flags),
  );
  jsonFlag(cluster.command("migrate").description("bring the schema of database.url up to date")).action(
    async (flags) => (await actions()).migrate(flags),
  );
  cluster
    .command("import")
    .description("move the installation in CORRAL_HOME to database.url and the bucket")
    .action(async () => (await actions()).importHome());
}
