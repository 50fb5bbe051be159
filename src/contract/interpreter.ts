/** Running code in a sandbox's Jupyter kernels. */
import { z } from "zod";
import { guestPath, variables } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { Refusal } from "./network.ts";
import { MIB } from "./units.ts";

export const INTERPRETER_TEMPLATE = "code-interpreter";

/** Of one cell. */
export const CELL_LIMITS = {
  codeLength: 4 * MIB,
  results: 1000,
  resultsBytes: 16 * MIB,
  resultDepth: 64,
  resultValues: 1_000_000,
} as const;

const name = (what: string) =>
  z
    .string()
    .trim()
    .toLowerCase()
    .regex(/^[a-z0-9][\w.+#-]{0,63}$/, `must be ${what}`);

export const language = name("the name of a language or a Jupyter kernel").describe(
  "`python` by default, `javascript`, `typescript`, `bash`, or the name or language of any installed Jupyter kernel.",
);
export const codeContextId = name("a context's id as it was returned");

export const CodeParams = z
  .strictObject({
    code: z.string().max(CELL_LIMITS.codeLength),
    language: language.optional(),
    context_id: codeContextId.optional().describe("In place of the language's default context."),
    env: variables.optional().describe("For this cell alone."),
    timeout_ms: z
      .int()
      .min(1)
      .max(LIMITS.timeoutMs)
      .optional()
      .describe("Interrupts the cell, and keeps its context. It counts any wait for earlier cells."),
    max_output_bytes: z.int().min(0).max(LIMITS.outputBytes).optional().describe("Per stream; 1 MiB by default."),
  })
  .refine((params) => params.language === undefined || params.context_id === undefined, {
    path: ["language"],
    error: "cannot be given with a context, which has its own",
  });
export type CodeParams = z.infer<typeof CodeParams>;

export const ContextParams = z.strictObject({ language: language.optional(), cwd: guestPath.optional() });
export type ContextParams = z.infer<typeof ContextParams>;

export const CodeContext = z
  .object({
    context_id: codeContextId,
    language,
    cwd: z.string().max(LIMITS.pathBytes),
    is_default: z.boolean().describe("Cells that name only its language run in it."),
  })
  .meta({ id: "CodeContext" });
export type CodeContext = z.infer<typeof CodeContext>;

export const CodeContextList = z.object({ contexts: z.array(CodeContext) });
export type CodeContextList = z.infer<typeof CodeContextList>;

const text = z.string().optional();
const base64 = z
  .string()
  .regex(/^[A-Za-z0-9+/]*={0,2}$/)
  .optional()
  .describe("Base64.");
const fields = z.record(z.string(), z.unknown()).optional();

export const RichResult = z
  .object({
    is_main: z.boolean().describe("It is the cell's last value, and not something that the cell displayed."),
    ...{ text, html: text, markdown: text, latex: text, svg: text, javascript: text },
    ...{ png: base64, jpeg: base64, pdf: base64 },
    json: z.unknown().optional(),
    data: fields.describe("A table: each column's values, by its name."),
    chart: fields.describe("A matplotlib figure's type, labels and points."),
    extra: fields.describe("Any other formats, by media type."),
  })
  .meta({ id: "RichResult" });
export type RichResult = z.infer<typeof RichResult>;

export const CodeError = z.object({ name: z.string(), value: z.string(), traceback: z.string() });
export type CodeError = z.infer<typeof CodeError>;

export const CellStatus = z.object({
  context_id: z.string(),
  execution_count: z.int().nullable().describe("Its number in its kernel. Null if it is not known to have started."),
  error: CodeError.nullable().describe("Set whenever the code did not run to its end."),
  timed_out: z.boolean(),
  reason: z
    .enum(["timeout", "interrupted", "kernel_died", "sandbox_crashed", "sandbox_paused", "sandbox_ended"])
    .nullable()
    .describe("Set when something other than the code's own error cut it short."),
  state_lost: z.boolean().describe("The context's variables are gone, since this cell or from before it."),
  message: z.string().nullable().describe("Those two in words, with what to do."),
  truncated: z.boolean().describe("Some output or results were over the limits, and are left out."),
});
export type CellStatus = z.infer<typeof CellStatus>;

export const CellSummary = CellStatus.extend({
  duration_ms: z.int(),
  refused: z.array(Refusal).describe("Up to ten things that the gate refused the sandbox while the cell ran."),
});
export type CellSummary = z.infer<typeof CellSummary>;

export const CodeResult = CellSummary.extend({
  text: z.string().nullable().describe("The last value, as text."),
  stdout: z.string(),
  stderr: z.string(),
  results: z.array(RichResult),
}).meta({ id: "CodeResult" });
export type CodeResult = z.infer<typeof CodeResult>;

export const CellOutput = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["stdout", "stderr"]), text: z.string().min(1) }),
  z.object({ type: z.literal("result"), result: RichResult }),
]);
export type CellOutput = z.infer<typeof CellOutput>;

export const CodeEvent = z
  .union([
    CellOutput,
    CellSummary.extend({ type: z.literal("end"), charged_cents: z.number(), transaction_id: z.string() }),
  ])
  .meta({ id: "CodeEvent" });
export type CodeEvent = z.infer<typeof CodeEvent>;
