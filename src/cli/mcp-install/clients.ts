/** The MCP clients, and where each keeps its user-level list of servers. */
import { existsSync, readdirSync } from "node:fs";
import { homedir } from "node:os";
import { posix, win32 } from "node:path";
import { CorralError } from "../../contract/errors.ts";

export interface Machine {
  platform: NodeJS.Platform;
  home: string;
  env: NodeJS.ProcessEnv;
}

export interface Client {
  name: string;
  title: string;
  path: string;
  syntax: "json" | "toml";
  /** The top-level key that holds the servers. */
  section: string;
  /** Whether its entries state their transport. */
  typed: boolean;
  /** Paths of which any one shows that the client is here. */
  traces: string[];
}

const thisMachine = (): Machine => ({ platform: process.platform, home: homedir(), env: process.env });

/** A packaged Windows app sees its own copy of the roaming folder, and ignores the usual one. */
function packagedClaudeFolder({ home, env }: Machine): string | undefined {
  const packages = win32.join(env.LOCALAPPDATA || win32.join(home, "AppData", "Local"), "Packages");
  const names = existsSync(packages) ? readdirSync(packages).filter((name) => name.startsWith("Claude_")) : [];
  return names.map((name) => win32.join(packages, name, "LocalCache", "Roaming", "Claude")).find(existsSync);
}

function settingsFolder({ platform, home, env }: Machine): string {
  if (platform === "win32") return env.APPDATA || win32.join(home, "AppData", "Roaming");
  if (platform === "darwin") return posix.join(home, "Library", "Application Support");
  // The XDG specification says to ignore a relative path.
  return env.XDG_CONFIG_HOME?.startsWith("/") ? env.XDG_CONFIG_HOME : posix.join(home, ".config");
}

export function knownClients(machine: Machine = thisMachine()): Client[] {
  const { platform, home, env } = machine;
  const { join, resolve, delimiter } = platform === "win32" ? win32 : posix;
  const suffixes = platform === "win32" ? [".exe", ".cmd"] : [""];
  const searched = (env.PATH ?? "").split(delimiter).filter(Boolean);
  const onPath = (program: string) => searched.flatMap((folder) => suffixes.map((end) => join(folder, program + end)));

  const settings = settingsFolder(machine);
  const claudeState = resolve(env.CLAUDE_CONFIG_DIR || home, ".claude.json");
  const desktop = (platform === "win32" && packagedClaudeFolder(machine)) || join(settings, "Claude");
  const codex = resolve(env.CODEX_HOME || join(home, ".codex"));
  const usual = { syntax: "json", section: "mcpServers", typed: true } as const;
  return [
    {
      ...usual,
      name: "claude-code",
      title: "Claude Code",
      path: claudeState,
      traces: [claudeState, env.CLAUDE_CONFIG_DIR || join(home, ".claude"), ...onPath("claude")],
    },
    {
      ...usual,
      name: "claude-desktop",
      title: "Claude Desktop",
      path: join(desktop, "claude_desktop_config.json"),
      typed: false,
      traces: [desktop],
    },
    {
      ...usual,
      name: "cursor",
      title: "Cursor",
      path: join(home, ".cursor", "mcp.json"),
      traces: [join(home, ".cursor"), join(settings, "Cursor"), ...onPath("cursor")],
    },
    {
      name: "codex",
      title: "Codex",
      path: join(codex, "config.toml"),
      syntax: "toml",
      section: "mcp_servers",
      typed: false,
      traces: [codex, ...onPath("codex")],
    },
    {
      ...usual,
      name: "vscode",
      title: "VS Code",
      path: join(settings, "Code", "User", "mcp.json"),
      section: "servers",
      // Not `code` on the PATH: under WSL or SSH that is a stub for an editor whose profile is on another system.
      traces: [join(settings, "Code", "User")],
    },
  ];
}

/** Takes a name as people type it: `vscode`, `vs-code` or `"VS Code"`. */
export function namedClients(names: string[], clients: Client[] = knownClients()): Client[] {
  const letters = (name: string) => name.toLowerCase().replace(/[\s_-]/g, "");
  const chosen = names
    .flatMap((name) => name.split(/,(?=.)/))
    .map((name) => {
      const client = clients.find((known) => letters(known.name) === letters(name.replace(/,$/, "")));
      if (client) return client;
      const message = `There is no client ${JSON.stringify(name.slice(0, 60))}. Choose from: ${listOf(clients)}.`;
      throw new CorralError("invalid_request", message);
    });
  return [...new Set(chosen)];
}

export function foundClients(clients: Client[] = knownClients()): Client[] {
  const found = clients.filter((client) => client.traces.some(existsSync));
  if (found.length > 0) return found;
  const message = `Found no MCP client here. Name one, as in \`corral mcp install cursor\`. Choose from: ${listOf(clients)}.`;
  throw new CorralError("not_found", message);
}

const listOf = (clients: Client[]) => clients.map(({ name }) => name).join(", ");
