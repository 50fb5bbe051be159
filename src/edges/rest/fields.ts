/** Query parameters arrive as text. */
import { z } from "zod";

export function wholeNumber(least: number, most: number) {
  const asNumber = (text: unknown) => (typeof text === "string" && /^\d+$/.test(text.trim()) ? Number(text) : text);
  return z.preprocess(asNumber, z.int().min(least).max(most));
}

export const flag = z.stringbool().default(false);

export const paging = {
  limit: wholeNumber(1, 1000).default(100),
  cursor: z
    .string()
    .regex(/^\w{1,64}$/, "must be a next_cursor as it was returned")
    .optional(),
};

export const Done = z.object({ ok: z.literal(true) });
export const DONE: z.infer<typeof Done> = { ok: true };
