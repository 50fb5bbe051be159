/** Query parameters arrive as text. */
import { z } from "zod";
import { EVERY, keyName } from "../../contract/keys.ts";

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

export const scope = {
  key: z
    .union([z.literal(EVERY), keyName])
    .optional()
    .describe("For the owner: another key's name, or `*` for all."),
};

/** As Unix milliseconds. A date alone is its first instant in UTC. */
export const instant = z
  .union([z.iso.datetime({ offset: true }), z.iso.date()], {
    error: "must be a time such as 2027-01-31T12:00:00Z, or a date",
  })
  .transform((text) => Date.parse(text));

export const Done = z.object({ ok: z.literal(true) });
export const DONE: z.infer<typeof Done> = { ok: true };
