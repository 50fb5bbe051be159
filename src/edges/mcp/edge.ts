/** MCP over Streamable HTTP. It keeps no session, so a client notices nothing of a restart. */
import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { HttpBindings } from "@hono/node-server";
import { createMcpHandler, isInitializeRequest, PARSE_ERROR } from "@modelcontextprotocol/server";
import { type CorralError, ERROR_STATUS } from "../../contract/errors.ts";
import { MCP_PATH } from "../../contract/mcp.ts";
import type { Gateway } from "../../gateway/gateway.ts";
import { bearerOf, watchCaller } from "../requests.ts";
import { Cancellations } from "./cancellations.ts";
import { requireTrustedCaller } from "./origins.ts";
import { toolServer } from "./server.ts";

const SESSION_HEADER = "mcp-session-id";
const UNAUTHORIZED = 401;
const SERVER_ERROR = -32_000;

export interface McpHost {
  version: string;
  /** The address of the listener that took the request. */
  listensOn(incoming: IncomingMessage): string;
  /** The REST edge's reader, so that one set of bounds holds for every body. */
  readJson(incoming: IncomingMessage): Promise<unknown>;
}

function refusal(error: CorralError): Response {
  const code = error.code === "invalid_json" ? PARSE_ERROR : SERVER_ERROR;
  const body = { jsonrpc: "2.0", id: null, error: { code, message: error.message, data: error.toBody() } };
  const response = Response.json(body, { status: ERROR_STATUS[error.code] });
  if (response.status === UNAUTHORIZED) response.headers.set("www-authenticate", "Bearer");
  return response;
}

/** Without its body, which has been read and is passed beside it. */
function webRequest({ method, headers }: IncomingMessage, signal: AbortSignal): Request {
  const pairs = Object.entries(headers).map(([name, value]): [string, string] => [name, String(value)]);
  return new Request(`http://localhost${MCP_PATH}`, { method, headers: pairs, signal });
}

export function mcpEdge(gateway: Gateway, host: McpHost): (bindings: HttpBindings) => Promise<Response> {
  const cancellations = new Cancellations(gateway.relay);

  async function serve({ incoming, outgoing }: HttpBindings): Promise<Response> {
    const leaving = watchCaller(outgoing);
    requireTrustedCaller(incoming.headers, host.listensOn(incoming));
    const key = await gateway.authenticate(bearerOf(incoming));
    const message = incoming.method === "POST" ? await host.readJson(incoming) : undefined;
    outgoing.once("close", cancellations.notice(`${key.id} ${incoming.headers[SESSION_HEADER]}`, message, leaving));

    const server = () => toolServer({ gateway, key, signal: leaving.signal }, host.version);
    // The tools never change, so there is nothing to subscribe to.
    const handler = createMcpHandler(server, { maxSubscriptions: 0 });
    const response = await handler.fetch(webRequest(incoming, leaving.signal), { parsedBody: message });
    // Nothing is stored under it. It only tells apart the request ids of clients that share a key.
    if (isInitializeRequest(message)) response.headers.set(SESSION_HEADER, randomUUID());
    return response;
  }

  return (bindings) => serve(bindings).catch((error: unknown) => refusal(gateway.explain(error)));
}
