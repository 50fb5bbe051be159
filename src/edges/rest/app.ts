import { setImmediate as nextTurn } from "node:timers/promises";
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono } from "hono";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { z } from "zod";
import { SignInRequest, TOKEN_PREFIX } from "../../contract/dashboard.ts";
import { CorralError, ERROR_STATUS } from "../../contract/errors.ts";
import { API_PREFIX, LIMITS } from "../../contract/limits.ts";
import { INSTANCE_HEADER } from "../../contract/local.ts";
import { parseRequest } from "../../contract/parse.ts";
import { PaymentError } from "../../contract/payments.ts";
import type { Health } from "../../contract/purchase.ts";
import { noteRequest } from "../../contract/telemetry.ts";
import type { Gateway } from "../../gateway/gateway.ts";
import { bearerOf, watchCaller } from "../requests.ts";
import { accountRoutes } from "./account-routes.ts";
import { backupRoutes } from "./backup-routes.ts";
import { readBytes, readJson } from "./bodies.ts";
import { commandRoutes } from "./command-routes.ts";
import { dashboardRoutes, SIGN_INS } from "./dashboard-routes.ts";
import { estimateRoutes } from "./estimate-routes.ts";
import { fileRoutes } from "./file-routes.ts";
import { imageRoutes } from "./image-routes.ts";
import { interpreterRoutes } from "./interpreter-routes.ts";
import { keyRoutes } from "./key-routes.ts";
import { operationRoutes } from "./operation-routes.ts";
import { paymentRoutes, visitOf } from "./payment-routes.ts";
import { previewRoutes } from "./preview-routes.ts";
import { purchaseRoutes } from "./purchase-routes.ts";
import { type Host, PathIds, RepeatHeaders, type Route } from "./route.ts";
import { sandboxRoutes } from "./sandbox-routes.ts";
import { sandboxServiceRoutes } from "./sandbox-service-routes.ts";
import { secretRoutes } from "./secret-routes.ts";
import { spaceRoutes } from "./space-routes.ts";
import { stateRoutes } from "./state-routes.ts";
import { sendBytes, sendEvents } from "./streams.ts";
import { templateRoutes } from "./template-routes.ts";
import { volumeRoutes } from "./volume-routes.ts";

export type { Host };

type Env = { Bindings: HttpBindings };

const ROUTES = [
  ...purchaseRoutes,
  ...accountRoutes,
  ...paymentRoutes,
  ...dashboardRoutes,
  ...estimateRoutes,
  ...keyRoutes,
  ...sandboxRoutes,
  ...stateRoutes,
  ...backupRoutes,
  ...spaceRoutes,
  ...operationRoutes,
  ...commandRoutes,
  ...interpreterRoutes,
  ...sandboxServiceRoutes,
  ...previewRoutes,
  ...fileRoutes,
  ...volumeRoutes,
  ...secretRoutes,
  ...imageRoutes,
  ...templateRoutes,
];
const NoQuery = z.strictObject({});
const SomePathIds = PathIds.partial();
const MISDIRECTED = 421;

/** No cache may keep a challenge or a receipt. */
function setPaymentHeaders(c: Context<Env>, headers: Record<string, string>): void {
  for (const [name, value] of Object.entries(headers)) c.header(name, value);
  if (Object.keys(headers).length > 0) c.header("cache-control", "no-store");
}

async function dispatch(c: Context<Env>, route: Route, gateway: Gateway, host: Host): Promise<Response> {
  const { incoming, outgoing } = c.env;
  noteRequest({ route: API_PREFIX + route.path });
  const { signal } = watchCaller(outgoing);

  const secret = bearerOf(incoming);
  const token = secret?.startsWith(TOKEN_PREFIX) ? secret : undefined;
  if (token) host.requireOwnPage(incoming.headers);
  const identify = async () =>
    (token && (await gateway.signIns.authenticate(token))) ||
    (route.admitsStrangers && (await gateway.payments.stranger(secret))) ||
    gateway.authenticate(secret, { mayBeUnpaid: route.admitsStrangers ?? route.method === "get" });
  // A small body comes with its headers, and has been parsed a turn later.
  if (route.body && !incoming.complete) await nextTurn();
  const isBodyAwaited = route.body && !incoming.complete;
  let key = await identify();
  const ids = parseRequest(SomePathIds, c.req.param());
  const idempotencyKey = route.repeatable && parseRequest(RepeatHeaders, incoming.headers)["idempotency-key"];
  const query = parseRequest(route.query ?? NoQuery, c.req.query(), "query");
  const maxBytes = gateway.payments.isStranger(key) ? LIMITS.strangerBodyBytes : LIMITS.jsonBodyBytes;
  const body = route.body && parseRequest(route.body, await readJson(incoming, maxBytes));
  // A body takes as long as its sender likes, and the key may have been revoked or changed meanwhile.
  if (isBodyAwaited) key = await identify();
  const result = await route.handle({
    gateway,
    host,
    key,
    secret: secret ?? "",
    sandboxId: ids.sandbox_id ?? "",
    processId: ids.process_id ?? "",
    snapshot: ids.snapshot ?? "",
    serviceName: ids.service_name ?? "",
    volume: ids.volume ?? "",
    template: ids.template ?? "",
    service: ids.service ?? "",
    buildId: ids.build_id ?? "",
    contextId: ids.context_id ?? "",
    keyName: ids.key_name ?? "",
    secretName: ids.secret_name ?? "",
    query,
    body,
    upload: route.upload ? readBytes(incoming) : [],
    signal,
    request: (terms = {}) => ({ key, terms: { ...terms, idempotencyKey }, signal }),
    async sell(work) {
      const { receipt, headers } = await work(visitOf(incoming));
      setPaymentHeaders(c, headers);
      return receipt;
    },
    sendBytes: (bytes) => sendBytes(outgoing, bytes, "bytes" in route.reply ? route.reply.bytes : "", signal),
    sendEvents: (events) => sendEvents(outgoing, events, signal, (error) => gateway.explain(error)),
  });
  if ((result as { replayed?: true } | undefined)?.replayed) c.header("idempotent-replayed", "true");
  return outgoing.headersSent ? RESPONSE_ALREADY_SENT : c.json(result as object);
}

/** Corral's own HTTP API. It only translates: every decision is the gateway's. */
export function restApp(gateway: Gateway, host: Host): Hono<Env> {
  const app = new Hono<Env>();
  app.use(async (c, next) => {
    const meant = c.env.incoming.headers[INSTANCE_HEADER];
    if (meant === undefined || meant === host.instance) return next();
    const error = new CorralError("connection_failed", "Another Corral server now has this port. Run `corral up`.");
    return c.json(error.toBody(), MISDIRECTED);
  });

  for (const path of ["health", "ready", "openapi.json"].map((name) => `${API_PREFIX}/${name}`)) {
    app.use(path, (_, next) => {
      noteRequest({ route: path });
      return next();
    });
  }
  app.get(`${API_PREFIX}/ready`, (c) => host.requireReady().then(() => c.json({ ok: true })));
  app.get(`${API_PREFIX}/health`, (c) =>
    c.json<Health>({
      ok: true,
      version: host.version,
      instance: host.instance,
      pool_ready: host.poolReady(),
      previews_url: gateway.previews.site.url,
      ...(host.isStopping() && { is_stopping: true }),
    }),
  );
  app.post(API_PREFIX + SIGN_INS, async (c) => {
    host.requireOwnPage(c.env.incoming.headers);
    const { code } = parseRequest(SignInRequest, await readJson(c.env.incoming, LIMITS.strangerBodyBytes));
    return c.json(await gateway.signIns.redeem(code));
  });
  let document: object | undefined;
  app.get(`${API_PREFIX}/openapi.json`, async (c) => {
    document ??= (await import("./openapi.ts")).describeApi(ROUTES, host.version);
    return c.json(document);
  });
  for (const route of ROUTES) {
    const path = API_PREFIX + route.path.replace(/\{(\w+)\}/g, ":$1");
    app.on(route.method, path, (c) => {
      // Hono answers HEAD with the GET handler, which would run a whole download for nothing.
      if (c.env.incoming.method === "HEAD") return c.notFound();
      return dispatch(c, route, gateway, host);
    });
  }

  app.notFound((c) => {
    const message = `There is no route ${c.req.method} ${c.req.path.slice(0, 200)}. See ${API_PREFIX}/openapi.json.`;
    return c.json(new CorralError("not_found", message).toBody(), 404);
  });
  app.onError((cause, c) => {
    const error = gateway.explain(cause);
    if (c.env.outgoing.headersSent) return RESPONSE_ALREADY_SENT;
    if (ERROR_STATUS[error.code] === 401) c.header("www-authenticate", "Bearer");
    if (error instanceof PaymentError) setPaymentHeaders(c, error.headers);
    if (error.retryAfterS) c.header("retry-after", `${error.retryAfterS}`);
    return c.json(error.toBody(), ERROR_STATUS[error.code] as ContentfulStatusCode);
  });
  return app;
}
