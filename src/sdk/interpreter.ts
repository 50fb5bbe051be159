import { CorralError } from "../contract/errors.ts";
import type * as wire from "../contract/interpreter.ts";
import type { Receipt } from "../contract/purchase.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, checkOptions, PURCHASE_OPTIONS, type PurchaseOptions } from "./options.ts";
import type { Charge } from "./types/money.ts";
import type { Refusal } from "./types/network.ts";
import { chargeOf } from "./wire.ts";

export interface CodeContext {
  contextId: string;
  language: string;
  cwd: string;
  /** Cells that name only its language run in it. */
  isDefault: boolean;
}

/** One value, in each format that it has. */
export interface RichResult {
  /** It is the cell's last value, and not something that the cell displayed. */
  isMain: boolean;
  text?: string;
  html?: string;
  markdown?: string;
  latex?: string;
  svg?: string;
  javascript?: string;
  /** Base64, as are `jpeg` and `pdf`. */
  png?: string;
  jpeg?: string;
  pdf?: string;
  json?: unknown;
  /** A table: each column's values, by its name. */
  data?: Record<string, unknown>;
  /** A matplotlib figure's type, labels and points. */
  chart?: Record<string, unknown>;
  /** Any other formats, by media type. */
  extra?: Record<string, unknown>;
}

export interface CodeError {
  name: string;
  value: string;
  traceback: string;
}

export interface CodeResult extends Charge {
  /** The last value, as text. */
  text: string | null;
  stdout: string;
  stderr: string;
  results: RichResult[];
  /** Set whenever the code did not run to its end. */
  error: CodeError | null;
  timedOut: boolean;
  /** Set when something other than the code's own error cut it short. */
  reason: "timeout" | "interrupted" | "kernel_died" | "sandbox_crashed" | "sandbox_paused" | "sandbox_ended" | null;
  /** The context's variables are gone, since this cell or from before it. */
  stateLost: boolean;
  /** Those two in words, with what to do. */
  message: string | null;
  /** Some output or results were over the limits, and are left out. */
  truncated: boolean;
  contextId: string;
  /** Null if the cell is not known to have started. */
  executionCount: number | null;
  durationMs: number;
  /** Up to ten things that the gate refused the sandbox while the cell ran. */
  refused: Refusal[];
}

export interface RunCodeOptions extends PurchaseOptions {
  /** `python` by default, `javascript`, `typescript`, `bash`, or any installed Jupyter kernel. */
  language?: string;
  /** In place of the language's default context. */
  context?: CodeContext | string;
  /** For this cell alone. */
  env?: Record<string, string>;
  /** Interrupts the cell, and keeps its context. It counts any wait for earlier cells. */
  timeoutMs?: number;
  /** For each stream: 1 MiB by default. */
  maxOutputBytes?: number;
  /** These hear of output as it comes, and are awaited. One that throws interrupts the cell. */
  onStdout?(text: string): unknown;
  onStderr?(text: string): unknown;
  onResult?(result: RichResult): unknown;
}

export interface CreateContextOptions extends CallOptions {
  language?: string;
  cwd?: string;
}

const CODE_OPTIONS = [
  "language",
  "context",
  "env",
  "timeoutMs",
  "maxOutputBytes",
  "onStdout",
  "onStderr",
  "onResult",
] as const;

function idOf(context: CodeContext | string): string {
  const id = typeof context === "string" ? context : context?.contextId;
  if (typeof id === "string" && /^[a-z0-9][\w.+#-]*$/i.test(id.trim())) return id.trim();
  throw new CorralError(
    "invalid_request",
    `"${String(id)}" is not a context's id. Pass the context as it was returned.`,
  );
}

function resultOf({ results, refused, ...rest }: wire.CodeResult, charge: Charge): CodeResult {
  return { ...camelKeys(rest), results: results.map(camelKeys), refused: refused.map(camelKeys), ...charge };
}

export async function runCode(
  api: Api,
  sandboxRoute: string,
  code: string,
  options: RunCodeOptions,
): Promise<CodeResult> {
  checkOptions("sandbox.runCode", options, [...CODE_OPTIONS, ...PURCHASE_OPTIONS]);
  const { context, signal, onStdout, onStderr, onResult, ...fields } = options;
  const call = {
    json: { code, ...snakeKeys(fields), context_id: context === undefined ? undefined : idOf(context) },
    signal,
  };
  if (!onStdout && !onStderr && !onResult) {
    const receipt = await api.json<Receipt<wire.CodeResult>>("POST", `${sandboxRoute}/code`, call);
    return resultOf(receipt.data, chargeOf(receipt));
  }

  const reply = await api.open("POST", `${sandboxRoute}/code/stream`, call);
  const gathered = { text: null as string | null, stdout: "", stderr: "", results: [] as wire.RichResult[] };
  let result: CodeResult | undefined;
  try {
    for await (const event of reply.events<wire.CodeEvent>()) {
      if (event.type === "end") {
        const { type, charged_cents: chargedCents, transaction_id: transactionId, ...summary } = event;
        result = resultOf({ ...gathered, ...summary }, { chargedCents, transactionId });
      } else if (event.type === "result") {
        gathered.results.push(event.result);
        if (event.result.is_main) gathered.text = event.result.text ?? null;
        await onResult?.(camelKeys(event.result));
      } else {
        gathered[event.type] += event.text;
        await (event.type === "stdout" ? onStdout : onStderr)?.(event.text);
      }
    }
  } finally {
    if (!result) reply.cancel();
  }
  if (result) return result;
  throw new CorralError(
    "connection_failed",
    "The reply ended before the cell did. The history says how the cell ended.",
  );
}

/** Kernels with variables of their own, beside each language's default one. */
export class CodeContexts {
  readonly #api: Api;
  readonly #route: string;

  constructor(api: Api, sandboxRoute: string) {
    this.#api = api;
    this.#route = `${sandboxRoute}/contexts`;
  }

  async create(options: CreateContextOptions = {}): Promise<CodeContext> {
    checkOptions("contexts.create", options, ["language", "cwd", "signal"]);
    const { signal, ...json } = options;
    return camelKeys(await this.#api.json<wire.CodeContext>("POST", this.#route, { json, signal }));
  }

  async list(options: CallOptions = {}): Promise<CodeContext[]> {
    checkOptions("contexts.list", options, ["signal"]);
    return (await this.#api.json<wire.CodeContextList>("GET", this.#route, options)).contexts.map(camelKeys);
  }

  /** Ends its running cell and its variables. A default context's id is its language. */
  async restart(context: CodeContext | string, options: CallOptions = {}): Promise<CodeContext> {
    checkOptions("contexts.restart", options, ["signal"]);
    return camelKeys(await this.#api.json<wire.CodeContext>("POST", `${this.#routeOf(context)}/restart`, options));
  }

  async remove(context: CodeContext | string, options: CallOptions = {}): Promise<void> {
    checkOptions("contexts.remove", options, ["signal"]);
    await this.#api.json("DELETE", this.#routeOf(context), options);
  }

  #routeOf(context: CodeContext | string): string {
    return `${this.#route}/${encodeURIComponent(idOf(context))}`;
  }
}
