import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import { CorralError, messageOf } from "../contract/errors.ts";

export interface Listening {
  server: Server;
  /** How a client on this machine reaches it. */
  url: string;
}

/** With `anyPort`, a port that is taken is no error: clients find the real one in the home. */
export async function listen(
  handler: RequestListener,
  host: string,
  port: number,
  anyPort: boolean,
): Promise<Listening> {
  // An upload may take as long as it needs; TCP's keep-alive notices a client that has vanished.
  const options = { requestTimeout: 0, keepAliveTimeout: 65_000, keepAlive: true, keepAliveInitialDelay: 30_000 };
  const server = createServer(options, handler);
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    if (anyPort && (cause as NodeJS.ErrnoException).code === "EADDRINUSE") return listen(handler, host, 0, false);
    const message = `Cannot listen on ${host}:${port} (${messageOf(cause)}). Choose another with --port or --host.`;
    throw new CorralError("invalid_config", message, { cause });
  }
  const bound = server.address() as AddressInfo;
  const address = ["0.0.0.0", "::"].includes(bound.address) ? "127.0.0.1" : bound.address;
  return { server, url: `http://${isIPv6(address) ? `[${address}]` : address}:${bound.port}` };
}
