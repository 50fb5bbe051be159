import type { IncomingMessage, RequestListener, Server } from "node:http";
import { pairsOf, without } from "../contract/http.ts";
import { LOCAL_DOMAIN } from "../contract/previews.ts";
import { isServicePort, PORT_HEADER, SANDBOX_HEADER } from "../edges/e2b/claims.ts";
import { type Arrival, servePreview } from "../edges/preview/edge.ts";
import { type Target, targetInHeaders, targetInHost } from "../edges/preview/target.ts";
import { takeUpgrades } from "../edges/preview/upgrades.ts";
import type { Gateway } from "../gateway/gateway.ts";
import type { Config } from "./config-schema.ts";
import { listen } from "./listen.ts";

/** Strangers can connect here, and must not take every descriptor. */
const MAX_CLIENTS = 10_000;
const PORTS = 65_536;

interface Parts {
  gateway: Gateway;
  protect(port: number): void;
  onDemand: boolean;
  respondAsE2b: RequestListener;
}

/** For the API's port, where no host name may count. The request must have routing headers. */
export function servePreviewByHeaders(gateway: Gateway, arrival: Arrival): void {
  void servePreview(gateway, arrival, ({ headers }) => targetInHeaders(headers) as Target);
}

/** A port that nobody chose gives way to any free one. */
export async function listenForPreviews(
  config: Config,
  { gateway, protect, onDemand, respondAsE2b }: Parts,
): Promise<Server> {
  const { port: chosen, url: publicUrl } = config.previews;
  const serve = (arrival: Arrival) => void servePreview(gateway, arrival);
  /** E2B's clients come here for commands, files and code when they are given no other address. */
  function e2bServiceOf({ headers }: IncomingMessage): Target | undefined {
    const target = targetInHost(headers.host, new URL(gateway.previews.site.url));
    return target && isServicePort(target.port) ? target : undefined;
  }
  const handler: RequestListener = (incoming, outgoing) => {
    const service = e2bServiceOf(incoming);
    if (!service) return serve({ incoming, outgoing });
    Object.assign(incoming.headers, { [SANDBOX_HEADER]: service.sandboxId, [PORT_HEADER]: `${service.port}` });
    // Hono reads the headers as they were sent.
    const others = without(pairsOf(incoming.rawHeaders), [SANDBOX_HEADER, PORT_HEADER]).flat();
    incoming.rawHeaders = [...others, SANDBOX_HEADER, service.sandboxId, PORT_HEADER, `${service.port}`];
    respondAsE2b(incoming, outgoing);
  };
  const { server, port } = await listen(handler, {
    host: config.host,
    port: chosen ?? (config.port && (config.port + 1) % PORTS),
    anyPort: onDemand || chosen === undefined,
    setting: "previews.port",
  });
  server.maxConnections = MAX_CLIENTS;
  takeUpgrades(server, serve, (incoming) => !e2bServiceOf(incoming));
  protect(port);
  gateway.previews.site = publicUrl
    ? { url: new URL(publicUrl).origin, directPort: null }
    : { url: `http://${LOCAL_DOMAIN}:${port}`, directPort: port };
  return server;
}
