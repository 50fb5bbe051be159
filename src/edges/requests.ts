/** What the edges read of a request in the same way. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { CorralError } from "../contract/errors.ts";

export const bearerOf = ({ headers }: IncomingMessage): string | undefined =>
  /^Bearer\s+(\S+)\s*$/i.exec(headers.authorization ?? "")?.[1];

/** Aborts when the caller goes away before its reply is whole. */
export function watchCaller(outgoing: ServerResponse): AbortController {
  const leaving = new AbortController();
  const { socket } = outgoing.req;
  const leave = () => outgoing.writableFinished || leaving.abort();
  outgoing.once("close", leave);
  if (socket.destroyed) leave();
  else if (!outgoing.socket) {
    // A reply that waits behind another on its connection is not told.
    socket.once("close", leave);
    outgoing.once("socket", () => socket.off("close", leave));
  }
  return leaving;
}

/** Stopping early leaves the connection open, so that an error can still be sent on it. */
export async function* bodyOf(incoming: IncomingMessage): AsyncGenerator<Buffer> {
  try {
    // Not `yield*`: a reader's failure would reach the request and destroy it, and its connection would hang.
    for await (const piece of incoming.iterator({ destroyOnReturn: false })) yield piece;
  } catch (cause) {
    const message = "The connection closed before the body was whole. Send it again.";
    throw new CorralError("upload_incomplete", message, { cause });
  }
}
