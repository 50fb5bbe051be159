/** The server's log: one JSON object on each line, with the id of the request that caused it, and no secret. */
import { type DestinationStream, pino } from "pino";
import type { Logger } from "../../contract/logger.ts";
import { currentRequest } from "../../contract/telemetry.ts";
import type { Config } from "../config-schema.ts";

const MASK = "[hidden]";
const MAX_CAUSES = 4;
/** A shorter setting would match ordinary words. */
const LEAST_SECRET_LENGTH = 8;

/** None takes in a quote or a backslash, so a line of JSON stays one. */
const PATTERNS: [RegExp, string][] = [
  [/(corral|e2b)_[0-9a-f]{40}/g, `$1_${MASK}`],
  [/\b(Bearer|Basic) [\w.~+/=-]{8,}/g, `$1 ${MASK}`],
  [/:\/\/[^\s/"\\@]{1,2000}@/g, `://${MASK}@`],
  [/\?[\w%.-]{1,100}=[^\s"\\]*/g, `?${MASK}`],
];

/** A provider of nodes or of webhooks often puts the account's key in the URL's path. */
function secretsIn({ webhook, stripe, evm, tempo, traces, s3 }: Config): string[] {
  const paths = [webhook.url, evm.rpc_url, evm.facilitator_url, tempo.rpc_url].map(
    (url) => url && new URL(url).pathname,
  );
  const all = [webhook.secret, stripe.secret, evm.facilitator_secret, traces.secret, s3.secret, ...paths];
  return all.flatMap((text) => (text && text.length >= LEAST_SECRET_LENGTH ? JSON.stringify(text).slice(1, -1) : []));
}

/** For text that others wrote, such as a library's error. Corral's own lines have nothing to hide. */
export function maskerFor(config: Config): (text: string) => string {
  const secrets = secretsIn(config);
  return (text) => {
    const unnamed = secrets.reduce((rest, secret) => rest.replaceAll(secret, MASK), text);
    return PATTERNS.reduce((rest, [pattern, mask]) => rest.replace(pattern, mask), unnamed);
  };
}

/** Only these fields: an HTTP client's error carries its whole request, with the headers. */
function describeError(error: unknown, depth = 0): object {
  if (!(error instanceof Error)) return { message: typeof error === "object" ? "not an Error" : String(error) };
  const { name, message, stack, cause, code } = error as NodeJS.ErrnoException;
  return {
    ...{ type: name, message, stack, ...(typeof code === "string" && { code }) },
    ...(cause !== undefined && depth < MAX_CAUSES && { cause: describeError(cause, depth + 1) }),
  };
}

export function openLog(config: Config, destination: DestinationStream = process.stderr): Logger {
  const options = {
    level: config.log_level,
    base: null,
    serializers: { err: (error: unknown) => describeError(error) },
    mixin: () => ({ request_id: currentRequest()?.id }),
    hooks: { streamWrite: maskerFor(config) },
  };
  return pino(options, destination);
}
