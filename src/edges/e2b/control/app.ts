/** E2B's control plane: everything that takes an API key, and the tokens and URLs that one hands out for files. */
import { type Context, Hono } from "hono";
import { z } from "zod";
import { CorralError, hasCode } from "../../../contract/errors.ts";
import { idempotencyKey } from "../../../contract/fields.ts";
import type { Gateway, Key } from "../../../gateway/gateway.ts";
import { watchCaller } from "../../requests.ts";
import { errorReply, NotServed, parse } from "../errors.ts";
import type { E2bHost, Env } from "../http.ts";
import { buildRoutes } from "./build-routes.ts";
import { createRoutes } from "./create-routes.ts";
import { lifetimeRoutes } from "./lifetime-routes.ts";
import { reportRoutes } from "./report-routes.ts";
import type { Route } from "./route.ts";
import { sandboxRoutes } from "./sandbox-routes.ts";
import { secretRoutes } from "./secret-routes.ts";
import { snapshotRoutes } from "./snapshot-routes.ts";
import { templateRoutes } from "./template-routes.ts";
import { takeUploads } from "./uploads.ts";
import { volumeContentApp } from "./volume-content.ts";
import { volumeRoutes } from "./volume-routes.ts";

/** The first that matches is taken. */
const ROUTES = [
  ...[...createRoutes, ...reportRoutes, ...sandboxRoutes, ...lifetimeRoutes],
  ...[...buildRoutes(), ...templateRoutes, ...snapshotRoutes, ...volumeRoutes, ...secretRoutes],
];
const NoQuery = z.strictObject({});
const PathId = z.string().max(300).default("");

/** Older clients insist on the prefix `e2b_`, so a key is taken under that as well as its own. */
function authenticate(gateway: Gateway, secret: string | undefined): Promise<Key> {
  return gateway.authenticate(secret?.replace(/^e2b_/, "corral_")).catch((error: unknown) => {
    if (!hasCode(error, "unauthorized")) throw error;
    const fault = secret ? "This Corral server does not know that API key" : "No X-API-Key was sent";
    throw new CorralError("unauthorized", `${fault}. Set E2B_API_KEY as \`corral env\` prints it.`);
  });
}

async function dispatch(c: Context<Env>, route: Route, gateway: Gateway, host: E2bHost): Promise<Response> {
  const { signal } = watchCaller(c.env.outgoing);
  const secret = c.req.header("x-api-key");
  let key = await authenticate(gateway, secret);
  const id = parse(PathId, c.req.param("id"), "the id");
  const repeats = route.repeatable ? c.req.header("idempotency-key") : undefined;
  const terms = { idempotencyKey: parse(idempotencyKey.optional(), repeats, "Idempotency-Key") };
  // A list may come as one value with commas, or as several.
  const given = Object.entries(c.req.queries()).map(([name, values]) => [name, values.join()]);
  const query = parse(route.query ?? NoQuery, Object.fromEntries(given), "query");
  const body = route.body && parse(route.body, await host.readJson(c.env.incoming));
  // A body takes as long as its sender likes, and the key may have been revoked or changed meanwhile.
  if (route.body) key = await authenticate(gateway, secret);
  const part = parse(PathId, c.req.param("part"), "the path");
  const origin = `${c.req.header("x-forwarded-proto") === "https" ? "https" : "http"}://${new URL(c.req.url).host}`;
  const reply = await route.handle({ gateway, key, id, part, origin, query, body, request: { key, terms, signal } });
  if (reply.nextToken) c.header("x-next-token", reply.nextToken);
  return reply.status === 204 ? c.body(null, 204) : c.json(reply.body ?? {}, reply.status);
}

export function controlApp(gateway: Gateway, host: E2bHost): Hono<Env> {
  const app = new Hono<Env>();
  for (const route of ROUTES) app.on(route.method, route.paths, (c) => dispatch(c, route, gateway, host));
  takeUploads(app, gateway);
  app.route("/volumecontent", volumeContentApp(gateway, host));
  app.notFound((c) => errorReply(new NotServed(`E2B's ${c.req.method} ${c.req.path.slice(0, 200)}`)));
  app.onError((cause) => errorReply(gateway.explain(cause)));
  return app;
}
