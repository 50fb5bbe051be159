/** Setting a cluster up, and running its workers. */
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import { snakeKeys } from "../../sdk/casing.ts";
import { Corral } from "../../sdk/node.ts";
import type { JsonFlag } from "../flags.ts";
import { note, print, printJson, printTable } from "../output.ts";
import { load, report } from "./machine.ts";

async function loadAsRoot(doing: string) {
  const { server, config } = await load();
  if (server.isRoot()) return config;
  throw new CorralError("not_set_up", `Only root can ${doing}. Run this with sudo.`);
}

export async function worker(): Promise<number> {
  const config = await loadAsRoot("run a worker");
  return (await import("../../server/cluster/worker.ts")).serveWorker(config, report);
}

export async function secrets({ name, fromHome, dir }: { name: string; fromHome?: boolean; dir?: string }) {
  const { makeSecrets } = await import("../../server/cluster/secrets.ts");
  const roles = Object.entries(await makeSecrets(fromHome ? (await load()).config : undefined));
  if (dir === undefined) {
    const secretOf = ([role, stringData]: (typeof roles)[number]) => ({
      ...{ apiVersion: "v1", kind: "Secret", metadata: { name: `${name}-${role}` } },
      stringData,
    });
    return printJson({ apiVersion: "v1", kind: "List", items: roles.map(secretOf) });
  }
  if (roles.some(([role]) => existsSync(join(dir, role)))) {
    throw new CorralError(
      "already_exists",
      `${dir} already has secrets, which a cluster may need. Name another folder.`,
    );
  }
  for (const [role, files] of roles) {
    mkdirSync(join(dir, role), { recursive: true, mode: 0o700 });
    for (const [file, text] of Object.entries(files)) writeFileSync(join(dir, role, file), text, { mode: 0o600 });
  }
  note(`wrote ${join(dir, "api")} for the replicas and ${join(dir, "worker")} for the workers`);
}

export async function nodes({ json }: JsonFlag): Promise<void> {
  const all = await new Corral({ owner: true }).nodes();
  if (json) return printJson({ nodes: all.map(snakeKeys) });
  if (all.length === 0) return print("This server has no nodes.");
  const rows = all.map(({ name, state, sandboxes, volumes, load, poolReady }) =>
    [name, state, sandboxes, volumes, load === null ? "-" : `${Math.round(load * 100)}%`, poolReady].map(String),
  );
  return printTable([["NODE", "STATE", "SANDBOXES", "VOLUMES", "LOAD", "POOL"], ...rows]);
}

export async function migrate({ json }: JsonFlag): Promise<void> {
  const { url } = (await load()).config.database;
  if (!url) throw new CorralError("invalid_config", "There is no database to migrate. Set CORRAL_DATABASE_URL.");
  const applied = await (await import("../../server/cluster/schema.ts")).migrateStore(url);
  if (json) return printJson({ applied });
  return print(applied.length > 0 ? `Applied ${applied.join(", ")}.` : "The schema is up to date.");
}

export async function importHome(): Promise<void> {
  const config = await loadAsRoot("import an installation");
  await (await import("../../server/cluster/import.ts")).importInstallation(config, report);
}
