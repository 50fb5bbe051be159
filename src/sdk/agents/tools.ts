/** What each tool takes and does, and how its result reads to a model. */
import { CorralError, messageOf } from "../../contract/errors.ts";
import { concatBytes, decodeText, fromWebStream } from "../bytes.ts";
import type { RichResult } from "../interpreter.ts";
import type { Sandbox } from "../sandbox.ts";
import type { Refusal } from "../types/network.ts";
import { headOf } from "./clip.ts";

export type ToolName = "run_command" | "run_python" | "read_file" | "write_file";

/** A type and not an interface, so that it fits the model SDKs' index signatures. */
export type ToolSchema = {
  type: "object";
  properties: Record<string, { type: "string"; description: string }>;
  required: string[];
  additionalProperties: false;
};

export interface ToolContext {
  sandbox: Sandbox;
  signal: AbortSignal;
  stepTimeoutMs: number;
  maxOutputBytes: number;
}

export interface ToolOutput {
  output: string;
  results?: RichResult[];
}

interface Tool<Parameter extends string = string> {
  description: string;
  /** Each one's description. All are required strings, which every provider's strict mode accepts. */
  parameters: Record<Parameter, string>;
  run(input: Record<Parameter, string>, context: ToolContext): Promise<ToolOutput>;
}

const tool = <Parameter extends string>(definition: Tool<Parameter>) => definition as Tool;
const refuse = (message: string) => new CorralError("invalid_request", message);

const PATH = "Absolute, or relative to the home folder.";
const REST_NOTE = "\n[The file goes on. Read the rest in parts, with a command or with code.]";
// biome-ignore lint/suspicious/noControlCharactersInRegex: a colour code starts with one
const COLOURS = /\x1b\[[\d;]*m/g;

interface Printed {
  stdout: string;
  stderr: string;
  truncated: boolean;
  message: string | null;
  refused: Refusal[];
}

function report(status: string, { stdout, stderr, truncated, message, refused }: Printed, more: string[] = []): string {
  const parts = [
    status,
    message,
    truncated && "It printed more than is kept, so the end of its output is missing.",
    ...refused.map((refusal) => refusal.message ?? `The network refused ${refusal.host}.`),
    stdout && `stdout:\n${stdout.trimEnd()}`,
    stderr && `stderr:\n${stderr.trimEnd()}`,
    ...more,
  ];
  return parts.filter(Boolean).join("\n").replace(COLOURS, "");
}

function describe(result: RichResult): string {
  if (result.png || result.jpeg || result.svg) return "[An image was made, and is kept for the user.]";
  return `${result.isMain ? "value" : "displayed"}:\n${result.text ?? "[something that has no text]"}`;
}

/** File calls have no time limit of their own, and a pipe would hold one for ever. */
async function inTime<T>(context: ToolContext, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const late = AbortSignal.timeout(context.stepTimeoutMs);
  try {
    return await work(AbortSignal.any([context.signal, late]));
  } catch (error) {
    if (!late.aborted) throw error;
    throw new CorralError("file_error", `It did not finish in ${context.stepTimeoutMs} ms. Is it an ordinary file?`);
  }
}

async function readStart(path: string, { sandbox, maxOutputBytes }: ToolContext, signal: AbortSignal): Promise<string> {
  const parts: Uint8Array[] = [];
  let sizeBytes = 0;
  for await (const chunk of fromWebStream(await sandbox.files.readStream(path, { signal }))) {
    parts.push(chunk);
    sizeBytes += chunk.length;
    if (sizeBytes > maxOutputBytes) break;
  }
  const bytes = concatBytes(parts);
  if (bytes.subarray(0, maxOutputBytes).includes(0)) throw refuse(`${path} is not text. Inspect it with a program.`);
  return sizeBytes > maxOutputBytes ? headOf(bytes, maxOutputBytes - REST_NOTE.length) + REST_NOTE : decodeText(bytes);
}

export const TOOLS: Record<ToolName, Tool> = {
  run_command: tool({
    description:
      "Run a bash command in a Linux sandbox and get its exit code and output. Each call is a new shell: " +
      "files last between calls, but variables and the working folder do not.",
    parameters: { command: "The command. It gets no input." },
    async run({ command }, { sandbox, signal, stepTimeoutMs }) {
      const result = await sandbox.exec(command, { timeoutMs: stepTimeoutMs, signal });
      return { output: report(`exit code: ${result.exitCode}`, result) };
    },
  }),
  run_python: tool({
    description:
      "Run Python in a Jupyter kernel and get what it prints and its last value. Variables last between calls. " +
      "Charts that it shows are kept for the user.",
    parameters: { code: "The cell's source." },
    async run({ code }, { sandbox, signal, stepTimeoutMs }) {
      const cell = await sandbox.runCode(code, { timeoutMs: stepTimeoutMs, signal });
      const status = cell.error ? `${cell.error.name}: ${cell.error.value}` : "ok";
      const more = [...cell.results.map(describe), cell.error?.traceback ?? ""];
      return { output: report(status, cell, more), results: cell.results };
    },
  }),
  read_file: tool({
    description: "Read a text file in the sandbox.",
    parameters: { path: PATH },
    async run({ path }, context) {
      return {
        output: (await inTime(context, (signal) => readStart(path, context, signal))) || "[The file is empty.]",
      };
    },
  }),
  write_file: tool({
    description: "Create or replace a text file in the sandbox, and create its folders.",
    parameters: { path: PATH, content: "The whole of its new text." },
    async run({ path, content }, context) {
      const entry = await inTime(context, (signal) => context.sandbox.files.write(path, content, { signal }));
      return { output: `Wrote ${entry.sizeBytes} bytes to ${entry.path}.` };
    },
  }),
};

export const TOOL_NAMES = Object.keys(TOOLS) as ToolName[];

export function schemaOf(name: ToolName): ToolSchema {
  const parameters = Object.entries(TOOLS[name].parameters);
  return {
    type: "object",
    properties: Object.fromEntries(parameters.map(([key, description]) => [key, { type: "string", description }])),
    required: parameters.map(([key]) => key),
    additionalProperties: false,
  };
}

/** Takes an object or its JSON, and refuses in words that let a model mend its call. */
export function parseInput(name: ToolName, given: unknown): Record<string, string> {
  const known = Object.keys(TOOLS[name].parameters);
  const usage = `${name} takes a JSON object like {${known.map((key) => `"${key}": "..."`).join(", ")}}.`;
  let input = given;
  try {
    if (typeof given === "string") input = JSON.parse(given);
  } catch (error) {
    throw refuse(`The arguments are not valid JSON (${messageOf(error)}). ${usage}`);
  }
  if (typeof input !== "object" || input === null || Array.isArray(input)) throw refuse(usage);
  const fields = input as Record<string, unknown>;
  const unknown = Object.keys(fields).find((key) => !known.includes(key));
  if (unknown !== undefined) throw refuse(`There is no argument "${unknown}". ${usage}`);
  const wrong = known.find((key) => typeof fields[key] !== "string");
  if (wrong) throw refuse(`"${wrong}" ${wrong in fields ? "must be a string" : "is missing"}. ${usage}`);
  return fields as Record<string, string>;
}
