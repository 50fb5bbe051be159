/** The purchase call, and its quote. */
import type { Quote, Receipt, RunRequest } from "../contract/purchase.ts";
import { toCents } from "../contract/units.ts";
import { purchaseCall, routedCreate } from "./actions.ts";
import { planOnly, type Request } from "./calls.ts";
import type { Context } from "./context.ts";
import { createAnywhere, quoteAnywhere } from "./hosted/routing.ts";
import { keepPace, perform } from "./path.ts";
import type { Price } from "./price.ts";

export function purchase(context: Context, request: Request, run: RunRequest): Promise<Receipt<unknown>> {
  const routed = routedCreate(run);
  return routed ? createAnywhere(context, request, ...routed) : perform(context, purchaseCall(context, request, run));
}

export async function quote(context: Context, request: Request, run: RunRequest): Promise<Quote> {
  const [asked, routed] = [{ ...request, terms: { ...request.terms, isQuote: true } }, routedCreate(run)];
  if (routed) await keepPace(context, request.key);
  const { price, service, routing }: Pick<Quote, "service" | "routing"> & { price: Price } = routed
    ? await quoteAnywhere(context, asked, ...routed)
    : await planOnly(context, purchaseCall(context, asked, run));
  const [price_cents, minimum_cents] = [toCents(price.quotedMicros), toCents(price.minimumMicros)];
  return { ok: true, price_cents, minimum_cents, terms: price.terms, service, routing };
}
