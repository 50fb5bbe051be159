import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { toMicros } from "../../src/contract/units.ts";
import { Api } from "../support/api.ts";
import type { Client } from "./client.ts";

const microsOf = (cents: number[]) => cents.reduce((sum, each) => sum + toMicros(each), 0);

/** Once every sandbox has ended: the ledger, the history, the bills and the customer's own receipts all agree. */
export async function auditBooks(client: Client) {
  const ledger = await new Api(client.server, "ownerKey").ok("POST", "/ledger/verify");
  expect.soft(ledger).toMatchObject({ balanced: true, faults: [], open_holds: 0, held_cents: 0 });

  const history = await client.list("/history?limit=1000", "entries");
  const charges = new Map(history.map((entry) => [entry.transaction_id, entry.charged_cents]));
  expect
    .soft(
      [...client.receipts].filter(([id, cents]) => charges.get(id) !== cents),
      "receipts that the history denies",
    )
    .toEqual([]);
  const isWrong = ({ outcome, charged_cents }) => outcome === "running" || (outcome !== "ok" && charged_cents > 0);
  expect.soft(history.filter(isWrong), "calls that never ended, or failed and were charged").toEqual([]);
  // An end may come from a timer, or lose its reply and be repeated for nothing.
  const isEnding = ({ action }) => /close|terminate|delete|remove/.test(action);
  const unreceipted = history.filter((entry) => entry.charged_cents > 0 && !client.receipts.has(entry.transaction_id));
  expect
    .soft(
      unreceipted.filter((entry) => !isEnding(entry)),
      "charges with no receipt",
    )
    .toEqual([]);

  const account = await client.call("GET", "/account");
  expect.soft(account).toMatchObject({ held_cents: 0, spent_cents: ledger.spent_cents });
  expect.soft(microsOf([...charges.values()]), "the history's total").toBe(toMicros(account.spent_cents));

  const sandboxes = await client.list("/sandboxes?state=all&limit=100", "sandboxes");
  const isOwn = ({ sandbox_id, state_reason, cost_cents }) =>
    client.sandboxIds.has(sandbox_id)
      ? ["terminated", "expired"].includes(state_reason)
      : state_reason === "create_failed" && cost_cents === 0;
  expect
    .soft(
      sandboxes.filter((sandbox) => !isOwn(sandbox)),
      "sandboxes that were lost, or never asked for",
    )
    .toEqual([]);
  for (const folder of ["snapshots", "volumes"]) {
    expect.soft(readdirSync(join(client.server.home, folder)), folder).toEqual([]);
  }
  return {
    sandboxes: client.sandboxIds.size,
    receipts: client.receipts.size,
    transfers: ledger.transfers,
    spentCents: ledger.spent_cents,
  };
}
