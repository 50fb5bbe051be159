/** What the control plane and the services inside a sandbox share. */
import type { IncomingMessage } from "node:http";
import type { HttpBindings } from "@hono/node-server";

export type Env = { Bindings: HttpBindings };

/** The server's own readers, so that every edge has the same bounds on JSON. */
export interface E2bHost {
  readJson(incoming: IncomingMessage): Promise<unknown>;
  parseJson(bytes: Uint8Array): unknown;
}

export function headerOf({ headers }: IncomingMessage, name: string): string | undefined {
  return headers[name]?.toString();
}
