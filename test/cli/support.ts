import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";

export const ROOT = join(import.meta.dirname, "../..");
/** The build itself: the launcher would rebuild it under the other tests whenever a source file changed. */
export const CLI = join(ROOT, "dist/cli.js");

export type Variables = Record<string, string | undefined>;

export interface Outcome {
  code: number | null;
  bytes: Buffer;
  stdout: string;
  stderr: string;
}

export interface Running {
  child: ChildProcessWithoutNullStreams;
  done: Promise<Outcome>;
  /** Its stdout so far. */
  output(): string;
  /** Resolves once stdout has this in it. */
  printed(text: string): Promise<void>;
}

export interface LaunchOptions {
  env?: Variables;
  cwd?: string;
  /** Null leaves it open and silent. */
  stdin?: string | Uint8Array | null;
}

/** Starts a program that is killed, with its children, if it outlives the test. */
export function launch(program: string, args: string[], { env, cwd, stdin = "" }: LaunchOptions): Running {
  const ambient = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("CORRAL_")));
  const { CORRAL_ASSETS_DIR } = process.env;
  const child = spawn(program, args, { env: { ...ambient, CORRAL_ASSETS_DIR, ...env }, cwd, detached: true });
  onTestFinished(() => {
    if (child.pid && child.exitCode === null && child.signalCode === null) process.kill(-child.pid, "SIGKILL");
  });
  const [stdout, stderr]: [Buffer[], Buffer[]] = [[], []];
  child.stdout.on("data", (data) => stdout.push(data));
  child.stderr.on("data", (data) => stderr.push(data));
  child.stdin.on("error", () => {});
  if (stdin !== null) child.stdin.end(stdin);
  const done = new Promise<Outcome>((resolve, reject) => {
    child.once("error", reject).once("close", (code) => {
      const bytes = Buffer.concat(stdout);
      resolve({ code, bytes, stdout: bytes.toString(), stderr: Buffer.concat(stderr).toString() });
    });
  });
  const output = () => Buffer.concat(stdout).toString();
  const printed = (text: string) => expect.poll(output).toContain(text);
  return { child, done, output, printed };
}

/** The CLI, as a user with these variables runs it. */
export function cliWith(variables: () => Variables) {
  const withVariables = (options: LaunchOptions) => ({ ...options, env: { ...variables(), ...options.env } });
  const start = (args: string[], options: LaunchOptions = {}) =>
    launch(process.execPath, [CLI, ...args], withVariables(options));
  const corral = (args: string[], options?: LaunchOptions) => start(args, options).done;
  /** A bash script in which `corral` is the CLI. */
  const script = (text: string, options: LaunchOptions = {}) => {
    const prelude = 'corral() { "$CLI_NODE" "$CLI" "$@"; };';
    const env = { ...options.env, CLI, CLI_NODE: process.execPath };
    return launch("bash", ["-c", `${prelude} ${text}`], withVariables({ ...options, env })).done;
  };
  const json = async (...args: string[]) => {
    const { stdout, stderr, code } = await corral([...args, "--json"]);
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  };
  return { start, corral, script, json };
}
