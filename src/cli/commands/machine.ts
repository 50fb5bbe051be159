/** The commands that manage this machine's server. */
import { CorralError } from "../../contract/errors.ts";
import { readCredentials, readServerFile } from "../../sdk/node/local-server.ts";
import type { JsonFlag } from "../flags.ts";
import { print, printJson } from "../output.ts";

export const report = (line: string): void => void process.stderr.write(`${line}\n`);

export async function load(overrides: { port?: number; host?: string } = {}) {
  if (process.platform !== "linux") {
    const message = "The server runs only on Linux. Set CORRAL_URL and CORRAL_API_KEY to one; see docs/install.md.";
    throw new CorralError("unsupported", message);
  }
  const server = await import("../../server/index.ts");
  return { server, config: await server.loadConfig(overrides) };
}

/** Templates are built in sandboxes, so this needs the local server. One that it starts, it stops again. */
async function buildShipped(names: string[]): Promise<void> {
  const { server, config } = await load();
  const [{ Corral }, { printLogLine }] = await Promise.all([import("../../sdk/node.ts"), import("./templates.ts")]);
  const earlier = readServerFile(config.home);
  const { url, instance } = await server.up(config, { report });
  try {
    const { templates } = new Corral({ url, apiKey: readCredentials(config.home).owner });
    for (const name of names) await templates.prepare(name, { onLog: printLogLine });
  } finally {
    if (earlier?.instance !== instance) await server.down(config);
  }
}

export async function setup(templates: string[], flags: { user?: string }): Promise<void> {
  const { server, config } = await load();
  if (flags.user !== undefined && !server.isRoot()) {
    throw new CorralError(
      "invalid_request",
      "Only root can set another user up. Run this with sudo, or without --user.",
    );
  }
  const forUser = flags.user ?? process.env.SUDO_UID;
  await server.setup(config, { templates, report, forUser, isThorough: true });
  // Containers are of no use to a server without root.
  if ([undefined, "root", "0"].includes(forUser)) await server.setupContainers(config, report);
  const shipped = templates.filter((name) => name !== "base" && name !== "vm");
  if (shipped.length > 0) await buildShipped(shipped);
  report("Corral is set up, and now works offline.");
}

export async function serve(flags: { port?: number; host?: string; onDemand?: boolean }): Promise<number> {
  const { server, config } = await load({ port: flags.port, host: flags.host });
  if (config.database.url) return (await import("../../server/cluster/replica.ts")).serveReplica(config, report);
  if (!server.isRoot()) return server.serveAsUser(config, process.argv.slice(2), report);
  return server.serve(config, { onDemand: flags.onDemand === true, report });
}

export async function up(flags: JsonFlag): Promise<void> {
  const { server, config } = await load();
  const running = await server.up(config, { report });
  await (flags.json ? printJson(running) : print(`The server is running at ${running.url}`));
}

export async function down(flags: JsonFlag & { all?: boolean }): Promise<void> {
  const { server, config } = await load();
  const outcome = await server.down(config, { all: flags.all === true });
  if (flags.json) return printJson(outcome);
  return print(outcome.stopped ? "The server has stopped." : "No server was running.");
}
