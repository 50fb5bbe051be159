import type { Key } from "../billing/index.ts";
import type { Receipt } from "../contract/purchase.ts";
import type { Context } from "./context.ts";
import { type Plan, perform } from "./path.ts";
import { FREE } from "./price.ts";

/** With no `service` it is a call on the server itself. With no `run`, all its work is in the database. */
export type FreePlan<Result, Data = Result> = Partial<Omit<Plan<Result, Data>, "price">>;

/** A call that costs nothing and is about no one sandbox. It is recorded like any other, and so is its refusal. */
export function performFree<Result, Data = Result>(
  context: Context,
  caller: Key,
  action: string,
  prepare: () => Promise<FreePlan<Result, Data>>,
): Promise<Receipt<Data>> {
  const usual = { service: "", price: FREE, run: async () => undefined as Result };
  const plan = async () => ({ ...usual, ...(await prepare()) });
  return perform(context, { caller, action, sandboxId: undefined, terms: {}, plan });
}
