import { spawn } from "node:child_process";
import { once } from "node:events";
import { accessSync, closeSync, constants, openSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { CorralError, messageOf } from "../../contract/errors.ts";

/** Shows one line of progress. */
export type Report = (line: string) => void;

export interface Step {
  /** What is being done, such as "building the base image". */
  name: string;
  argv: string[];
  /** Takes all the program's output. A file, unlike a pipe, does not break if we die first. */
  logPath: string;
  timeoutMs: number;
  /** What to try if it fails. */
  fix: string;
  env?: Record<string, string>;
  /** Lets the program finish even if we are interrupted. */
  outliveUs?: boolean;
  /** Sums up the output so far, for a line of progress. */
  progress?: (output: string) => string;
}

const PROGRESS_INTERVAL_MS = 10_000;
const ERROR_LINES = 15;
const SYSTEM_FOLDERS = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/** An ordinary user's PATH often lacks the sbin folders. */
function searchPath(): string[] {
  const own = (process.env.PATH ?? "").split(":").filter((folder) => folder.startsWith("/"));
  return [...new Set([...own, ...SYSTEM_FOLDERS])];
}

export function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export function findProgram(name: string): string | undefined {
  return searchPath()
    .map((folder) => join(folder, name))
    .find(isProgram);
}

/** Mirror addresses may carry a password, which must reach neither a terminal nor an image. */
export function withoutCredentials(text: string): string {
  return text.replace(/(:\/\/)[^/\s]*@/g, "$1");
}

/** The capability that mounts and namespaces need, which root in a container usually lacks. */
export function hasSysAdmin(): boolean {
  const effective = /^CapEff:\s*(\w+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? 0;
  return (BigInt(`0x${effective}`) & (1n << 21n)) !== 0n;
}

/**
 * Runs a command so that it, its children and its mounts all end when we do, even on kill -9. Where an image is being
 * built there can be no namespace, nor any mount, and the builder ends the children.
 */
export function confined(argv: string[]): string[] {
  const namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
  return ["setpriv", "--pdeathsig", "KILL", ...(hasSysAdmin() ? namespaces : []), ...argv];
}

export async function runStep(step: Step, report: Report): Promise<void> {
  const [program = "", ...args] = step.argv;
  const output = () => withoutCredentials(readFileSync(step.logPath, "utf8"));
  const startedMs = Date.now();
  const log = openSync(step.logPath, "w", 0o600);
  const child = spawn(program, args, {
    stdio: ["ignore", log, log],
    cwd: "/",
    env: { ...process.env, PATH: searchPath().join(":"), LC_ALL: "C.UTF-8", ...step.env },
    detached: step.outliveUs,
    timeout: step.timeoutMs,
    killSignal: "SIGKILL",
  });
  closeSync(log);
  const ticker = setInterval(() => {
    const seconds = Math.round((Date.now() - startedMs) / 1000);
    report(`  ${step.progress?.(output()) ?? `still ${step.name}`} (${seconds} s)`);
  }, PROGRESS_INTERVAL_MS);
  let outcome: string;
  try {
    const [code, signal] = await once(child, "exit");
    if (code === 0) return;
    outcome = child.killed ? `no end after ${step.timeoutMs / 1000} s` : (signal ?? `exit code ${code}`);
  } catch (error) {
    outcome = messageOf(error);
  } finally {
    clearInterval(ticker);
  }
  const tail = output().trimEnd().split("\n").slice(-ERROR_LINES).join("\n  ");
  throw new CorralError("setup_failed", `Set-up failed while ${step.name} (${outcome}).\n  ${tail}\n${step.fix}`);
}
