/** Streamed replies: bytes, or events as lines of JSON. */
import type { ServerResponse } from "node:http";
import type { CorralError } from "../../contract/errors.ts";
import { PING_INTERVAL_MS } from "../../contract/limits.ts";
import { NEVER_RENDERED, send, write } from "../streaming.ts";

export const NDJSON = "application/x-ndjson";

/** A quiet stream is answered after this long. An error before then still gets its own HTTP status. */
const HEADERS_DELAY_MS = 200;

export function sendBytes(
  outgoing: ServerResponse,
  bytes: AsyncIterable<Uint8Array>,
  type: string,
  signal: AbortSignal,
) {
  const headers = { "content-type": type, "content-disposition": "attachment", ...NEVER_RENDERED };
  return send({ outgoing, signal }, 200, headers, bytes);
}

export async function sendEvents(
  outgoing: ServerResponse,
  events: AsyncIterable<object>,
  signal: AbortSignal,
  explain: (error: unknown) => CorralError,
): Promise<void> {
  const line = (event: object) => `${JSON.stringify(event)}\n`;
  const begin = () => {
    if (!outgoing.headersSent) outgoing.writeHead(200, { "content-type": NDJSON, ...NEVER_RENDERED }).flushHeaders();
  };
  const beginning = setTimeout(begin, HEADERS_DELAY_MS);
  const pings = setInterval(
    () => outgoing.writableNeedDrain || outgoing.write(line({ type: "ping" })),
    PING_INTERVAL_MS,
  );
  try {
    for await (const event of events) {
      begin();
      await write(outgoing, line(event), signal);
    }
    begin();
    outgoing.end();
  } catch (error) {
    if (!outgoing.headersSent) throw error;
    outgoing.end(line({ type: "error", ...explain(error).toBody() }));
  } finally {
    clearTimeout(beginning);
    clearInterval(pings);
  }
}
