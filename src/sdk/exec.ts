import type * as wire from "../contract/commands.ts";
import { CorralError, type ErrorCode } from "../contract/errors.ts";
import type * as wireFiles from "../contract/files.ts";
import { LIMITS } from "../contract/limits.ts";
import type { Receipt } from "../contract/purchase.ts";
import {
  type Content,
  checkEncoding,
  type Data,
  type Decoded,
  decodeText,
  type Encoding,
  fromBase64,
  isContent,
  toBase64,
  toBytes,
} from "./bytes.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { checkOptions, PURCHASE_OPTIONS, type PurchaseOptions } from "./options.ts";
import type { Command, ExitStatus } from "./types/guest.ts";
import type { Charge } from "./types/money.ts";
import type { Refusal } from "./types/network.ts";
import { chargeOf, type InputFiles, inlineFiles, listFiles } from "./wire.ts";

/** What surely fits in one JSON request, however it is escaped. */
const INLINE_BYTES = LIMITS.jsonBodyBytes / 8;

export interface CommandOptions extends PurchaseOptions {
  /** Ends the command and all that it started. By default only the sandbox's lifetime limits it. */
  timeoutMs?: number;
  /** The user's home by default. */
  cwd?: string;
  /** Set over the sandbox's variables. */
  env?: Record<string, string>;
  /** `user` by default, or `root`, or any account in the sandbox. */
  user?: string;
}

export const COMMAND_OPTIONS = ["timeoutMs", "cwd", "env", "user", ...PURCHASE_OPTIONS] as const;

export interface ExecOptions<E extends Encoding = "text"> extends CommandOptions {
  /** Closed unless given. */
  stdin?: Data;
  /** `"bytes"` gives stdout and stderr as exact bytes. Text by default. */
  encoding?: E;
  /** How much of each stream the result keeps: 1 MiB by default, 16 MiB at most. Callbacks get everything. */
  maxOutputBytes?: number;
  /** Files to write first. */
  files?: InputFiles;
  /** Files to bring back afterwards, 16 MiB in all. */
  outputs?: readonly string[];
  /** Gets the output as it comes. The command waits for a promise that this returns. */
  onStdout?: (data: Decoded<E>) => unknown;
  onStderr?: (data: Decoded<E>) => unknown;
}

export type OutputFile =
  | { path: string; error: null; bytes: Uint8Array; readonly text: string }
  | { path: string; error: CorralError; bytes?: undefined; text?: undefined };

export interface ExecResult<Output = string> extends ExitStatus, Charge {
  stdout: Output;
  stderr: Output;
  /** Whether `stdout` or `stderr` lacks some of what was written. */
  truncated: boolean;
  durationMs: number;
  /** Up to ten things that the gate refused the sandbox while the command ran. */
  refused: Refusal[];
  /** One for each of the `outputs` asked for, in order. */
  outputs: OutputFile[];
}

export function checkExecOptions<E extends Encoding>(options: ExecOptions<E>): void {
  const own = ["stdin", "encoding", "maxOutputBytes", "files", "outputs", "onStdout", "onStderr"] as const;
  checkOptions("sandbox.exec", options, [...COMMAND_OPTIONS, ...own]);
  checkEncoding(options.encoding);
}

const sizeOf = (content: Content) => (typeof content === "string" ? content.length : toBytes(content).length);

export function fitsOneRequest<E extends Encoding>(options: ExecOptions<E>): boolean {
  const { stdin = "", files, onStdout, onStderr } = options;
  if (onStdout || onStderr || !isContent(stdin)) return false;
  return listFiles(files).reduce((size, file) => size + sizeOf(file.content), sizeOf(stdin)) <= INLINE_BYTES;
}

export function outputFile(path: string, bytes: Uint8Array): OutputFile {
  return {
    path,
    error: null,
    bytes,
    get text() {
      return decodeText(bytes);
    },
  };
}

function outputFileOf(file: wireFiles.OutputFile): OutputFile {
  if ("error" in file) return { path: file.path, error: new CorralError(file.error as ErrorCode, file.message) };
  return outputFile(file.path, file.encoding === "base64" ? fromBase64(file.content) : toBytes(file.content));
}

/** The fast path: one round trip, and the server kills the command if the connection goes. */
export async function execInOneRequest<E extends Encoding>(
  api: Api,
  route: string,
  command: Command,
  options: ExecOptions<E>,
): Promise<ExecResult<Decoded<E>>> {
  const { signal, stdin, encoding, files, onStdout: _out, onStderr: _err, ...fields } = options;
  const binary = encoding === "bytes" || (stdin !== undefined && typeof stdin !== "string");
  const json = {
    command,
    ...snakeKeys(fields),
    stdin: binary && isContent(stdin) ? toBase64(toBytes(stdin)) : stdin,
    encoding: binary ? "base64" : undefined,
    files: inlineFiles(files),
  };
  const receipt = await api.json<Receipt<wire.ExecResult>>("POST", `${route}/exec`, { json, signal });
  const decode = (text: string) => {
    if (encoding === "bytes") return fromBase64(text) as Decoded<E>;
    return (binary ? decodeText(fromBase64(text)) : text) as Decoded<E>;
  };
  const { stdout, stderr, outputs = [], ...status } = receipt.data;
  return {
    stdout: decode(stdout),
    stderr: decode(stderr),
    ...camelKeys(status),
    outputs: outputs.map(outputFileOf),
    ...chargeOf(receipt),
  };
}
