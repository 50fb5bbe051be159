/** The files of a build's COPY step. Clients send them with no credentials, so the URL is signed. */
import type { Hono } from "hono";
import { CorralError } from "../../../contract/errors.ts";
import { contextId } from "../../../contract/templates.ts";
import { HOUR_MS } from "../../../contract/units.ts";
import type { Gateway } from "../../../gateway/gateway.ts";
import { bodyOf } from "../../requests.ts";
import { parse } from "../errors.ts";
import type { Env } from "../http.ts";
import type { Call } from "./route.ts";

const PATH = "/templates/uploads";

const subjectOf = (hash: string, expires: string) => `upload ${hash} ${expires}`;

export function uploadUrl({ gateway, key, origin }: Call, hash: string): string {
  const expires = `${Date.now() + HOUR_MS}`;
  const token = gateway.tokens.issueFor(key, subjectOf(hash, expires));
  return `${origin}${PATH}/${hash}?${new URLSearchParams({ expires, token })}`;
}

export function takeUploads(app: Hono<Env>, gateway: Gateway): void {
  app.put(`${PATH}/:hash`, async (c) => {
    const hash = parse(contextId, c.req.param("hash"), "the hash");
    const { expires = "", token = "" } = c.req.query();
    const key = await gateway.tokens.redeemFor(token, subjectOf(hash, expires));
    if (Number(expires) < Date.now()) throw new CorralError("unauthorized", "The URL has expired. Build again.");
    await gateway.templates.upload(key, bodyOf(c.env.incoming), hash);
    return c.body(null, 200);
  });
}
