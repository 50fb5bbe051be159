/** What every edge streams with. It writes to Node's response directly, which has back-pressure and costs no copy. */
import { once } from "node:events";
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { CorralError } from "../contract/errors.ts";

/** A guest's bytes must never be rendered on our origin, nor kept by a cache. */
export const NEVER_RENDERED = {
  "x-content-type-options": "nosniff",
  "content-security-policy": "sandbox; default-src 'none'",
  "cache-control": "no-store",
};

/** Waits for a slow reader. */
export async function write(outgoing: ServerResponse, data: Uint8Array | string, signal: AbortSignal): Promise<void> {
  if (!signal.aborted && outgoing.write(data)) return;
  await once(outgoing, "drain", { signal }).catch(() => {
    throw new CorralError("aborted", "The caller went away before the reply was whole.");
  });
}

/** The headers wait for the first bytes, so that a file that cannot be opened still gets its own status. */
export async function send(
  { outgoing, signal }: { outgoing: ServerResponse; signal: AbortSignal },
  status: number,
  headers: OutgoingHttpHeaders,
  bytes: AsyncIterable<Uint8Array>,
): Promise<void> {
  const begin = () => outgoing.headersSent || outgoing.writeHead(status, headers);
  try {
    for await (const piece of bytes) {
      begin();
      await write(outgoing, piece, signal);
    }
  } catch (error) {
    // The missing end is how the client learns that it does not have everything.
    if (outgoing.headersSent) outgoing.destroy();
    throw error;
  }
  begin();
  outgoing.end();
}
