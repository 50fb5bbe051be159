/** The settings of this machine's npm and pip, read as they read them. Running them would take a second. */
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";

export interface Account {
  env: Record<string, string | undefined>;
  home: string;
  /** Stands for `/`. */
  root: string;
}

export type ClientSettings = Map<string, string>;

export function readText(path: string | undefined): string {
  try {
    const bytes = readFileSync(path ?? "");
    return new TextDecoder(bytes[0] === 0xff ? "utf-16le" : "utf-8").decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    return "";
  }
}

/** Whoever started the server: under sudo, their clients are the ones that are configured. */
export function callersAccount(): Account {
  const entries = readText("/etc/passwd").split("\n");
  const caller = entries.map((entry) => entry.split(":")).find(([name]) => name === process.env.SUDO_USER);
  return { env: process.env, home: caller?.[5] ?? homedir(), root: "/" };
}

function fromVariables({ env }: Account, prefix: RegExp): [string, string][] {
  return Object.entries(env).flatMap(([name, value]): [string, string][] =>
    prefix.test(name) && value?.trim() ? [[name.replace(prefix, "").toLowerCase().replaceAll("_", "-"), value]] : [],
  );
}

export function readNpmSettings(account: Account): ClientSettings {
  const { env, home, root } = account;
  const variables = new Map(fromVariables(account, /^npm_config_/i));
  const files = [
    join(root, "etc/npmrc"),
    variables.get("globalconfig") ?? join(root, dirname(process.execPath), "../etc/npmrc"),
    variables.get("userconfig") ?? join(home, ".npmrc"),
  ];
  const lines = files.flatMap((path) => [...readText(path).matchAll(/^[ \t]*([^\s=#;]+)[ \t]*=(.*)/gm)]);
  const settings = lines.map(([, key = "", value = ""]): [string, string] => {
    const bare = value.replace(/\s[#;].*/, "").trim();
    const unquoted = bare.replace(/^(["'])(.*)\1$/, "$2");
    return [key.toLowerCase(), unquoted.replace(/\$\{(\w+)\}/g, (_, name) => env[name] ?? "")];
  });
  return new Map([...settings, ...variables]);
}

/** A value goes on over indented lines. */
function pipSection(text: string, wanted: string): [string, string][] {
  const settings: [string, string][] = [];
  let section = "";
  let last: { setting: [string, string]; indent: number } | undefined;
  for (const line of text.split("\n").filter((line) => !/^\s*([#;]|$)/.test(line))) {
    const indent = line.search(/\S/);
    const [, heading, key, value = ""] = /^\s*(?:\[(.*)\]|([\w-]+)\s*[=:](.*))/.exec(line) ?? [];
    if (last && indent > last.indent) last.setting[1] += line;
    else if (heading !== undefined) [section, last] = [heading.trim().toLowerCase(), undefined];
    else if (key && section === wanted) {
      last = { setting: [key.toLowerCase().replaceAll("_", "-"), value], indent };
      settings.push(last.setting);
    }
  }
  return settings.map(([key, value]) => [key, value.trim()]);
}

export function readPipSettings(account: Account): ClientSettings {
  const { env, home, root } = account;
  const texts = [
    ...[join(root, "etc/xdg/pip/pip.conf"), join(root, "etc/pip.conf"), join(home, ".pip/pip.conf")],
    ...[join(env.XDG_CONFIG_HOME || join(home, ".config"), "pip/pip.conf"), env.PIP_CONFIG_FILE],
  ].map(readText);
  const sections = ["global", "install"].flatMap((section) => texts.flatMap((text) => pipSection(text, section)));
  return new Map([...sections, ...fromVariables(account, /^PIP_/)]);
}
