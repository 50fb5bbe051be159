/** A command always runs in the background, so that it can outlast the call that started it. */
import type { ExitStatus, ProcessInfo } from "../../contract/commands.ts";
import type { Commands, Offsets } from "../../contract/computer.ts";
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

function onCommands<Result>(caller: Caller, sandboxId: string, work: (commands: Commands) => Promise<Result>) {
  return caller.gateway.operate(caller.key, { sandboxId }, ({ commands }) => work(commands));
}

function kill({ gateway, key }: Caller, sandboxId: string, processId: string): Promise<void> {
  const operation = { sandboxId, action: "signal", detail: `SIGKILL ${processId}` };
  return gateway.operate(key, operation, ({ commands }) => commands.signal(processId, { name: "SIGKILL", tree: true }));
}

async function collect(caller: Caller, { sandboxId, process, from, waitMs, maxBytes }: Watch) {
  const streams = { stdout: new Excerpt(from.stdout, maxBytes), stderr: new Excerpt(from.stderr, maxBytes) };
  const waiting = new AbortController();
  const stopWaiting = () => waiting.abort();
  const timer = setTimeout(stopWaiting, Math.max(waitMs, SHORTEST_WAIT_MS));
  caller.signal.addEventListener("abort", stopWaiting);
  if (caller.signal.aborted) stopWaiting();
  let exit: ExitStatus | undefined;
  let whyPaused: string | undefined;
  try {
    await onCommands(caller, sandboxId, async (commands) => {
      for await (const output of commands.output(process.process_id, from, waiting.signal)) {
        if (output.type === "exit") exit = output.status;
        else if (output.type === "gap") streams[output.stream].skip(output.sizeBytes);
        else streams[output.stream].add(output.bytes);
      }
    });
  } catch (error) {
    if (hasCode(error, "sandbox_paused")) whyPaused = error.message;
    else if (caller.signal.aborted || !hasCode(error, "aborted")) throw error;
  } finally {
    clearTimeout(timer);
    caller.signal.removeEventListener("abort", stopWaiting);
  }
  return { streams, exit, whyPaused };
}

async function report(caller: Caller, watch: Watch) {
  const { gateway, key } = caller;
  const { sandboxId, process } = watch;
  const { streams, exit, whyPaused } = await collect(caller, watch);
  const hasEnded = exit !== undefined;
  const [stdout, stderr] = [streams.stdout.render({ hasEnded }), streams.stderr.render({ hasEnded })];
  const query = { verdict: "refused", sinceMs: Date.parse(process.started_at), limit: REFUSALS_SEARCHED } as const;
  const next = "It has not ended. Call wait_command with this process_id and these offsets; add kill: true to stop it.";
  return {
    running: !hasEnded,
    ...(exit ?? { exit_code: null, message: whyPaused ? `${whyPaused} ${next}` : next }),
    stdout: stdout.text,
    stderr: stderr.text,
    truncated: stdout.omittedBytes + stderr.omittedBytes > 0,
    refused: distinctRefusals((await gateway.connections(key, sandboxId, query)).connections),
    process_id: process.process_id,
    stdout_offset: stdout.nextOffset,
    stderr_offset: stderr.nextOffset,
    sandbox_cost_cents: (await gateway.info(key, sandboxId)).cost_cents,
  };
}

/** Goes on after the reply, until the command has read it all or ended. A command need not read what it is given. */
function feed(caller: Caller, sandboxId: string, processId: string, text: string): void {
  const input = { bytes: [Buffer.from(text)], close: true };
  onCommands(caller, sandboxId, (commands) => commands.feed(processId, input, caller.signal)).catch(() => {});
}

export async function runCommand(caller: Caller, args: ToolArguments<"run_command"> & Payment): Promise<Outcome> {
  const { sandbox_id: sandboxId, command, cwd, env, user, timeout_ms, stdin } = args;
  const params = { command, cwd, env, user, timeout_ms, stdin: stdin !== undefined };
  const receipt = await caller.gateway.start(requestOf(caller, args), sandboxId, params);
  const { data: process, charged_cents } = receipt;
  if (stdin !== undefined) feed(caller, sandboxId, process.process_id, stdin);
  const watch = { sandboxId, process, from: { stdout: 0, stderr: 0 }, maxBytes: args.max_output_bytes };
  try {
    return { ...receipt, data: await report(caller, { ...watch, waitMs: args.wait_ms }) };
  } catch (cause) {
    const { code, message } = caller.gateway.explain(cause);
    const started = `The command was started as process ${process.process_id}, for ${charged_cents} cents`;
    throw new CorralError(code, `${started}, but its result cannot be read. ${message}`);
  } finally {
    // Nobody will learn its id. This fails only if the sandbox has ended or is paused, and then nothing runs.
    if (caller.signal.aborted) await kill(caller, sandboxId, process.process_id).catch(() => {});
  }
}

export async function waitCommand(caller: Caller, args: ToolArguments<"wait_command">): Promise<Outcome> {
  const { sandbox_id: sandboxId, process_id: processId } = args;
  const processes = await onCommands(caller, sandboxId, (commands) => commands.list());
  const process = processes.find(({ process_id }) => process_id === processId);
  if (!process) {
    const message = `The sandbox has no process ${processId}, or it ended long ago. Use the process_id of run_command.`;
    throw new CorralError("process_not_found", message);
  }
  if (args.kill) await kill(caller, sandboxId, processId);
  const from = { stdout: args.stdout_offset, stderr: args.stderr_offset };
  // Output that is complete is worth reading to its end, however short the wait.
  const waitMs = args.kill || process.exit ? ENDED_WAIT_MS : args.wait_ms;
  return { data: await report(caller, { sandboxId, process, from, waitMs, maxBytes: args.max_output_bytes }) };
}
