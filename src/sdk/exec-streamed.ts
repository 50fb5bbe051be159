import { CorralError, hasCode, messageOf } from "../contract/errors.ts";
import { DEFAULT_OUTPUT_BYTES, LIMITS } from "../contract/limits.ts";
import { distinctRefusals } from "../contract/refusals.ts";
import { abortable, throwIfAborted } from "./abort.ts";
import { chunksOf, concatBytes, type Decoded, type Encoding, fromWebStream, streamDecoder } from "./bytes.ts";
import { type ExecOptions, type ExecResult, type OutputFile, outputFile } from "./exec.ts";
import type { FileOptions, Files } from "./files.ts";
import type { Process } from "./process.ts";
import type { Sandbox } from "./sandbox.ts";
import type { Command } from "./types/guest.ts";
import type { Charge } from "./types/money.ts";
import type { Refusal } from "./types/network.ts";
import { listFiles } from "./wire.ts";

/** How long a failed call spends on ending its command. */
const KILL_MS = 5000;

/** One output stream: hands all of it to the callback, and keeps its start for the result. */
class Sink<E extends Encoding> {
  truncated = false;
  readonly #parts: Uint8Array[] = [];
  readonly #encoding: E | undefined;
  readonly #decode: (bytes: Uint8Array, last?: boolean) => Decoded<E>;
  readonly #callback: ExecOptions<E>["onStdout"];
  #roomBytes: number;

  constructor(options: ExecOptions<E>, callback: ExecOptions<E>["onStdout"]) {
    this.#encoding = options.encoding;
    this.#decode = streamDecoder(options.encoding);
    this.#callback = callback;
    this.#roomBytes = options.maxOutputBytes ?? DEFAULT_OUTPUT_BYTES;
  }

  async take(bytes: Uint8Array, last = false): Promise<void> {
    const kept = bytes.slice(0, this.#roomBytes);
    if (kept.length > 0) this.#parts.push(kept);
    this.#roomBytes -= kept.length;
    this.truncated ||= kept.length < bytes.length;
    if (!this.#callback) return;
    try {
      const data = this.#decode(bytes, last);
      if (data.length > 0) await this.#callback(data);
    } catch (cause) {
      if (cause instanceof CorralError) throw cause;
      throw new CorralError("aborted", `An output callback threw, so the command was ended: ${messageOf(cause)}`, {
        cause,
      });
    }
  }

  async finish(): Promise<Decoded<E>> {
    await this.take(new Uint8Array(), true);
    return streamDecoder(this.#encoding)(concatBytes(this.#parts), true);
  }
}

/** The server checks these on the other path, and never sees them on this one. */
function checkLimits(maxOutputBytes: number, outputs: readonly string[]): void {
  if (!Number.isInteger(maxOutputBytes) || maxOutputBytes < 0 || maxOutputBytes > LIMITS.outputBytes) {
    throw new CorralError("invalid_request", `maxOutputBytes must be a whole number from 0 to ${LIMITS.outputBytes}.`);
  }
  if (!Array.isArray(outputs)) throw new CorralError("invalid_request", "outputs must be a list of paths.");
}

/** A command that stops reading is no error, as in a pipeline. Nor is one whose sandbox went: its exit says so. */
export async function feedStdin(process: Process, data: AsyncIterable<Uint8Array>, signal: AbortSignal): Promise<void> {
  try {
    await process.write(data, { signal });
    await process.closeStdin({ signal });
  } catch (error) {
    if (!hasCode(error, "stdin_closed", "process_not_found", "sandbox_ended", "sandbox_crashed")) throw error;
  }
}

async function readOutputs(files: Files, paths: readonly string[], options: FileOptions): Promise<OutputFile[]> {
  const results: OutputFile[] = [];
  let roomBytes: number = LIMITS.outputFilesBytes;
  for (const path of paths) {
    try {
      const parts: Uint8Array[] = [];
      let sizeBytes = 0;
      for await (const chunk of fromWebStream(await files.readStream(path, options))) {
        parts.push(chunk);
        sizeBytes += chunk.length;
        if (sizeBytes > roomBytes) {
          throw new CorralError("body_too_large", `${path} is too large for \`outputs\`. Use files.readStream.`);
        }
      }
      roomBytes -= sizeBytes;
      results.push(outputFile(path, concatBytes(parts)));
    } catch (error) {
      if (!(error instanceof CorralError) || hasCode(error, "aborted", "connection_failed")) throw error;
      results.push({ path, error });
    }
  }
  return results;
}

export async function refusalsDuring(sandbox: Sandbox, process: Process, signal?: AbortSignal): Promise<Refusal[]> {
  const { connections } = await sandbox.connections({ verdict: "refused", since: process.startedAt, signal });
  return distinctRefusals(connections);
}

/** `exec` as a background process that is followed to its end: for callbacks, and for input of any size. */
export async function execStreamed<E extends Encoding>(
  sandbox: Sandbox,
  command: Command,
  options: ExecOptions<E>,
): Promise<ExecResult<Decoded<E>>> {
  const { stdin, encoding: _, maxOutputBytes = 0, files, outputs = [], onStdout, onStderr, ...start } = options;
  checkLimits(maxOutputBytes, outputs);
  const input = stdin === undefined ? undefined : chunksOf(stdin);
  const access = { user: options.user, signal: options.signal };
  for (const { path, content, mode } of listFiles(files)) await sandbox.files.write(path, content, { ...access, mode });

  const startedAt = performance.now();
  const process = await sandbox.start(command, { ...start, stdin: input !== undefined });
  const sinks = { stdout: new Sink(options, onStdout), stderr: new Sink(options, onStderr) };
  const stop = new AbortController();
  const signal = options.signal ? AbortSignal.any([options.signal, stop.signal]) : stop.signal;
  if (input) feedStdin(process, input, signal).catch((error) => stop.abort(error));
  try {
    for await (const event of process.output({ encoding: "bytes", signal })) {
      if (event.type === "gap") sinks[event.stream].truncated = true;
      else await abortable(sinks[event.type].take(event.data), signal);
    }
  } catch (error) {
    const failure = stop.signal.aborted ? stop.signal.reason : error;
    await process.kill({ signal: AbortSignal.timeout(KILL_MS) }).catch(() => {});
    throwIfAborted(options.signal);
    throw failure;
  } finally {
    stop.abort();
  }
  const durationMs = Math.round(performance.now() - startedAt);
  return {
    stdout: await sinks.stdout.finish(),
    stderr: await sinks.stderr.finish(),
    ...(await process.wait()),
    truncated: sinks.stdout.truncated || sinks.stderr.truncated,
    durationMs,
    refused: await refusalsDuring(sandbox, process, options.signal),
    outputs: await readOutputs(sandbox.files, outputs, access),
    ...(process.receipt as Charge),
  };
}
