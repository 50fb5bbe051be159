import { z } from "zod";
import { BACKUP_TYPE, ImportedSnapshot } from "../../contract/backups.ts";
import { snapshotRef } from "../../contract/fields.ts";
import { keyName } from "../../contract/keys.ts";
import { receiptOf } from "../../contract/purchase.ts";
import { wholeNumber } from "./fields.ts";
import { route } from "./route.ts";

export const backupRoutes = [
  route({
    id: "exportSnapshot",
    method: "get",
    path: "/snapshots/{snapshot}/export",
    summary: "Download a snapshot as a backup. If that fails midway, the connection is cut",
    reply: { bytes: BACKUP_TYPE },
    handle: ({ gateway, key, snapshot, sendBytes }) => gateway.snapshots.export(key, snapshot, sendBytes),
  }),
  route({
    id: "importSnapshot",
    method: "post",
    path: "/snapshots/import",
    summary: "Make a snapshot from a backup. For the owner",
    query: z.strictObject({
      name: snapshotRef.optional().describe("By default the name that it was exported under."),
      key: keyName.optional().describe("The key that gets it and pays for it. By default the caller's."),
      retention_ms: wholeNumber(1000, Number.MAX_SAFE_INTEGER).optional().describe("7 days by default."),
    }),
    upload: BACKUP_TYPE,
    reply: receiptOf(ImportedSnapshot),
    handle: ({ gateway, key, query, upload }) => gateway.snapshots.import(key, query, upload),
  }),
];
