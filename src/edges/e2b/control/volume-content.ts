/** A volume's files, for whoever has its token. */
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono } from "hono";
import { z } from "zod";
import { guestPath } from "../../../contract/fields.ts";
import { type FileEntry, fileMode } from "../../../contract/files.ts";
import type { Gateway } from "../../../gateway/gateway.ts";
import { bodyOf, watchCaller } from "../../requests.ts";
import { send } from "../../streaming.ts";
import { headersFor } from "../envd/download.ts";
import { errorReply, parse } from "../errors.ts";
import type { E2bHost, Env } from "../http.ts";
import { wholeNumber } from "./route.ts";
import { subjectOfVolume } from "./volume-routes.ts";

const MAX_ID = 2 ** 32 - 2;
const MAX_DEPTH = 64;

const AtPath = z.strictObject({ path: guestPath });
const Listing = AtPath.extend({ depth: wholeNumber(MAX_DEPTH, 1).default(1) });
const Making = AtPath.extend({
  ...{ uid: wholeNumber(MAX_ID).optional(), gid: wholeNumber(MAX_ID).optional() },
  ...{ mode: wholeNumber(0o7777).optional(), force: z.stringbool().optional() },
});
const accountId = z.int().min(0).max(MAX_ID).nullish();
const Attributes = z.strictObject({ uid: accountId, gid: accountId, mode: fileMode.nullish() });

const describe = ({ name, path, type, size_bytes, mode, uid, gid, modified_at, link_target }: FileEntry) => ({
  ...{ name, path, type: type === "other" ? "unknown" : type, size: size_bytes, mode, uid, gid, target: link_target },
  ...{ atime: modified_at, mtime: modified_at, ctime: modified_at },
});

type Work = Parameters<Gateway["volumes"]["withFiles"]>[2];
type Files = Parameters<Work>[0];

export function volumeContentApp(gateway: Gateway, host: E2bHost): Hono<Env> {
  function admit(c: Context<Env>) {
    const token = c.req.header("authorization")?.replace(/^Bearer\s+/i, "") ?? "";
    return gateway.tokens.redeemFor(token, subjectOfVolume(c.req.param("id") ?? ""));
  }

  /** With an `action`, it is in the history. */
  async function visit<Query extends { path: string }>(
    c: Context<Env>,
    [schema, action]: [schema: z.ZodType<Query>, action?: string],
    work: (files: Files, query: Query) => Promise<Response>,
  ): Promise<Response> {
    const key = await admit(c);
    const query = parse(schema, c.req.query(), "query");
    const target = { volumeId: c.req.param("id") ?? "", isChange: !["GET", "HEAD"].includes(c.req.method) };
    return gateway.volumes.withFiles(key, { ...target, ...(action && { action, detail: query.path }) }, (files) =>
      work(files, query),
    );
  }

  const app = new Hono<Env>();
  app.get("/:id/dir", (c) =>
    visit(c, [Listing], async (files, { path, depth }) => c.json((await files.list(path, depth)).map(describe))),
  );
  app.post("/:id/dir", (c) =>
    visit(c, [Making, "volume-mkdir"], async (files, { path, force = false, ...attributes }) =>
      c.json(describe(await files.mkdir(path, attributes, force)), 201),
    ),
  );
  app.get("/:id/file", (c) => {
    const { outgoing } = c.env;
    const { signal } = watchCaller(outgoing);
    return visit(c, [AtPath, "volume-read"], async (files, { path }) => {
      const headers = { ...headersFor(path), "accept-ranges": "none" };
      if (c.req.method === "HEAD") return files.stat(path).then(() => new Response(null, { headers }));
      await send({ outgoing, signal }, 200, headers, files.read(path));
      return RESPONSE_ALREADY_SENT;
    });
  });
  app.put("/:id/file", (c) =>
    visit(c, [Making, "volume-write"], async (files, { path, force = true, ...attributes }) =>
      c.json(describe(await files.write(path, bodyOf(c.env.incoming), attributes, force)), 201),
    ),
  );
  app.get("/:id/path", (c) => visit(c, [AtPath], async (files, { path }) => c.json(describe(await files.stat(path)))));
  app.patch("/:id/path", async (c) => {
    await admit(c);
    const attributes = parse(Attributes, await host.readJson(c.env.incoming));
    return visit(c, [AtPath, "volume-change"], async (files, { path }) =>
      c.json(describe(await files.change(path, attributes))),
    );
  });
  app.delete("/:id/path", (c) =>
    visit(c, [AtPath, "volume-remove"], (files, { path }) => files.remove(path).then(() => c.body(null, 204))),
  );
  app.onError((cause, c) => (c.env.outgoing.headersSent ? RESPONSE_ALREADY_SENT : errorReply(gateway.explain(cause))));
  return app;
}
