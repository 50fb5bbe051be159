import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { newWallet } from "../../scripts/payments/chains.ts";
import { x402Fetch } from "../../scripts/payments/clients.ts";
import { sellerEntry, sellingSettings } from "../../scripts/payments/settings.ts";
import { Corral } from "../../src/sdk/node.ts";
import { succeed } from "../install/programs.ts";
import { Api } from "../support/api.ts";
import { until } from "../support/server.ts";
import { startSellers } from "./sellers.ts";
import { CENT, DOLLAR, serverWith, useSeller } from "./world.ts";

const world = useSeller();
const payTo = newWallet().address;
const PROTOCOLS = [
  { protocol: "x402", chain: "plain" },
  { protocol: "mpp", chain: "plain" },
  { protocol: "mpp-tempo", chain: "tempo" },
];
let [sellers, buyer, owner, wallet] = [];

beforeAll(async () => {
  sellers = await startSellers(world, payTo);
  const actions = {
    search: { path: "/search", description: "Takes anything." },
    "look-up": { path: "/search?plan=basic", method: "GET", max_cents: 1 },
    forged: { path: "/forged" },
  };
  const entry = ({ protocol, chain }, more) => ({
    ...sellerEntry(world[chain], `${sellers.url}/${chain}`, payTo, protocol),
    ...{ category: "search", max_cents: 2, actions, ...more },
  });
  const corralOver = ({ protocol, chain }) => ({
    ...sellerEntry(world[chain], world.server.url, world.payTo, protocol),
    ...{ kind: "corral", category: "compute", max_cents: 5 },
  });
  buyer = serverWith({
    "config.toml": { evm: sellingSettings(world.plain, world.tempo, world.facilitator.url, newWallet().address).evm },
    "sellers.toml": {
      ...Object.fromEntries(
        PROTOCOLS.flatMap((each) => [
          [each.protocol, entry(each)],
          [`corral-${each.protocol}`, corralOver(each)],
        ]),
      ),
      facts: entry(PROTOCOLS[0], { category: "data", daily_loss_cents: 3 }),
    },
  });
  await buyer.start({ CORRAL_LOG_LEVEL: "debug" });
  owner = new Api(buyer, "ownerKey");
  wallet = await world.plain.fundedWallet(DOLLAR);
  await world.tempo.fund(wallet.address, DOLLAR);
}, 300_000);

afterAll(async () => {
  using _sellers = sellers;
  await buyer.stop();
});

const call = (api, service, action, params, rest) => api.buy(action, params, { service, ...rest });
const searcher = (policy) => owner.withNewKey({ categories: ["search", "data"], ...policy });
const lastPayment = async (api) => (await api.ok("GET", "/payments")).payments[0];
const corral = (args, input) =>
  succeed(["bin/corral", ...args], { env: { ...buyer.env, CORRAL_API_KEY: buyer.ownerKey }, input });

test("nothing is bought until the owner stores a wallet, whose key never comes out", async () => {
  const agent = await searcher();
  expect(await call(agent, "x402", "search")).toMatchObject({
    error: "not_set_up",
    message: expect.stringContaining("corral wallet set"),
  });
  expect(await agent.call("PUT", "/wallet", { private_key: wallet.privateKey })).toMatchObject({ error: "forbidden" });
  const outOfRange = await owner.call("PUT", "/wallet", { private_key: "f".repeat(64) });
  expect([outOfRange.error, outOfRange.message.includes("fff")]).toEqual(["invalid_request", false]);

  await owner.ok("PUT", "/wallet", { private_key: newWallet().privateKey });
  expect(await call(agent, "x402", "search")).toMatchObject({
    error: "payments_unavailable",
    message: expect.stringContaining("too little"),
  });
  await corral(["wallet", "set"], `\ufeff${wallet.privateKey.slice(2).toUpperCase()}\r\n`);
  expect(await corral(["wallet", "show"])).toBe(`${wallet.address}\n`);
  expect(sellers.credentials).toBe(0);
});

describe.each(PROTOCOLS)("over $protocol", ({ protocol, chain }) => {
  const paid = () => world[chain].balanceOf(payTo);
  const untilPaid = (units) => until(async () => (await paid()) === units, "the seller to have its money");

  test("a call is charged the seller's price, once, with the settlement in the history", async () => {
    const [agent, before] = [await searcher(), await paid()];
    const params = { q: "a & b", dollars: "0.015" };
    const ask = () =>
      agent.call(
        "POST",
        "/run",
        { service: protocol, action: "search", params, max_cost_cents: 2 },
        { headers: { "idempotency-key": "k" } },
      );
    expect(await ask()).toMatchObject({ status: 200, charged_cents: 1.5, data: { result: { found: params } } });
    expect(await ask()).toMatchObject({ replayed: true });
    await untilPaid(before + 15_000);
    const { reference } = await until(
      async () => (await lastPayment(agent)).reference && lastPayment(agent),
      "its reference",
    );
    expect(await agent.history()).toMatchObject([
      { service: protocol, action: "search", charged_cents: 1.5, payment_reference: reference },
    ]);
    expect(await agent.account()).toMatchObject({ spent_cents: 1.5, held_cents: 0 });
  });

  test("nothing is signed above a ceiling, or for a chain, token or payee that is not pinned", async () => {
    const [agent, credentials] = [await searcher(), sellers.credentials];
    expect(await call(agent, protocol, "search", {}, { max_cost_cents: 0.9 })).toMatchObject({
      error: "over_max",
      price_cents: 1,
    });
    expect(await call(agent, protocol, "search", { dollars: "0.020001" })).toMatchObject({
      error: "over_max",
      price_cents: 2.0001,
    });
    expect(await call(await searcher({ max_call_cents: 0.5 }), protocol, "search")).toMatchObject({
      error: "key_ceiling",
    });
    const other = newWallet().address;
    for (const forgery of [
      { chainId: 1 },
      { asset: other },
      { to: other },
      { amount: "-1" },
      { amount: "1e3" },
      { seconds: 1e6 },
      { splits: [{ amount: "1", recipient: other }] },
    ]) {
      expect(await call(agent, protocol, "forged", forgery)).toMatchObject({
        error: "provider_failed",
        message: expect.stringContaining("nothing was signed"),
      });
    }
    expect(sellers.credentials).toBe(credentials);
    expect(await agent.account()).toMatchObject({ spent_cents: 0, held_cents: 0 });
    expect(await agent.history("?outcome=refused")).toHaveLength(2);
  });

  test.each(["fail", "ask-again", "redirect"])(
    "a seller that takes the money and then does %s is paid once, at Corral's cost",
    async (afterwards) => {
      const [agent, before, credentials] = [await searcher(), await paid(), sellers.credentials];
      expect(await call(agent, protocol, "search", { afterwards })).toMatchObject({ error: "provider_failed" });
      await untilPaid(before + CENT);
      await until(async () => (await agent.ok("GET", "/payments")).own_cost_cents === 1, "the cost to be recorded");
      expect([sellers.credentials, sellers.requests.at(-1).includes("elsewhere")]).toEqual([credentials + 1, false]);
      expect(await agent.account()).toMatchObject({ spent_cents: 0, held_cents: 0 });
    },
  );

  test("one Corral buys a sandbox from another for 6 cents, and no other key reaches it", async () => {
    const service = `corral-${protocol}`;
    const [agent, other] = [
      await owner.withNewKey({ services: [service] }),
      await owner.withNewKey({ services: [service] }),
    ];
    const before = await world.earned();
    const created = await call(agent, service, "sandbox-create");
    const { sandbox_id } = created.data;
    await call(agent, service, "sandbox-exec", { sandbox_id, command: "echo 42 > answer" });
    const read = await call(agent, service, "sandbox-exec", { sandbox_id, command: "cat answer" });
    expect(await call(other, service, "sandbox-exec", { sandbox_id, command: "cat answer" })).toMatchObject({
      error: "sandbox_not_found",
    });
    await owner.ok("PATCH", `/keys/${agent.name}`, { services: [], monthly_limit_cents: 0 });
    const ended = await call(agent, service, "sandbox-terminate", { sandbox_id }, { max_cost_cents: undefined });
    expect([created.charged_cents, read.data.stdout, ended.data.state]).toEqual([4, "42\n", "ended"]);
    expect([(await agent.account()).spent_cents, await world.earned()]).toEqual([6, before + 6 * CENT]);
  });
});

test("a key for search and data buys those and no compute, under its limits", async () => {
  const agent = await searcher({ monthly_limit_cents: 3 });
  expect(await call(agent, "facts", "search")).toMatchObject({ charged_cents: 1 });
  expect(await call(agent, "mpp", "search")).toMatchObject({ charged_cents: 1 });
  const requests = sellers.requests.length;
  for (const service of ["local", "corral-x402"])
    expect(await call(agent, service, "sandbox-create")).toMatchObject({ error: "category_not_allowed" });
  expect(await call(agent, "mpp", "search")).toMatchObject({ error: "monthly_limit" });
  expect(await call(agent, "mpp", "search", {}, { max_cost_cents: undefined })).toMatchObject({
    error: "max_cost_required",
    price_cents: 2,
  });
  expect(await call(agent, "mpp", "delete")).toMatchObject({ error: "unknown_action" });
  expect(await call(new Api(buyer), "mpp", "search")).toMatchObject({ error: "category_not_allowed" });
  expect(await call(await searcher({ services: ["facts"] }), "mpp", "search")).toMatchObject({
    error: "service_not_allowed",
  });
  expect(
    await call(await owner.withNewKey({ categories: ["compute"] }), "corral-x402", "sandbox-create"),
  ).toMatchObject({ error: "service_not_allowed" });
  expect(await agent.ok("POST", "/quote", { service: "mpp", action: "search" })).toMatchObject({ price_cents: 2 });
  expect(sellers.requests).toHaveLength(requests);
});

test("parameters stay text in a URL, and replies are bounded", async () => {
  const agent = await searcher();
  const q = "a&plan=gold #?/../";
  expect((await call(agent, "x402", "look-up", { q })).data.result).toEqual({ found: { plan: "basic", q } });
  for (const params of [{ plan: "gold" }, { q: {} }])
    expect(await call(agent, "x402", "look-up", params)).toMatchObject({ error: "invalid_request" });
  expect(await call(agent, "x402", "search", { afterwards: "free" })).toMatchObject({
    charged_cents: 0,
    data: { result: "on the house" },
  });
  expect(await call(agent, "x402", "search", { afterwards: "flood" })).toMatchObject({
    error: "provider_failed",
    message: expect.stringContaining("16 MiB"),
  });
});

test("failed calls cannot empty the wallet, and one key's cannot shut the others out", async () => {
  const [first, second] = [await searcher(), await searcher()];
  const fail = async (agent) => (await call(agent, "facts", "search", { afterwards: "fail" })).error;
  const atOnce = await Promise.all([first, first, first, first].map(fail));
  expect(atOnce.sort()).toEqual(["outside_limit", "outside_limit", "provider_failed", "provider_failed"]);
  expect([await fail(second), await fail(second)]).toEqual(["provider_failed", "outside_limit"]);
});

test("a payer who buys from a seller pays first, and keeps the money as balance if the call fails", async () => {
  await owner.ok("PATCH", "/keys/payer-policy", { categories: ["search"] });
  const pay = x402Fetch(world.plain, await world.plain.fundedWallet(DOLLAR));
  const body = JSON.stringify({ service: "x402", action: "search", params: { afterwards: "fail" } });
  const reply = await (await pay(`${buyer.url}/api/v1/run`, { method: "POST", body })).json();
  expect(reply).toMatchObject({
    error: "provider_failed",
    message: expect.stringContaining("kept as the key's balance"),
  });
  expect(await call(new Api(buyer, reply.key), "x402", "search")).toMatchObject({ charged_cents: 1 });
  expect((await new Api(buyer, reply.key).account()).balance_cents).toBe(1);
});

test("the SDK, the CLI and MCP list sellers and buy from them", async () => {
  const agent = await searcher();
  const client = new Corral({ url: buyer.url, apiKey: agent.key });
  expect((await client.payments.sellers())[0]).toMatchObject({
    service: "x402",
    allowed: true,
    actions: { 1: { action: "look-up", maxCents: 1 } },
  });
  expect(await client.run({ service: "x402", action: "search", maxCostCents: 1 })).toMatchObject({ chargedCents: 1 });
  expect(await client.payments.list()).toMatchObject({
    payments: [{ direction: "out", seller: "x402", amountCents: 1 }],
  });
  expect(await corral(["services"])).toMatch(/^facts +yes +data +search \(2\), look-up \(1\)/m);
  expect(JSON.parse(await corral(["payments", "--json", "--key", agent.name])).payments).toMatchObject([
    { amount_cents: 1 },
  ]);

  const mcp = new Client({ name: "test", version: "1" });
  const requestInit = { headers: { authorization: `Bearer ${buyer.ownerKey}` } };
  await mcp.connect(new StreamableHTTPClientTransport(new URL(`${buyer.url}/mcp`), { requestInit }));
  onTestFinished(() => mcp.close());
  const tool = async (name, args) => JSON.parse((await mcp.callTool({ name, arguments: args })).content[0].text).data;
  const buy = (service, action, params) => tool("buy", { service, action, params, max_cost_cents: 5 });
  expect((await tool("list_services", {})).sellers).toHaveLength(7);
  expect(await buy("mpp", "search", { q: "x".repeat(100_000) })).toMatchObject({ truncated: true });
  const { sandbox_id } = await buy("corral-mpp", "sandbox-create", {});
  expect(await buy("corral-mpp", "sandbox-exec", { sandbox_id, command: "echo far" })).toMatchObject({
    stdout: "far\n",
  });
  await buy("corral-mpp", "sandbox-terminate", { sandbox_id });
});

test("a payment that a crash cut off is found, the books match the wallet, and its key is nowhere in the clear", async () => {
  const agent = await searcher();
  sellers.onPaid = () => buyer.crash();
  await expect(call(agent, "x402", "search")).rejects.toThrow();
  sellers.onPaid = undefined;
  await buyer.start();
  await until(async () => (await agent.ok("GET", "/payments")).own_cost_cents === 1, "the cost to be found");
  expect(await agent.account()).toMatchObject({ spent_cents: 0, held_cents: 0 });

  const { payments } = await owner.ok("GET", "/payments?key=*&limit=1000&state=settled");
  const onPlain = payments.filter(({ direction, network }) => direction === "out" && network === "eip155:31337");
  expect(onPlain.reduce((total, { amount_cents }) => total + amount_cents * CENT, 0)).toBe(
    DOLLAR - (await world.plain.balanceOf(wallet.address)),
  );
  expect((await owner.ok("POST", "/ledger/verify")).faults).toEqual([]);
  await world.expectBooksToMatchTheChains();

  const files = readdirSync(buyer.home, { withFileTypes: true }).filter((entry) => entry.isFile());
  const kept = files.map(({ name }) => readFileSync(join(buyer.home, name), "latin1")).join("") + buyer.log;
  expect(kept.toLowerCase().includes(wallet.privateKey.slice(2))).toBe(false);
});
