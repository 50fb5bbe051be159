import type { IncomingHttpHeaders } from "node:http";
import { localhostAllowedHostnames, validateHostHeader, validateOriginHeader } from "@modelcontextprotocol/server";
import { CorralError } from "../../contract/errors.ts";

const LOOPBACK = /^(localhost|::1|127(\.\d+){3})$/i;

/** Keeps out web pages, including one whose name has been rebound to this machine. */
export function requireTrustedCaller({ host, origin }: IncomingHttpHeaders, listensOn: string): void {
  const localNames = localhostAllowedHostnames();
  if (!validateOriginHeader(origin, localNames).ok) {
    throw new CorralError("forbidden", "A web page of another site may not use MCP here. Call it without an Origin.");
  }
  // On other addresses the server's names are not known. The check above still holds: a page's POST has an Origin.
  if (LOOPBACK.test(listensOn) && !validateHostHeader(host, [...localNames, listensOn]).ok) {
    const message = "This server listens on loopback. Call it as localhost, or have your proxy send that as the Host.";
    throw new CorralError("forbidden", message);
  }
}
