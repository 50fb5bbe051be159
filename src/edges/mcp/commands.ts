/** A command always runs in the background, so that it can outlast the call that started it. */
import type { ExitStatus, ProcessInfo } from "../../contract/commands.ts";
import type { Commands, Computer, Offsets } from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import type { Outcome } from "../../contract/mcp.ts";
import type { ToolArguments } from "../../contract/mcp-tools.ts";
import { distinctRefusals } from "../../contract/refusals.ts";
import { type Caller, type Payment, requestOf } from "./caller.ts";
import { Excerpt } from "./excerpt.ts";

/** Even a caller who will not wait wants the output that is already there. */
const SHORTEST_WAIT_MS = 250;
const ENDED_WAIT_MS = 20_000;
const REFUSALS_SEARCHED = 100;

interface Watch {
  sandboxId: string;
  process: ProcessInfo;
  from: Offsets;
  waitMs: number;
  maxBytes: number;
}

const KILL = { name: "SIGKILL", tree: true };

/** For what only adds to a reply: the output must not be lost because the key has run over its rate meanwhile. */
function unlessTooFast<Result>(work: Promise<Result>): Promise<Result | undefined> {
  return work.catch((error: unknown) => {
    if (hasCode(error, "rate_limited")) return undefined;
    throw error;
  });
}

async function collect(commands: Commands, { process, from, waitMs, maxBytes }: Watch, signal: AbortSignal) {
  const streams = { stdout: new Excerpt(from.stdout, maxBytes), stderr: new Excerpt(from.stderr, maxBytes) };
  const waiting = new AbortController();
  const stopWaiting = () => waiting.abort();
  const timer = setTimeout(stopWaiting, Math.max(waitMs, SHORTEST_WAIT_MS));
  signal.addEventListener("abort", stopWaiting);
  if (signal.aborted) stopWaiting();
  let exit: ExitStatus | undefined;
  let whyPaused: string | undefined;
  try {
    for await (const output of commands.output(process.process_id, from, waiting.signal)) {
      if (output.type === "exit") exit = output.status;
      else if (output.type === "gap") streams[output.stream].skip(output.sizeBytes);
      else streams[output.stream].add(output.bytes);
    }
  } catch (error) {
    if (hasCode(error, "sandbox_paused")) whyPaused = error.message;
    else if (signal.aborted || !hasCode(error, "aborted")) throw error;
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", stopWaiting);
  }
  return { streams, exit, whyPaused };
}

async function report({ gateway, key, signal }: Caller, commands: Commands, watch: Watch) {
  const { sandboxId, process } = watch;
  const { streams, exit, whyPaused } = await collect(commands, watch, signal);
  const hasEnded = exit !== undefined;
  const [stdout, stderr] = [streams.stdout.render({ hasEnded }), streams.stderr.render({ hasEnded })];
  const query = { verdict: "refused", sinceMs: Date.parse(process.started_at), limit: REFUSALS_SEARCHED } as const;
  const audit = await unlessTooFast(gateway.connections(key, sandboxId, query));
  const next = "It has not ended. Call wait_command with this process_id and these offsets; add kill: true to stop it.";
  return {
    running: !hasEnded,
    ...(exit ?? { exit_code: null, message: whyPaused ? `${whyPaused} ${next}` : next }),
    stdout: stdout.text,
    stderr: stderr.text,
    truncated: stdout.omittedBytes + stderr.omittedBytes > 0,
    refused: audit ? distinctRefusals(audit.connections) : null,
    process_id: process.process_id,
    stdout_offset: stdout.nextOffset,
    stderr_offset: stderr.nextOffset,
    sandbox_cost_cents: (await unlessTooFast(gateway.info(key, sandboxId)))?.cost_cents ?? null,
  };
}

export async function runCommand(caller: Caller, args: ToolArguments<"run_command"> & Payment): Promise<Outcome> {
  const { gateway, key, signal } = caller;
  const { sandbox_id: sandboxId, command, cwd, env, user, timeout_ms, stdin, wait_ms, max_output_bytes } = args;
  const params = { command, cwd, env, user, timeout_ms, stdin: stdin !== undefined };
  const receipt = await gateway.start(requestOf(caller, args), sandboxId, params);
  const { data: process, charged_cents, replayed } = receipt;
  const watch = { sandboxId, process, from: { stdout: 0, stderr: 0 }, waitMs: wait_ms, maxBytes: max_output_bytes };
  // A caller who can repeat the call may have only lost the connection. Nobody else will ever learn the process's id.
  const abandonment = args.idempotency_key === undefined ? signal : new AbortController().signal;

  async function attend({ commands }: Computer) {
    if (stdin !== undefined && !replayed) {
      // This may go on after the reply, and a command need not read what it is given.
      commands.feed(process.process_id, { bytes: [Buffer.from(stdin)], close: true }, abandonment).catch(() => {});
    }
    try {
      return await report(caller, commands, watch);
    } finally {
      if (abandonment.aborted) await commands.signal(process.process_id, KILL);
    }
  }

  try {
    return { ...receipt, data: await gateway.operate(key, { sandboxId }, attend) };
  } catch (cause) {
    const { code, message } = gateway.explain(cause);
    const started = `The command was started as process ${process.process_id}, for ${charged_cents} cents`;
    throw new CorralError(code, `${started}, but its result cannot be read now; wait_command reads it. ${message}`);
  }
}

export async function waitCommand(caller: Caller, args: ToolArguments<"wait_command">): Promise<Outcome> {
  const { gateway, key } = caller;
  const { sandbox_id: sandboxId, process_id: processId, kill } = args;
  if (kill) {
    const operation = { sandboxId, action: "signal", detail: `${KILL.name} ${processId}` };
    await gateway.operate(key, operation, ({ commands }) => commands.signal(processId, KILL));
  }
  return gateway.operate(key, { sandboxId }, async ({ commands }) => {
    const process = (await commands.list()).find(({ process_id }) => process_id === processId);
    if (!process) {
      const message = `The sandbox has no process ${processId}, or it ended long ago. Use the id from run_command.`;
      throw new CorralError("process_not_found", message);
    }
    const from = { stdout: args.stdout_offset, stderr: args.stderr_offset };
    // Output that is complete is worth reading to its end, however short the wait.
    const waitMs = kill || process.exit ? ENDED_WAIT_MS : args.wait_ms;
    const watch = { sandboxId, process, from, waitMs, maxBytes: args.max_output_bytes };
    return { data: await report(caller, commands, watch) };
  });
}
