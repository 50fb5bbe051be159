/** The stock clients, as payers of the seller in a `world`. */
import Database from "libsql";
import { expect, onTestFinished } from "vitest";
import { mppFetch, tempoFetch, x402Fetch } from "../../scripts/payments/clients.ts";
import { Api } from "../support/api.ts";
import { DOLLAR } from "./world.ts";

export const CLIENTS = [
  { name: "x402", chain: "plain", clientFor: x402Fetch },
  { name: "MPP with a token", chain: "plain", clientFor: mppFetch },
  { name: "MPP on Tempo", chain: "tempo", clientFor: tempoFetch },
];

export function payersIn(world) {
  const { buy, post } = world;

  async function payer({ chain, clientFor } = CLIENTS[0], units = DOLLAR) {
    const wallet = await world[chain].fundedWallet(units);
    const through = (send) => clientFor(world[chain], wallet, send);
    return { wallet, through, pay: through(fetch) };
  }

  async function paidSandbox(pay, params = {}) {
    const created = await buy(pay, "sandbox-create", params);
    expect(created).toMatchObject({ status: 200 });
    const [key, { sandbox_id }] = [created.key, created.data];
    onTestFinished(() => buy(fetch, "sandbox-terminate", { sandbox_id }, { key }));
    const exec = (send, command, options = {}) =>
      buy(send, "sandbox-exec", { sandbox_id, command }, { key, ...options });
    return { created, key, sandbox_id, exec, api: new Api(world.server, key) };
  }

  function rowCounts() {
    const database = new Database(`${world.server.home}/corral.db`, { readonly: true });
    const tables = database.prepare("select name from sqlite_master where type = 'table'").all();
    const counts = tables.map(({ name }) => [name, database.prepare(`select count(*) as n from ${name}`).get().n]);
    database.close();
    return Object.fromEntries(counts);
  }

  const topUp = (send, amount_cents, options) => post(send, "/top-ups", { amount_cents }, options);
  return { payer, paidSandbox, rowCounts, topUp };
}
