import { stringify } from "csv-stringify/sync";
import { z } from "zod";
import { Cost, USAGE_GROUPS, Usage, Verification } from "../../contract/accounts.ts";
import { sandboxId } from "../../contract/fields.ts";
import { Account } from "../../contract/keys.ts";
import { History, HistoryEntry } from "../../contract/purchase.ts";
import { instant, paging, scope } from "./fields.ts";
import { route } from "./route.ts";
import { SANDBOX } from "./sandbox-routes.ts";

const historyFilters = {
  ...scope,
  sandbox_id: sandboxId.optional(),
  service: z.string().max(100).optional(),
  action: z.string().max(100).optional(),
  outcome: HistoryEntry.shape.outcome.optional(),
  since: instant.optional().describe("From this time on."),
  until: instant.optional().describe("Before this time."),
};

/** A cell that a spreadsheet would run as a formula gets a quote before it. The mark at the start says UTF-8. */
async function* asCsv(pages: AsyncIterable<HistoryEntry[]>): AsyncGenerator<Uint8Array> {
  const options = { columns: Object.keys(HistoryEntry.shape), escape_formulas: true, cast: { boolean: String } };
  let isFirst = true;
  for await (const entries of pages) {
    const layout = { header: isFirst, bom: isFirst, record_delimiter: "windows", quoted_match: /[\r\n;\t]/ };
    yield Buffer.from(stringify(entries, { ...options, ...layout }));
    isFirst = false;
  }
}

async function* asJson(pages: AsyncIterable<HistoryEntry[]>): AsyncGenerator<Uint8Array> {
  let count = 0;
  let opening = '{"entries": [';
  for await (const entries of pages) {
    yield Buffer.from(opening + entries.map((entry) => `${count++ ? "," : ""}\n${JSON.stringify(entry)}`).join(""));
    opening = "";
  }
  yield Buffer.from("\n]}\n");
}

export const accountRoutes = [
  route({
    id: "account",
    method: "get",
    path: "/account",
    summary: "Read this key's spending, limits and policy",
    reply: Account,
    handle: ({ gateway, key }) => gateway.account(key),
  }),
  route({
    id: "history",
    method: "get",
    path: "/history",
    summary: "List calls, newest first, refusals included",
    query: z.strictObject({ ...historyFilters, ...paging }),
    reply: History,
    handle: ({ gateway, key, query }) => gateway.books.history(key, query),
  }),
  route({
    id: "exportHistory",
    method: "get",
    path: "/history/export",
    summary: "Download every call that matches, as CSV or JSON",
    query: z.strictObject({ ...historyFilters, format: z.enum(["csv", "json"]).default("csv") }),
    reply: { bytes: "application/octet-stream" },
    handle: ({ gateway, key, query, sendBytes }) =>
      sendBytes((query.format === "csv" ? asCsv : asJson)(gateway.books.allHistory(key, query))),
  }),
  route({
    id: "usage",
    method: "get",
    path: "/usage",
    summary: "Sum what was spent, by day, key and service. By default this month's",
    query: z.strictObject({
      ...scope,
      by: z
        .preprocess(
          (text) => String(text).split(","),
          z.array(z.string().trim().toLowerCase().pipe(z.enum(USAGE_GROUPS))),
        )
        .default([...USAGE_GROUPS])
        .describe("Between commas."),
      from: z.iso.date().optional().describe("The first UTC day."),
      to: z.iso.date().optional().describe("The last."),
    }),
    reply: Usage,
    handle: ({ gateway, key, query }) => gateway.books.usage(key, query),
  }),
  route({
    id: "sandboxCost",
    method: "get",
    path: `${SANDBOX}/cost`,
    summary: "Itemise a sandbox's cost, even after it has ended",
    reply: Cost,
    handle: ({ gateway, key, sandboxId }) => gateway.books.cost(key, sandboxId),
  }),
  route({
    id: "verifyLedger",
    method: "post",
    path: "/ledger/verify",
    summary: "Check that the books balance (owner only)",
    reply: Verification,
    handle: ({ gateway, key }) => gateway.books.verify(key),
  }),
];
