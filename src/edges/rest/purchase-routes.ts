import { z } from "zod";
import { ExecResult } from "../../contract/commands.ts";
import { sandboxId } from "../../contract/fields.ts";
import { Account, History, Quote, RunRequest, receiptOf } from "../../contract/purchase.ts";
import { SandboxInfo } from "../../contract/sandboxes.ts";
import { DONE, Done, paging } from "./fields.ts";
import { route } from "./route.ts";

export const purchaseRoutes = [
  route({
    id: "run",
    method: "post",
    path: "/run",
    summary: "Buy an action and get its receipt",
    body: RunRequest,
    reply: receiptOf(z.union([SandboxInfo, ExecResult])),
    handle: ({ gateway, request, body }) => gateway.run(request({ ...body, requireCeiling: true }), body),
  }),
  route({
    id: "quote",
    method: "post",
    path: "/quote",
    summary: "Price an action without running it",
    body: RunRequest,
    reply: Quote,
    handle: ({ gateway, request, body }) => gateway.quote(request(body), body),
  }),
  route({
    id: "history",
    method: "get",
    path: "/history",
    summary: "List this key's calls, newest first, refusals included",
    query: z.strictObject({ ...paging, sandbox_id: sandboxId.optional() }),
    reply: History,
    handle: ({ gateway, key, query }) => gateway.history(key, query),
  }),
  route({
    id: "account",
    method: "get",
    path: "/account",
    summary: "Read what this key has spent and holds this month",
    reply: Account,
    handle: ({ gateway, key }) => gateway.account(key),
  }),
  route({
    id: "shutDown",
    method: "post",
    path: "/shutdown",
    summary: "Stop the server (owner only)",
    body: z.strictObject({ all: z.boolean().default(false).describe("Also end every sandbox.") }),
    reply: Done,
    async handle({ gateway, host, key, body }) {
      gateway.requireOwner(key);
      await host.shutDown(body.all);
      return DONE;
    },
  }),
];
