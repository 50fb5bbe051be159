/** What E2B's code interpreter inside a sandbox would answer. */
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono } from "hono";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { CorralError } from "../../contract/errors.ts";
import { guestPath, variables } from "../../contract/fields.ts";
import {
  type CellOutput,
  type CodeContext,
  CodeParams,
  type CodeResult,
  codeContextId,
  language,
  type RichResult,
} from "../../contract/interpreter.ts";
import { LIMITS } from "../../contract/limits.ts";
import type { Gateway } from "../../gateway/gateway.ts";
import { watchCaller } from "../requests.ts";
import { NEVER_RENDERED, write } from "../streaming.ts";
import { SANDBOX_HEADER } from "./claims.ts";
import { isGone, messageFor } from "./envd/visit.ts";
import { errorReply, NotServed, parse, statusOf } from "./errors.ts";
import type { E2bHost, Env } from "./http.ts";

/** A client's time limit starts with the headers. An error before then still gets its own status. */
const HEADERS_DELAY_MS = 200;
/** Until a cell has run there, the sandbox may turn out to have no interpreter, which takes a look at its files. */
const FIRST_HEADERS_DELAY_MS = 3000;
const KEEPALIVE_MS = 5000;

const ExecuteRequest = z
  .strictObject({
    code: CodeParams.shape.code,
    context_id: z.string().nullish(),
    language: language.nullish(),
    env_vars: variables.nullish(),
  })
  .refine((body) => !(body.context_id && body.language), "give a context or a language, and not both");
const ContextRequest = z.strictObject({ language: language.nullish(), cwd: guestPath.nullish() });

function contextIdOf(text: string): string {
  const { data } = codeContextId.safeParse(text);
  if (data) return data;
  throw new CorralError("context_not_found", "The sandbox has no such context. List its contexts, or create one.");
}

const viewOf = ({ context_id: id, language, cwd }: CodeContext) => ({ id, language, cwd });

function resultLine({ is_main, text, ...formats }: RichResult) {
  const isQuoted = text !== undefined && text.length > 1 && `'"`.includes(text.charAt(0)) && text.at(-1) === text[0];
  return { type: "result", is_main_result: is_main, text: isQuoted ? text.slice(1, -1) : text, ...formats };
}

const lineOf = (output: CellOutput) =>
  output.type === "result" ? resultLine(output.result) : { ...output, timestamp: Date.now() * 1e6 };

/** The clients have no place for what Corral adds, so that comes as the cell's stderr. */
function lastLines({ error, message, state_lost, truncated, execution_count }: CodeResult): object[] {
  const notes = [
    state_lost && message !== error?.value && message,
    truncated && "Some output was over the limits, and is left out. Write it to a file.",
  ];
  return [
    ...notes.flatMap((note) => (note ? lineOf({ type: "stderr", text: `corral: ${note}\n` }) : [])),
    ...(error ? [{ type: "error", ...error }] : []),
    ...(execution_count === null ? [] : [{ type: "number_of_executions", execution_count }]),
    { type: "end_of_execution" },
  ];
}

export function interpreterApp(gateway: Gateway, host: E2bHost): Hono<Env> {
  /** On context calls the JavaScript client sends only the traffic token, which never runs code. */
  async function admit(c: Context<Env>, { needsAccess = false } = {}) {
    const [sandboxId, access] = [c.req.header(SANDBOX_HEADER), c.req.header("x-access-token")];
    const token = access ?? (needsAccess ? undefined : c.req.header("e2b-traffic-access-token"));
    if (!sandboxId || !token)
      throw new CorralError("unauthorized", "Send E2b-Sandbox-Id and the sandbox's X-Access-Token.");
    return [await gateway.tokens.redeem(token, sandboxId, access ? "access" : "traffic"), sandboxId] as const;
  }

  /** A body takes as long as its sender likes, and the key may have been revoked meanwhile. */
  async function admitWith<Schema extends z.ZodType>(c: Context<Env>, schema: Schema, how?: { needsAccess: boolean }) {
    await admit(c, how);
    const body = parse(schema, await host.readJson(c.env.incoming));
    return [...(await admit(c, how)), body] as const;
  }

  const haveRunCells = new LRUCache<string, true>({ max: 10_000 });

  async function execute(c: Context<Env>): Promise<Response> {
    const { outgoing } = c.env;
    const { signal } = watchCaller(outgoing);
    const [key, sandboxId, body] = await admitWith(c, ExecuteRequest, { needsAccess: true });
    const place = body.context_id
      ? { context_id: contextIdOf(body.context_id) }
      : { language: body.language ?? undefined };
    const params = { code: body.code, ...place, env: body.env_vars ?? undefined, max_output_bytes: LIMITS.outputBytes };

    const begin = () =>
      outgoing.headersSent || outgoing.writeHead(200, { "content-type": "application/x-ndjson", ...NEVER_RENDERED });
    const textOf = (...lines: object[]) => lines.map((line) => `${JSON.stringify(line)}\n`).join("");
    const keepAlive = () => begin() && !outgoing.writableNeedDrain && outgoing.write(textOf({ type: "keepalive" }));
    const delayMs = haveRunCells.has(sandboxId) ? HEADERS_DELAY_MS : FIRST_HEADERS_DELAY_MS;
    const timers = [setTimeout(keepAlive, delayMs), setInterval(keepAlive, KEEPALIVE_MS)];
    // A caller who has gone has already interrupted the cell, which is then left to end.
    const send = (output: CellOutput) =>
      begin() && write(outgoing, Buffer.from(textOf(lineOf(output))), signal).catch(() => {});
    try {
      const { data } = await gateway.runCode({ key, terms: {}, signal }, sandboxId, params, send);
      haveRunCells.set(sandboxId, true);
      if (data.reason === "sandbox_ended" || data.reason === "sandbox_paused")
        throw new CorralError(data.reason, data.message ?? "");
      begin();
      outgoing.end(textOf(...lastLines(data)));
    } catch (cause) {
      if (!outgoing.headersSent) throw cause;
      const error = gateway.explain(cause);
      // At a broken connection the clients ask whether the sandbox still runs, and raise what they would on E2B.
      if (isGone(error)) outgoing.destroy();
      else outgoing.end(textOf({ type: "error", name: error.code, value: error.message, traceback: "" }));
    } finally {
      for (const timer of timers) clearTimeout(timer);
    }
    return RESPONSE_ALREADY_SENT;
  }

  const { codeContexts } = gateway;
  const app = new Hono<Env>();
  app.post("/execute", execute);
  app.get("/health", async (c) => {
    await codeContexts.list(...(await admit(c)));
    return c.json("OK");
  });
  app.get("/contexts", async (c) => c.json((await codeContexts.list(...(await admit(c)))).map(viewOf)));
  app.post("/contexts", async (c) => {
    const [key, sandboxId, { language, cwd }] = await admitWith(c, ContextRequest);
    return c.json(
      viewOf(await codeContexts.create(key, sandboxId, { language: language ?? undefined, cwd: cwd ?? undefined })),
    );
  });
  app.post("/contexts/:id/restart", async (c) => {
    await codeContexts.restart(...(await admit(c)), contextIdOf(c.req.param("id")));
    return c.json(null);
  });
  app.delete("/contexts/:id", async (c) => {
    await codeContexts.remove(...(await admit(c)), contextIdOf(c.req.param("id")));
    return c.json(null);
  });

  app.notFound((c) => errorReply(new NotServed(`the interpreter's ${c.req.method} ${c.req.path.slice(0, 200)}`)));
  app.onError((cause, c) => {
    const error = gateway.explain(cause);
    if (c.env.outgoing.headersSent) return RESPONSE_ALREADY_SENT;
    // The clients take a 502 for a sandbox that has timed out, and show a body as it is.
    const status = isGone(error) ? 502 : statusOf(error) === 502 ? 500 : statusOf(error);
    return new Response(messageFor(error), {
      status,
      headers: { "content-type": "text/plain; charset=utf-8", ...NEVER_RENDERED },
    });
  });
  return app;
}
