/** Corral's errors under the statuses by which E2B's clients choose what to raise. */
import type { z } from "zod";
import { CorralError, ERROR_STATUS, type ErrorCode } from "../../contract/errors.ts";
import { parseRequest } from "../../contract/parse.ts";
import { NoRoom } from "../../gateway/policy.ts";

const MANUAL = "Corral's docs/e2b.md";

/** The server has no such route or feature. No client repeats the request, or takes it for a missing thing. */
export class NotServed extends CorralError {
  constructor(what: string) {
    super("unsupported", `Corral does not support ${what}. ${MANUAL} lists what it does.`);
  }
}

export const parse = <Schema extends z.ZodType>(schema: Schema, value: unknown, at?: string): z.output<Schema> =>
  parseRequest(schema, value, at, MANUAL);

const E2B_NAMES: Partial<Record<ErrorCode, string>> = { idempotency_mismatch: "idempotency_request_mismatch" };
const WORTH_REPEATING: ErrorCode[] = ["rate_limited", "too_many_operations", "at_capacity", "sandbox_unavailable"];

export function statusOf(error: CorralError): number {
  if (error instanceof NotServed) return 501;
  // As E2B refuses one sandbox too many.
  if (error instanceof NoRoom) return 429;
  return error.code === "sandbox_ended" ? 404 : ERROR_STATUS[error.code];
}

export function errorReply(error: CorralError, status = statusOf(error), message = error.message): Response {
  const headers = {
    ...(!WORTH_REPEATING.includes(error.code) && { "should-retry": "false" }),
    ...(error.retryAfterS && { "retry-after": `${error.retryAfterS}` }),
  };
  return Response.json({ code: status, message, error_code: E2B_NAMES[error.code] ?? error.code }, { status, headers });
}
