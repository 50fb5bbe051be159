import { z } from "zod";
import { ERROR_STATUS, type ErrorCode } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { toCents, toMicros } from "./units.ts";

const utf8 = new TextEncoder();

/** Text that can cross into C, where a NUL would end it early. */
export function plainText(maxBytes: number) {
  return z
    .string()
    .refine((text) => !text.includes("\0"), "must not contain a NUL character")
    .refine((text) => utf8.encode(text).length <= maxBytes, `must be at most ${maxBytes} bytes`);
}

export const guestPath = plainText(LIMITS.pathBytes)
  .min(1)
  .describe("A path in the sandbox. Relative paths and `~` start at the user's home.");

export const userName = z
  .string()
  .regex(/^[\w][\w.-]{0,31}$/, "must be a user name or a numeric id")
  .describe("Who does it: `user` by default, or `root`, or any account in the sandbox.");

export const variables = z
  .record(
    z.string().regex(/^[^=\0]{1,256}$/, "a variable's name must have 1 to 256 characters and no = or NUL"),
    plainText(LIMITS.argumentBytes - 1025),
  )
  .refine((env) => JSON.stringify(env).length <= LIMITS.commandBytes / 4, "must be at most 256 KiB in all");

export const cents = z
  .number()
  .min(0)
  .max(1e9)
  .refine((value) => toCents(toMicros(value)) === value, "must have at most four decimals");

export const sandboxId = z.string().regex(/^[a-z0-9]{1,64}$/, "must be a sandbox id as create returned it");
/** What a snapshot, a key, a volume or a service in a sandbox may be called. */
export const plainName = z
  .string()
  .trim()
  .toLowerCase()
  .regex(/^[a-z0-9][\w.-]{0,63}$/, "must be up to 64 letters, digits, dots, dashes and underscores");
export const snapshotRef = plainName;
export const processId = z.string().regex(/^[0-9a-f]{12}$/, "must be a process id as it was returned");
export const intent = plainText(1000).describe("Why the call is made. Shown in the history; no effect on price.");
export const idempotencyKey = z.string().regex(/^[ -~]{1,255}$/, "must be 1 to 255 ASCII characters");
export const errorCode = z.enum(Object.keys(ERROR_STATUS) as [ErrorCode, ...ErrorCode[]]);
export const timestamp = z.string().meta({ format: "date-time" });
export const encoding = z.enum(["utf8", "base64"]);

export const isBase64 = (text: string): boolean => text.length % 4 === 0 && /^[A-Za-z0-9+/]*={0,2}$/.test(text);

/** What a paid call may say about its price, beside its own fields. */
export const purchaseFields = {
  max_cost_cents: cents.optional().describe("Refuse with `over_max`, before anything starts, above this price."),
  intent: intent.optional(),
};
