import { type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, statSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { CorralError, messageOf } from "../contract/errors.ts";
import type { Config } from "./config-schema.ts";
import { DATABASE_FILE } from "./home-names.ts";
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

export function isRoot(): boolean {
  return process.geteuid?.() === 0;
}

/** As Ubuntu does by default, from 24.04 on. */
function forbidsUserNamespaces(): boolean {
  const path = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
  return existsSync(path) && readFileSync(path, "utf8").trim() === "1";
}

/**
 * Whether an ordinary user's server runs as root: because they ask for that, because root made the home's disks, or
 * because the home is new and nothing else could work here.
 */
export function usesSudo(config: Config): boolean {
  if (isRoot()) return false;
  const database = statSync(join(config.home, DATABASE_FILE), { throwIfNoEntry: false });
  if (config.run_as === "root" || database?.uid === 0) return true;
  return config.run_as === "auto" && !database && forbidsUserNamespaces();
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

/** Runs a program in this one's place, as far as Node can: it gets our signals, and its exit code is returned. */
export async function standBy([program = "", ...args]: string[], options: SpawnOptions): Promise<number> {
  const child = spawn(program, args, options);
  const relay = (signal: NodeJS.Signals) => child.kill(signal);
  for (const signal of RELAYED_SIGNALS) process.on(signal, relay);
  try {
    const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
    return code ?? 128 + constants.signals[signal];
  } finally {
    for (const signal of RELAYED_SIGNALS) process.off(signal, relay);
  }
}

async function sudo(config: Config, args: string[], stdout: "inherit" | "ignore"): Promise<number> {
  requireLinux();
  const sudoPath = findProgram("sudo");
  if (!sudoPath) {
    throw new CorralError(
      "setup_failed",
      `This step needs root, and this machine has no sudo. Have root run \`corral ${args.join(" ")}\`, or set CORRAL_URL and CORRAL_API_KEY to use a running server.`,
    );
  }
  makeHome(config);
  const env = { ...process.env, CORRAL_HOME: config.home };
  // Only names go on the command line, which anyone can read.
  const kept = Object.keys(env).filter((name) => KEPT_VARIABLES.test(name));
  const argv = [`--preserve-env=${kept.join(",")}`, "--", process.execPath, launcherPath, ...args];
  // sudo asks for a password on the terminal itself, so stdin stays with the user's command.
  return standBy([sudoPath, ...argv], { env, stdio: ["ignore", stdout, "inherit"] });
}

/** Runs `corral ...args` through sudo, with the same home and settings. Returns its exit code. */
export function rerunAsRoot(config: Config, args: string[]): Promise<number> {
  return sudo(config, args, "inherit");
}

/** Has root do one step of a larger command, whose stdout it must not touch. */
export async function delegateToRoot(config: Config, args: string[], report: Report): Promise<void> {
  report(`Running \`corral ${args.join(" ")}\` through sudo, since that needs root.`);
  const code = await sudo(config, args, "ignore");
  if (code !== 0) {
    throw new CorralError(
      "setup_failed",
      `\`corral ${args.join(" ")}\` failed under sudo with exit code ${code}. Fix the cause shown above, or have root run it.`,
    );
  }
}
