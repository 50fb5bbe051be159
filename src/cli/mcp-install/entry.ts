/** The entry that starts `corral mcp`, and how to know one again. */
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { DEFAULT_HOME_NAME } from "../../contract/local.ts";
import { packageRoot } from "../../sdk/node/package-root.ts";
import type { Client } from "./clients.ts";
import type { Change } from "./document.ts";
import { isTable, type Table } from "./syntax.ts";

/** The variable that leads to a server. A home, unlike a local URL, survives a change of port. */
export interface ServerAddress {
  variable: "CORRAL_HOME" | "CORRAL_URL";
  value: string;
}

export interface OurEntry {
  command: string;
  launcher: string;
  secret: string;
  server: ServerAddress;
}

const launcherPath = () => join(packageRoot(), "bin", "corral");

export const isSameServer = (a: ServerAddress, b: ServerAddress): boolean =>
  a.variable === b.variable && a.value === b.value;

export const asSetting = ({ variable, value }: ServerAddress): string => `${variable}=${value}`;

/** As the SDK reads it, which also drops any password. */
export function urlAddress(text: string): ServerAddress | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") return undefined;
  return { variable: "CORRAL_URL", value: url.origin + url.pathname.replace(/\/+$/, "") };
}

/** Both paths are absolute, because desktop programs do not get the shell's PATH. */
export function newEntry(client: Client, server: ServerAddress, secret: string): Table {
  return {
    ...(client.typed && { type: "stdio" }),
    command: process.execPath,
    args: [launcherPath(), "mcp"],
    env: { CORRAL_API_KEY: secret, [server.variable]: server.value },
  };
}

function addressIn({ CORRAL_URL: url, CORRAL_HOME: home }: Table): ServerAddress | undefined {
  if (url) return urlAddress(String(url));
  return { variable: "CORRAL_HOME", value: resolve(String(home || join(homedir(), DEFAULT_HOME_NAME))) };
}

/** Undefined for an entry that `newEntry` could not have made, wherever Node and Corral were at the time. */
export function recognize(entry: unknown): OurEntry | undefined {
  if (!isTable(entry) || !isTable(entry.env) || !Array.isArray(entry.args)) return undefined;
  const [command, [launcher, subcommand], secret] = [entry.command, entry.args, entry.env.CORRAL_API_KEY];
  if (typeof command !== "string" || typeof launcher !== "string" || typeof secret !== "string") return undefined;
  // A reference such as ${env:KEY} is somebody's own arrangement.
  if (!/[\\/]bin[\\/]corral$/.test(launcher) || subcommand !== "mcp" || !/^corral_\w+$/.test(secret)) return undefined;
  const server = addressIn(entry.env);
  return server && { command, launcher, secret, server };
}

export function changesTo(entry: unknown, ours: OurEntry, secret: string): Change[] {
  const [, ...laterArgs] = (entry as { args: unknown[] }).args;
  return [
    ours.command !== process.execPath && { path: ["command"], value: process.execPath },
    ours.launcher !== launcherPath() && { path: ["args"], value: [launcherPath(), ...laterArgs] },
    ours.secret !== secret && { path: ["env", "CORRAL_API_KEY"], value: secret },
  ].filter((change) => change !== false);
}
