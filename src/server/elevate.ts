import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { CorralError, messageOf } from "../contract/errors.ts";
import type { Config } from "./config-schema.ts";
import { packageRoot } from "./package-root.ts";
import { findProgram, type Report } from "./setup/steps.ts";

const KEPT_VARIABLES = /^((CORRAL|npm_config|PIP)_\w+|(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS)$/i;
const RELAYED_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

export const launcherPath = join(packageRoot, "bin", "corral");
export const REMOTE_ADVICE =
  "Run the server on Linux (docs/install.md covers Lima, WSL2 and an SSH tunnel), then set CORRAL_URL and CORRAL_API_KEY here.";

export function requireLinux(): void {
  if (process.platform !== "linux") throw new CorralError("unsupported", `Sandboxes need Linux. ${REMOTE_ADVICE}`);
}

/** Whether this process must go through sudo to set up the machine or to serve. */
export function needsRoot(): boolean {
  return process.geteuid?.() !== 0;
}

/** The home's owner gets the server's address and keys, so the user makes it before root can. */
export function makeHome(config: Config): void {
  try {
    mkdirSync(config.home, { recursive: true, mode: 0o700 });
  } catch (cause) {
    const message = `Cannot create ${config.home}: ${messageOf(cause)}. Set CORRAL_HOME to a folder you can write.`;
    throw new CorralError("invalid_config", message, { cause });
  }
}

async function sudo(config: Config, args: string[], stdout: "inherit" | "ignore"): Promise<number> {
  requireLinux();
  const sudoPath = findProgram("sudo");
  if (!sudoPath) {
    throw new CorralError(
      "setup_failed",
      "Running sandboxes needs root, and this machine has no sudo. Run the command as root, or set CORRAL_URL and CORRAL_API_KEY to use a running server.",
    );
  }
  makeHome(config);
  const env = { ...process.env, CORRAL_HOME: config.home };
  // Only names go on the command line, which anyone can read.
  const kept = Object.keys(env).filter((name) => KEPT_VARIABLES.test(name));
  const argv = [`--preserve-env=${kept.join(",")}`, "--", process.execPath, launcherPath, ...args];
  // sudo asks for a password on the terminal itself, so stdin stays with the user's command.
  const child = spawn(sudoPath, argv, { env, stdio: ["ignore", stdout, "inherit"] });
  const relay = (signal: NodeJS.Signals) => child.kill(signal);
  for (const signal of RELAYED_SIGNALS) process.on(signal, relay);
  try {
    const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
    return code ?? 128 + constants.signals[signal];
  } finally {
    for (const signal of RELAYED_SIGNALS) process.off(signal, relay);
  }
}

/** Runs `corral ...args` through sudo, with the same home and settings. Returns its exit code. */
export function rerunAsRoot(config: Config, args: string[]): Promise<number> {
  return sudo(config, args, "inherit");
}

/** Has root do one step of a larger command, whose stdout it must not touch. */
export async function delegateToRoot(config: Config, args: string[], report: Report): Promise<void> {
  report(`Running \`corral ${args.join(" ")}\` through sudo, since sandboxes need root.`);
  const code = await sudo(config, args, "ignore");
  if (code !== 0) {
    throw new CorralError(
      "setup_failed",
      `\`corral ${args.join(" ")}\` failed under sudo with exit code ${code}. Fix the cause shown above, or run it as root.`,
    );
  }
}
