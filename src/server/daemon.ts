import { spawn } from "node:child_process";
import { closeSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CorralError, type ErrorBody, messageOf } from "../contract/errors.ts";
import {
  CREDENTIALS_FILE,
  type CredentialsFile,
  INSTANCE_HEADER,
  SERVER_FILE,
  type ServerFile,
} from "../contract/local.ts";
import type { Config } from "./config-schema.ts";
import {
  delegateToRoot,
  isRoot,
  launcherPath,
  makeHome,
  requireLinux,
  rerunAsRoot,
  standBy,
  usesSudo,
} from "./elevate.ts";
import { EXIT_HOME_IN_USE } from "./home-names.ts";
import { type Command, rootlessCommand } from "./rootless.ts";
import { openServerLog, serverLogPath } from "./server-log.ts";
import { type Report, setup } from "./setup/index.ts";

const HEALTH_TIMEOUT_MS = 3000;
const START_TIMEOUT_MS = 120_000;
const STOP_TIMEOUT_MS = 120_000;
const RETRY_AFTER_MS = 2000;
const POLL_MS = 25;

function readServerFile(home: string): ServerFile | undefined {
  try {
    return JSON.parse(readFileSync(join(home, SERVER_FILE), "utf8")) as ServerFile;
  } catch {
    return undefined;
  }
}

/** The file outlives a crash, and another server may have taken the port since. */
async function findServer(home: string): Promise<ServerFile | undefined> {
  const server = readServerFile(home);
  if (!server) return undefined;
  try {
    const reply = await fetch(`${server.url}/api/v1/health`, { signal: AbortSignal.timeout(HEALTH_TIMEOUT_MS) });
    const { instance, is_stopping } = (await reply.json()) as { instance?: string; is_stopping?: true };
    return reply.ok && instance === server.instance && !is_stopping ? server : undefined;
  } catch {
    return undefined;
  }
}

/** A dead process that nobody has reaped has no command line, and a reused id has another. */
function isServerProcess(pid: number): boolean {
  try {
    return readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0").includes("serve");
  } catch {
    return false;
  }
}

interface Launch {
  pid: number | undefined;
  ended?: { atMs: number; homeBusy: boolean; how: string };
  /** The last lines logged since the launch. */
  readLog: () => string;
}

function launch(config: Config, { argv: [program = "", ...args], env }: Command): Launch {
  const log = openServerLog(config.home);
  const child = spawn(program, args, {
    cwd: "/",
    detached: true,
    stdio: ["ignore", log.fd, log.fd],
    env: {
      ...process.env,
      ...env,
      CORRAL_HOME: config.home,
      CORRAL_HOST: config.host,
      CORRAL_PORT: String(config.port),
    },
  });
  closeSync(log.fd);
  const attempt: Launch = { pid: child.pid, readLog: log.readTail };
  const end = (how: string, homeBusy: boolean) => {
    attempt.ended = { atMs: Date.now(), homeBusy, how };
  };
  child.once("error", (error) => end(error.message, false));
  child.once("exit", (code, signal) => end(signal ?? `exit code ${code}`, code === EXIT_HOME_IN_USE));
  child.unref();
  return attempt;
}

async function start(config: Config): Promise<ServerFile> {
  const deadlineMs = Date.now() + START_TIMEOUT_MS;
  const advice = `The whole log is ${serverLogPath(config.home)}, and \`corral doctor\` checks the machine.`;
  const args = ["serve", "--on-demand"];
  const command = isRoot()
    ? { argv: [process.execPath, launcherPath, ...args], env: {} }
    : rootlessCommand(config, args);
  let attempt = launch(config, command);
  while (Date.now() < deadlineMs) {
    await sleep(POLL_MS);
    const server = await findServer(config.home);
    // If another won, wait for ours to give up: it would take over the home if the winner were stopped at once.
    if (server && (attempt.ended || server.pid === attempt.pid)) return server;
    if (server || !attempt.ended) continue;
    if (!attempt.ended.homeBusy) {
      const message = `The server stopped while starting (${attempt.ended.how}):\n${attempt.readLog()}\n${advice}`;
      throw new CorralError("setup_failed", message);
    }
    // The home's holder is either starting, and we will find it, or exiting, and we must try again.
    if (Date.now() - attempt.ended.atMs > RETRY_AFTER_MS) attempt = launch(config, command);
  }
  const message = `No server answered within ${START_TIMEOUT_MS / 1000} s:\n${attempt.readLog()}\n${advice}`;
  throw new CorralError("setup_failed", message);
}

/** Returns the local server, first setting up the machine and starting one if need be. */
export async function up(config: Config, { report = () => {} }: { report?: Report } = {}): Promise<ServerFile> {
  requireLinux();
  const running = await findServer(config.home);
  if (running) return running;
  if (usesSudo(config)) {
    await delegateToRoot(config, ["up"], report);
    const started = await findServer(config.home);
    if (started) return started;
    throw new CorralError(
      "setup_failed",
      `The server started, but cannot be found through ${join(config.home, SERVER_FILE)}. Set CORRAL_HOME to a folder that you own.`,
    );
  }
  makeHome(config);
  await setup(config, { report });
  report("Starting the local server.");
  return start(config);
}

/** `corral serve`, for someone who is not root. Returns its exit code. */
export async function serveAsUser(config: Config, args: string[], report: Report): Promise<number> {
  if (usesSudo(config)) return rerunAsRoot(config, args);
  makeHome(config);
  await setup(config, { report });
  const { argv, env } = rootlessCommand(config, args, ["setpriv", "--pdeathsig", "KILL", "--"]);
  // In a session of its own, or a Ctrl-C would reach it twice, and the second would cut its shutdown short.
  return standBy(argv, { env: { ...process.env, ...env, CORRAL_HOME: config.home }, stdio: "inherit", detached: true });
}

function mayHaveSandboxes(home: string): boolean {
  const folder = join(home, "sandboxes");
  try {
    return readdirSync(folder).length > 0;
  } catch (error) {
    // Only root may look inside, but a folder with exactly two links holds no folders.
    return (error as NodeJS.ErrnoException).code === "EACCES" && statSync(folder).nlink !== 2;
  }
}

async function askToStop(home: string, server: ServerFile, all: boolean): Promise<void> {
  let reply: Response;
  try {
    const { owner } = JSON.parse(readFileSync(join(home, CREDENTIALS_FILE), "utf8")) as CredentialsFile;
    reply = await fetch(`${server.url}/api/v1/shutdown`, {
      method: "POST",
      headers: {
        authorization: `Bearer ${owner}`,
        "content-type": "application/json",
        [INSTANCE_HEADER]: server.instance,
      },
      body: JSON.stringify({ all }),
      signal: AbortSignal.timeout(STOP_TIMEOUT_MS),
    });
  } catch (cause) {
    const message = `Could not ask the server to stop: ${messageOf(cause)}. Try again, or run \`kill ${server.pid}\` as its user.`;
    throw new CorralError("connection_failed", message, { cause });
  }
  if (reply.ok) return;
  const body = (await reply.json().catch(() => ({}))) as Partial<ErrorBody>;
  throw new CorralError(body.error ?? "internal", `The server did not stop: ${body.message ?? `HTTP ${reply.status}`}`);
}

async function waitForExit(pid: number, timeoutMs: number): Promise<void> {
  const deadlineMs = Date.now() + timeoutMs;
  while (isServerProcess(pid)) {
    if (Date.now() > deadlineMs) {
      throw new CorralError(
        "connection_failed",
        `The server, process ${pid}, neither answers nor exits. Run \`kill -9 ${pid}\` as its user, then try again.`,
      );
    }
    await sleep(POLL_MS);
  }
}

/** Stops the local server and waits for its process to end. With `all`, its sandboxes are killed first. */
export async function down(config: Config, { all = false }: { all?: boolean } = {}): Promise<{ stopped: boolean }> {
  requireLinux();
  let server = await findServer(config.home);
  if (!server) {
    // One that is silent but alive is either on its way out or stuck.
    const silent = readServerFile(config.home);
    if (silent) await waitForExit(silent.pid, 5 * HEALTH_TIMEOUT_MS + config.shutdown_grace_ms);
    if (!all || !mayHaveSandboxes(config.home)) return { stopped: false };
    server = await up(config);
  }
  await askToStop(config.home, server, all);
  await waitForExit(server.pid, STOP_TIMEOUT_MS + config.shutdown_grace_ms);
  return { stopped: true };
}
