/** The interpreter's contexts. They cost nothing but the sandbox's own meter. */

import type { Key } from "../billing/index.ts";
import type { CodeContext, ContextParams } from "../contract/interpreter.ts";
import type { Context } from "./context.ts";
import { operate } from "./operate.ts";

export class CodeContexts {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  list(key: Key, sandboxId: string): Promise<CodeContext[]> {
    return operate(this.#context, key, { sandboxId }, ({ interpreter }, setting) => interpreter.list(setting));
  }

  create(key: Key, sandboxId: string, params: ContextParams): Promise<CodeContext> {
    const operation = { sandboxId, action: "context-create", detail: params.language ?? "python" };
    return operate(this.#context, key, operation, ({ interpreter }, setting) => interpreter.create(params, setting));
  }

  restart(key: Key, sandboxId: string, contextId: string): Promise<CodeContext> {
    const operation = { sandboxId, action: "context-restart", detail: contextId };
    return operate(this.#context, key, operation, ({ interpreter }, setting) =>
      interpreter.restart(contextId, setting),
    );
  }

  remove(key: Key, sandboxId: string, contextId: string): Promise<void> {
    const operation = { sandboxId, action: "context-delete", detail: contextId };
    return operate(this.#context, key, operation, ({ interpreter }, setting) => interpreter.remove(contextId, setting));
  }
}
