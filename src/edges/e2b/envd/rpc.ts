/** Connect's protocol, in JSON, which is all that E2B's clients speak. */
import type { IncomingMessage } from "node:http";
import type { HttpBindings } from "@hono/node-server";
import type { z } from "zod";
import { CorralError, ERROR_STATUS, type ErrorCode } from "../../../contract/errors.ts";
import { LIMITS } from "../../../contract/limits.ts";
import type { Gateway } from "../../../gateway/gateway.ts";
import { bodyOf, watchCaller } from "../../requests.ts";
import { write } from "../../streaming.ts";
import { parse } from "../errors.ts";
import { type E2bHost, headerOf } from "../http.ts";
import { END_OF_STREAM, envelope, openEnvelopes } from "./envelopes.ts";
import { isGone, messageFor, type Visit } from "./visit.ts";

const RPC_STATUS = {
  ...{ invalid_argument: 400, failed_precondition: 400, unauthenticated: 401, permission_denied: 403, not_found: 404 },
  ...{ already_exists: 409, resource_exhausted: 429, canceled: 499, internal: 500, data_loss: 500 },
  ...{ unavailable: 503, deadline_exceeded: 504 },
};
type RpcCode = keyof typeof RPC_STATUS;

const BY_CODE: Partial<Record<ErrorCode, RpcCode>> = {
  ...{ unknown_user: "unauthenticated", already_exists: "already_exists", sandbox_crashed: "unavailable" },
  ...{ stdin_closed: "failed_precondition", directory_not_empty: "failed_precondition" },
};
/** A full disk and a spent budget are not `resource_exhausted`, which clients take for a rate. */
const BY_STATUS: Record<number, RpcCode> = {
  ...{ 400: "invalid_argument", 401: "unauthenticated", 402: "failed_precondition", 403: "permission_denied" },
  ...{ 404: "not_found", 413: "invalid_argument", 429: "resource_exhausted", 499: "canceled" },
  ...{ 502: "unavailable", 503: "unavailable" },
};

const USUAL_KEEPALIVE_S = 90;

/** For what has no code of Corral's. */
export class RpcError extends CorralError {
  constructor(
    readonly rpcCode: RpcCode,
    message: string,
  ) {
    super("aborted", message);
  }
}

export const deadlineExceeded = () => new RpcError("deadline_exceeded", "The call ran past its timeout.");

export function describe(error: CorralError): { code: RpcCode; message: string } {
  const code = error instanceof RpcError ? error.rpcCode : isGone(error) ? "unavailable" : BY_CODE[error.code];
  return { code: code ?? BY_STATUS[ERROR_STATUS[error.code]] ?? "internal", message: messageFor(error) };
}

export type Send = (message: object) => Promise<void>;

export type Method =
  | { answer(visit: Visit, request: unknown): Promise<object> }
  | { keepalive?: object; converse(visit: Visit, requests: AsyncGenerator<unknown>, send: Send): Promise<void> };

export function unary<Request>(
  schema: z.ZodType<Request>,
  answer: (visit: Visit, request: Request) => Promise<object>,
): Method {
  return { answer: (visit, request) => answer(visit, parse(schema, request)) };
}

/** One request, and a stream of replies with `keepalive` between them when it is quiet. */
export function streaming<Request>(
  schema: z.ZodType<Request>,
  keepalive: object,
  produce: (visit: Visit, request: Request, send: Send) => Promise<void>,
): Method {
  async function converse(visit: Visit, requests: AsyncGenerator<unknown>, send: Send) {
    const { value } = await requests.next();
    if (!(await requests.next()).done) throw new CorralError("invalid_request", "This method takes one message.");
    await visit.readmit();
    await produce(visit, parse(schema, value), send);
  }
  return { keepalive, converse };
}

function numberIn(incoming: IncomingMessage, header: string): number | undefined {
  const text = headerOf(incoming, header) ?? "0";
  if (/^\d+$/.test(text)) return Number(text) || undefined;
  throw new CorralError("invalid_request", `The header ${header} must be a whole number.`);
}

export function timeoutOf(incoming: IncomingMessage): number | undefined {
  const timeoutMs = numberIn(incoming, "connect-timeout-ms");
  return timeoutMs && timeoutMs <= LIMITS.timeoutMs ? timeoutMs : undefined;
}

type Exchange = HttpBindings & { gateway: Gateway; host: E2bHost };
type Admit = (signal: AbortSignal) => Promise<Visit>;

async function serveUnary(method: Extract<Method, { answer: unknown }>, exchange: Exchange, admit: Admit) {
  const { incoming, outgoing, gateway, host } = exchange;
  const reply = (status: number, body: object) => {
    outgoing.statusCode = status;
    outgoing.setHeader("content-type", "application/json").end(JSON.stringify(body));
  };
  try {
    const visit = await admit(watchCaller(outgoing).signal);
    const request = await host.readJson(incoming);
    await visit.readmit();
    reply(200, await method.answer(visit, request));
  } catch (cause) {
    const error = describe(gateway.explain(cause));
    reply(RPC_STATUS[error.code], error);
  }
}

async function serveStream(method: Extract<Method, { converse: unknown }>, exchange: Exchange, admit: Admit) {
  const { incoming, outgoing, gateway, host } = exchange;
  const leaving = watchCaller(outgoing);
  const timers: { deadline?: NodeJS.Timeout; quiet?: NodeJS.Timeout } = {};
  async function* requests() {
    for await (const bytes of openEnvelopes(bodyOf(incoming))) yield host.parseJson(bytes);
  }
  async function converse() {
    const quietMs = Math.min(numberIn(incoming, "keepalive-ping-interval") ?? USUAL_KEEPALIVE_S, 3600) * 1000;
    const ping = () => !method.keepalive || outgoing.writableNeedDrain || outgoing.write(envelope(method.keepalive));
    await method.converse(await admit(leaving.signal), requests(), (message) => {
      // Not before the first message, which clients insist is the start.
      if (!leaving.signal.aborted) timers.quiet = timers.quiet?.refresh() ?? setInterval(ping, quietMs);
      return write(outgoing, envelope(message), leaving.signal);
    });
  }

  outgoing.setHeader("content-type", "application/connect+json");
  let ending = {};
  try {
    await new Promise((resolve, reject) => {
      const timeoutMs = timeoutOf(incoming);
      if (timeoutMs) timers.deadline = setTimeout(() => reject(deadlineExceeded()), timeoutMs);
      converse().then(resolve, reject);
    });
  } catch (cause) {
    ending = { error: describe(gateway.explain(cause)) };
    leaving.abort();
  }
  clearTimeout(timers.deadline);
  clearInterval(timers.quiet);
  outgoing.end(envelope(ending, END_OF_STREAM));
}

export async function serveMethod(method: Method, exchange: Exchange, admit: Admit): Promise<void> {
  const type = "answer" in method ? "application/json" : "application/connect+json";
  if (!headerOf(exchange.incoming, "content-type")?.toLowerCase().startsWith(type)) {
    exchange.outgoing.writeHead(415, { "accept-post": type }).end(`Send this method's messages as ${type}.`);
  } else {
    await ("answer" in method ? serveUnary(method, exchange, admit) : serveStream(method, exchange, admit));
  }
}
