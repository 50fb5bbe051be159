import { z } from "zod";
import { BACKUP_TYPE } from "../../contract/backups.ts";
import { EventMark, eventCursor, SandboxEvent } from "../../contract/events.ts";
import { sandboxId } from "../../contract/fields.ts";
import { BackupRequest } from "../../contract/installation.ts";
import { NodeList } from "../../contract/node-list.ts";
import { scope } from "./fields.ts";
import { route } from "./route.ts";

export const operationRoutes = [
  route({
    id: "followEvents",
    method: "get",
    path: "/events",
    summary: "Follow what happens to sandboxes, the timers' doing included",
    query: z.strictObject({
      ...scope,
      sandbox_id: sandboxId.optional(),
      cursor: eventCursor.optional().describe("Start after this event. 0 is the oldest that is kept. By default, now."),
      follow: z.stringbool().default(true).describe("False ends the stream at the newest event."),
    }),
    reply: { events: z.union([SandboxEvent, EventMark]) },
    handle: ({ gateway, key, query, signal, sendEvents }) => sendEvents(gateway.events.stream(key, query, signal)),
  }),
  route({
    id: "scrapeMetrics",
    method: "get",
    path: "/metrics",
    summary: "The server's metrics, for Prometheus (owner only)",
    reply: { bytes: "text/plain; version=0.0.4; charset=utf-8" },
    handle({ gateway, host, key, sendBytes }) {
      gateway.requireOwner(key);
      return sendBytes(host.scrape());
    },
  }),
  route({
    id: "listNodes",
    method: "get",
    path: "/nodes",
    summary: "A cluster's nodes, and what is on each (owner only)",
    reply: NodeList,
    handle: ({ gateway, key }) => gateway.nodes(key),
  }),
  route({
    id: "backUpInstallation",
    method: "post",
    path: "/backup",
    summary: "Download the whole installation, for `corral backup` on the server's own machine (owner only)",
    body: BackupRequest,
    reply: { bytes: BACKUP_TYPE },
    handle: ({ gateway, host, key, body, signal, sendBytes }) =>
      gateway.administer(key, "backup", () => sendBytes(host.backUp(body, signal))),
  }),
];
