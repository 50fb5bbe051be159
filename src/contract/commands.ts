import { z } from "zod";
import { encoding, guestPath, isBase64, plainText, processId, timestamp, userName, variables } from "./fields.ts";
import { InlineFiles, OutputFile } from "./files.ts";
import { LIMITS } from "./limits.ts";
import { Refusal } from "./network.ts";

const argument = plainText(LIMITS.argumentBytes);

export const Command = z
  .union([argument.min(1), z.array(argument).min(1).max(10_000)], { error: "must be a string or a list of strings" })
  .describe("A string is run by bash. A list is run as it is, with no shell.");
export type Command = z.infer<typeof Command>;

const commandFields = {
  command: Command,
  cwd: guestPath.optional(),
  env: variables.optional(),
  user: userName.optional(),
  timeout_ms: z
    .int()
    .min(1)
    .max(LIMITS.timeoutMs)
    .optional()
    .describe("Ends the command and all that it started. By default only the sandbox's lifetime limits it."),
};

export const ExecParams = z
  .strictObject({
    ...commandFields,
    stdin: z.string().optional().describe("Closed unless given."),
    encoding: encoding.optional().describe("Of `stdin`, `stdout` and `stderr`. Use `base64` for exact bytes."),
    max_output_bytes: z.int().min(0).max(LIMITS.outputBytes).optional().describe("Per stream; 1 MiB by default."),
    files: InlineFiles.optional(),
    outputs: z.array(guestPath).max(LIMITS.inlineFiles).optional().describe("Files to bring back afterwards."),
  })
  .refine((params) => params.encoding !== "base64" || isBase64(params.stdin ?? ""), {
    path: ["stdin"],
    error: "is not valid base64",
  });
export type ExecParams = z.infer<typeof ExecParams>;

export const ExitStatus = z.object({
  exit_code: z.int().describe("As a shell gives it: 128 + N after signal N, 124 after a timeout, 127 if not found."),
  signal: z.string().nullable().describe("Such as `SIGKILL`, when a signal ended the command."),
  timed_out: z.boolean(),
  reason: z
    .enum(["timeout", "out_of_memory", "sandbox_crashed", "sandbox_paused", "sandbox_ended"])
    .nullable()
    .describe("Set when a limit or the sandbox's own end cut the command, or one of its children, short."),
  message: z.string().nullable().describe("The reason in words, with what to do about it."),
});
export type ExitStatus = z.infer<typeof ExitStatus>;

export const ExecResult = ExitStatus.extend({
  stdout: z.string(),
  stderr: z.string(),
  truncated: z.boolean(),
  duration_ms: z.int(),
  refused: z.array(Refusal).describe("Up to ten things that the gate refused the sandbox while the command ran."),
  outputs: z.array(OutputFile).optional(),
}).meta({ id: "ExecResult" });
export type ExecResult = z.infer<typeof ExecResult>;

export const TerminalSize = z.strictObject({ cols: z.int().min(1).max(10_000), rows: z.int().min(1).max(10_000) });
export type TerminalSize = z.infer<typeof TerminalSize>;

export const StartParams = z.strictObject({
  ...commandFields,
  stdin: z.boolean().optional().describe("Keep stdin open, to be fed later. A terminal's always is."),
  terminal: TerminalSize.optional().describe("Run on a terminal of this size. All output then comes as stdout."),
});
export type StartParams = z.infer<typeof StartParams>;

export const ProcessInfo = z
  .object({
    process_id: processId,
    pid: z.int().describe("Inside the sandbox."),
    command: z.string().describe("For display; cut after 200 bytes."),
    terminal: z.boolean(),
    started_at: timestamp,
    exit: ExitStatus.nullable().describe("Null while it runs."),
  })
  .meta({ id: "Process" });
export type ProcessInfo = z.infer<typeof ProcessInfo>;

export const ProcessList = z.object({ processes: z.array(ProcessInfo) });
export type ProcessList = z.infer<typeof ProcessList>;

export const SignalRequest = z.strictObject({
  signal: z.string().max(16).describe("A name such as `SIGTERM` or `term`."),
  tree: z.boolean().optional().describe("Also signal all that the command started, even if it has itself ended."),
});
export type SignalRequest = z.infer<typeof SignalRequest>;

const streamName = z.enum(["stdout", "stderr"]);
export type StreamName = z.infer<typeof streamName>;

export const OutputEvent = z
  .union([
    z.object({
      type: streamName,
      offset: z.int().describe("Of the first byte, counted from the start of this stream."),
      data: z.string().describe("Base64."),
    }),
    z
      .object({ type: z.literal("gap"), stream: streamName, offset: z.int(), size_bytes: z.int() })
      .describe("These bytes are no longer kept. The stream goes on after them."),
    ExitStatus.extend({ type: z.literal("exit") }),
  ])
  .meta({ id: "OutputEvent" });
export type OutputEvent = z.infer<typeof OutputEvent>;
