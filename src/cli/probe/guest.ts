/** Takes the measurements inside a sandbox. It is told paths and targets, as JSON on stdin, and nothing else. */
import { CorralError } from "../../contract/errors.ts";
import type { ExecOptions, Sandbox } from "../../sdk/index.ts";
import type { HostFiles } from "./host.ts";
import {
  type FileFindings,
  observeFiles,
  observeProcess,
  orNull,
  type Places,
  type ProcessFindings,
  reach,
  type Target,
} from "./observe.ts";

const TIMEOUT_MS = 60_000;
const SANDBOX_HOMES = ["/home/user", "/root"];

export interface GuestFindings {
  files: FileFindings;
  process: ProcessFindings;
}

/** A Windows drive, if Linux sees it at all, is under /mnt. */
function linuxPath(path: string): string {
  const drive = /^([a-z]):[\\/]/i.exec(path)?.[1];
  return drive ? `/mnt/${drive.toLowerCase()}${path.slice(2).replaceAll("\\", "/")}` : path;
}

/** A mount would show a file at its own path, and a copy would be in one of the sandbox's homes. */
function placesToSearch({ home, sshKeys, credentials, agentSocket }: HostFiles): Places {
  const folder = linuxPath(home);
  const homes = [folder, ...SANDBOX_HOMES];
  const files = [...sshKeys, ...credentials].flatMap(({ path }) => homes.map((each) => `${each}/${path}`));
  return { folder, files, sockets: agentSocket ? [agentSocket] : [] };
}

async function runInside<Input, Findings>(
  sandbox: Sandbox,
  observe: (input: Input) => Findings | Promise<Findings>,
  input: Input,
  options: ExecOptions,
): Promise<Findings> {
  const program = `${orNull}\n${reach}
    Promise.resolve((${observe})(JSON.parse(require("node:fs").readFileSync(0, "utf8"))))
      .then((findings) => process.stdout.write(JSON.stringify(findings), () => process.exit()));`;
  const call = { ...options, stdin: JSON.stringify(input), timeoutMs: TIMEOUT_MS };
  const { exitCode, stdout } = await sandbox.exec(["node", "-e", program], call);
  const findings = exitCode === 0 ? orNull((): Findings => JSON.parse(stdout)) : null;
  if (findings) return findings;
  // Its stderr stays out of the message, because Node quotes variables in its complaints.
  const advice = "It needs Node 20.16 or later there. Try again without --template, --memory-mib and --env.";
  throw new CorralError(
    "invalid_request",
    `The probe gave no report in the sandbox (exit code ${exitCode}). ${advice}`,
  );
}

export async function surveySandbox(
  sandbox: Sandbox,
  host: HostFiles,
  targets: Target[],
  signal?: AbortSignal,
): Promise<GuestFindings> {
  // Node gives lookups half of its threads, and none should wait for another.
  const env = { UV_THREADPOOL_SIZE: String(2 * Math.max(2, targets.length)) };
  const [files, process] = await Promise.all([
    // An agent has sudo, so a file that only root can read is within its reach.
    runInside(sandbox, observeFiles, placesToSearch(host), { user: "root", signal }),
    runInside(sandbox, observeProcess, targets, { env, signal }),
  ]);
  return { files, process };
}
