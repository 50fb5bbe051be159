/** `corral mcp install` and `corral mcp uninstall`. Their code is loaded only when they run. */
import type { Command } from "commander";
import { jsonFlag, wholeNumber } from "../flags.ts";
import { DEFAULT_MONTHLY_LIMIT_CENTS } from "./flags.ts";

const CLIENTS = "\nClients: claude-code, claude-desktop, cursor, codex, vscode";

export function addInstallCommands(mcp: Command): void {
  const add = (usage: string, description: string) =>
    jsonFlag(mcp.command(usage).description(description))
      .option("--dry-run", "show what would change, and change nothing")
      .addHelpText("after", CLIENTS);
  add("install [client...]", "add Corral to MCP clients, each with its own key (default: all that are found)")
    .option("--monthly-limit-cents <n>", `each key's limit (default: ${DEFAULT_MONTHLY_LIMIT_CENTS})`, wholeNumber)
    .action(async (names, flags) => (await import("./install.ts")).install(names, flags));
  add("uninstall [client...]", "remove Corral from MCP clients and revoke their keys (default: all)").action(
    async (names, flags) => (await import("./uninstall.ts")).uninstall(names, flags),
  );
}
