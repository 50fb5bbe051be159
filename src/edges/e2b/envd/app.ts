/** What E2B's daemon inside a sandbox would answer: commands, terminals and files. */
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono } from "hono";
import { CorralError } from "../../../contract/errors.ts";
import type { Gateway } from "../../../gateway/gateway.ts";
import { watchCaller } from "../../requests.ts";
import { SANDBOX_HEADER } from "../claims.ts";
import { errorReply, NotServed, statusOf } from "../errors.ts";
import type { E2bHost, Env } from "../http.ts";
import { download } from "./download.ts";
import { filesystemMethods } from "./filesystem.ts";
import { processMethods } from "./processes.ts";
import { serveMethod } from "./rpc.ts";
import { checkSignature } from "./signatures.ts";
import { upload } from "./upload.ts";
import { isGone, messageFor, userNamed, type Visit } from "./visit.ts";
import { watchMethods } from "./watches.ts";

/** Any page may call, as on E2B: a browser adds no token or signature by itself. */
const OPEN_TO_PAGES = new Map([
  ["access-control-allow-origin", "*"],
  ["access-control-expose-headers", "*"],
]);
const PREFLIGHT = { "access-control-allow-methods": "GET, HEAD, POST", "access-control-max-age": "7200" };

function basicUser(c: Context<Env>): string | undefined {
  const [, encoded = ""] = /^Basic\s+(\S+)/i.exec(c.req.header("authorization") ?? "") ?? [];
  return Buffer.from(encoded, "base64").toString().split(":")[0];
}

function credentialsOf(c: Context<Env>) {
  const [sandboxId, token] = [c.req.header(SANDBOX_HEADER), c.req.header("x-access-token")];
  if (sandboxId && token) return { sandboxId, token };
  throw new CorralError("unauthorized", "Send E2b-Sandbox-Id and the sandbox's X-Access-Token, or use a signed URL.");
}

export function envdApp(gateway: Gateway, host: E2bHost): Hono<Env> {
  async function admit(
    c: Context<Env>,
    signal: AbortSignal,
    user?: string,
    credentials = credentialsOf(c),
  ): Promise<Visit> {
    const { sandboxId, token } = credentials;
    const redeem = () => gateway.tokens.redeem(token, sandboxId, "access");
    const key = await redeem();
    const readmit = async () => void Object.assign(key, await redeem());
    return { ...c.env, gateway, key, sandboxId, user: userNamed(user), signal, readmit };
  }

  /** The path is read once, so that the one used is the one that was signed. */
  async function admitToFiles(c: Context<Env>, operation: "read" | "write") {
    const { signal } = watchCaller(c.env.outgoing);
    const query = c.req.query();
    const isSigned = query.signature !== undefined && !c.req.header("x-access-token");
    const signed = isSigned ? await checkSignature(gateway, operation, query, signal) : undefined;
    return [await admit(c, signal, query.username, signed), query.path] as const;
  }

  const app = new Hono<Env>();
  app.use((c, next) => {
    c.env.outgoing.setHeaders(OPEN_TO_PAGES);
    return next();
  });
  app.options("*", (c) =>
    c.body(null, 204, {
      ...PREFLIGHT,
      "access-control-allow-headers": c.req.header("access-control-request-headers") ?? "",
    }),
  );

  // It wakes and resumes nothing, since clients ask it whenever a pause has ended a stream.
  app.get("/health", async (c) => {
    const { key, sandboxId } = await admit(c, watchCaller(c.env.outgoing).signal);
    const { state } = await gateway.directory.profile(key, sandboxId);
    if (state === "running") return c.body(null, 204);
    throw new CorralError(state === "ended" ? "sandbox_ended" : "sandbox_paused", `It is ${state}.`);
  });
  app.get("/files", async (c) => download(...(await admitToFiles(c, "read"))));
  app.post("/files", async (c) => c.json(await upload(...(await admitToFiles(c, "write")))));

  const services = {
    "process.Process": processMethods,
    "filesystem.Filesystem": { ...filesystemMethods, ...watchMethods(gateway) },
  };
  for (const [service, methods] of Object.entries(services)) {
    for (const [name, method] of Object.entries(methods)) {
      app.post(`/${service}/${name}`, async (c) => {
        await serveMethod(method, { ...c.env, gateway, host }, (signal) => admit(c, signal, basicUser(c)));
        return RESPONSE_ALREADY_SENT;
      });
    }
  }

  app.notFound((c) => errorReply(new NotServed(`envd's ${c.req.method} ${c.req.path.slice(0, 200)}`)));
  app.onError((cause, c) => {
    const error = gateway.explain(cause);
    if (c.env.outgoing.headersSent) return RESPONSE_ALREADY_SENT;
    return errorReply(
      error,
      isGone(error) ? 502 : error.code === "unknown_user" ? 401 : statusOf(error),
      messageFor(error),
    );
  });
  return app;
}
