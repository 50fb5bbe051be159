import { decodePaymentRequiredHeader, decodePaymentResponseHeader } from "@x402/core/http";
import { Challenge, Receipt } from "mppx";
import { Mppx, stripe } from "mppx/client";
import { describe, expect, test } from "vitest";
import { clientOn } from "../../scripts/payments/chains.ts";
import { tempoFetch } from "../../scripts/payments/clients.ts";
import { Api } from "../support/api.ts";
import { until } from "../support/server.ts";
import { refusesBadCredentials } from "./credentials.ts";
import { CLIENTS, payersIn } from "./payers.ts";
import { survivesBadSettlements } from "./settlements.ts";
import { CENT, DOLLAR, ownKey, useSeller } from "./world.ts";

const world = useSeller();
const { buy, post, credentialFor } = world;
const { payer, paidSandbox, rowCounts, topUp } = payersIn(world);

test("an unpaid call answers 402 with the challenges of both protocols, for the price and the terminate fee", async () => {
  const { headers, ...reply } = await buy(fetch, "sandbox-create");
  expect(reply).toMatchObject({ status: 402, error: "payment_required", price_cents: 4 });
  expect(headers.get("cache-control")).toBe("no-store");
  const terms = { amount: "40000", network: "eip155:31337", payTo: world.payTo.toLowerCase(), maxTimeoutSeconds: 360 };
  expect(decodePaymentRequiredHeader(headers.get("payment-required")).accepts).toMatchObject([terms]);
  expect(Challenge.fromHeadersList(headers)).toMatchObject([
    { method: "tempo", request: { amount: "40000", methodDetails: { supportedModes: ["pull"] } } },
    { method: "evm", request: { amount: "40000" } },
  ]);
  expect(await post(fetch, "/quote", { service: "local", action: "sandbox-create" })).toMatchObject({ price_cents: 3 });
  expect((await fetch(`${world.server.url}/api/v1/sandboxes`)).status).toBe(401);
  expect(await buy(fetch, "sandbox-create", {}, { key: "corral_mistyped" })).toMatchObject({ status: 401 });
});

describe.each(CLIENTS)("$name", (client) => {
  test("a stock client creates, runs twice and terminates for 6 cents, and the seller has exactly that", async () => {
    const { pay, wallet } = await payer(client);
    const before = await world.earned();
    const { created, key, sandbox_id, exec, api } = await paidSandbox(pay);
    const replies = [created, await exec(pay, "echo 21 > half"), await exec(pay, "echo $((2 * $(cat half)))")];
    const ended = await buy(fetch, "sandbox-terminate", { sandbox_id }, { key });

    expect(replies[2].data.stdout).toBe("42\n");
    expect([...replies, ended].map((reply) => reply.charged_cents)).toEqual([3, 1, 1, 1]);
    expect(await world.earned()).toBe(before + 6 * CENT);
    expect(await api.account()).toMatchObject({ spent_cents: 6, held_cents: 0, balance_cents: 0 });
    expect(created.payment).toMatchObject({ amount_cents: 4, payer: wallet.address.toLowerCase() });

    const references = replies.map(({ headers }) =>
      client.name === "x402"
        ? decodePaymentResponseHeader(headers.get("payment-response")).transaction
        : Receipt.deserialize(headers.get("payment-receipt")).reference,
    );
    expect(replies.map(({ payment }) => payment.reference)).toEqual(references);
    expect((await api.history()).map((entry) => entry.payment_reference).reverse()).toEqual([...references, null]);
    const onChain = await clientOn(world[client.chain], wallet).request({
      method: "eth_getTransactionReceipt",
      params: [references[0]],
    });
    expect(onChain.status).toBe("0x1");
  });

  test("a call that fails moves no money, and its credential is spent", async () => {
    const { pay, through } = await payer(client);
    const { key, sandbox_id, api } = await paidSandbox(pay);
    const before = await world.earned();
    const ask = (send, headers) =>
      buy(send, "sandbox-exec", { sandbox_id, command: "true", user: "nobody-here" }, { key, headers });
    const headers = await credentialFor(through, ask);
    expect(await ask(fetch, headers)).toMatchObject({ error: "unknown_user" });
    expect(await ask(fetch, headers)).toMatchObject({ status: 409, error: "payment_replayed" });
    expect((await api.ok("GET", "/payments")).payments[0]).toMatchObject({ state: "released", reference: null });
    expect(await world.earned()).toBe(before);
    expect(await api.account()).toMatchObject({ spent_cents: 3, held_cents: 1 });
  });

  test("one credential sent many times at once runs once", async () => {
    const { pay, through } = await payer(client);
    const { exec } = await paidSandbox(pay);
    const ask = (send, headers) => exec(send, "echo ran >> log; wc -l < log", { headers });
    const [before, headers] = [await world.earned(), await credentialFor(through, ask)];
    const replies = await Promise.all(Array.from({ length: 8 }, () => ask(fetch, headers)));
    expect(replies.filter(({ ok }) => ok)).toHaveLength(1);
    expect(await world.earned()).toBe(before + CENT);
    expect((await exec(pay, "wc -l < log")).data.stdout).toBe("1\n");
  });

  test("a credential that is underpaid, unfunded or for another request is refused, and stores nothing", async () => {
    const { through } = await payer(client);
    const underpaid = await credentialFor(through, (send) => topUp(send, 1));
    const forTopUp = await credentialFor(through, (send) => topUp(send, 4));
    const poor = await payer(client, client.chain === "tempo" ? 5 * CENT : 3 * CENT);
    const unfunded = await credentialFor(poor.through, (send) => buy(send, "sandbox-create"));
    // On Tempo a client signs only what it can pay, so the money leaves afterwards.
    if (client.chain === "tempo") await topUp(poor.pay, 2);

    const [rows, earned] = [rowCounts(), await world.earned()];
    // x402's signature does not cover the request, so there any payment of the right amount will do, once.
    for (const headers of [underpaid, unfunded, ...(client.name === "x402" ? [] : [forTopUp])]) {
      const reply = await buy(fetch, "sandbox-create", {}, { headers });
      expect(reply).toMatchObject({ status: 402, error: "payment_invalid", price_cents: 4 });
      expect(reply.headers.has("payment-required")).toBe(true);
    }
    expect([rowCounts(), await world.earned()]).toEqual([rows, earned]);
  });

  test("a session draws on a balance, and what it does not use stays", async () => {
    const { pay } = await payer(client);
    const before = await world.earned();
    const { key, data, payment } = await topUp(pay, 10);
    expect([data.balance_cents, payment.amount_cents, await world.earned()]).toEqual([10, 10, before + 10 * CENT]);
    const api = new Api(world.server, key);
    const box = await api.create();
    // A tenth of a second costs less than the smallest unit.
    expect(await box.sh("sleep 0.5; echo hello")).toBe("hello");
    const { charged_cents } = await box.close();
    expect(charged_cents).toBeGreaterThan(0);
    expect((await api.account()).balance_cents).toBeCloseTo(10 - charged_cents, 4);
    expect((await topUp(pay, 5, { key })).data.balance_cents).toBeCloseTo(15 - charged_cents, 4);
  });
});

refusesBadCredentials(world);

test("a payer's key opens its own sandboxes and no others, under the operator's policy", async () => {
  const { pay, through } = await payer();
  const [mine, theirs] = [await paidSandbox(pay), await paidSandbox(pay)];
  expect(await theirs.exec(pay, "id", { key: mine.key })).toMatchObject({ error: "sandbox_not_found" });
  expect((await mine.api.ok("GET", "/sandboxes")).sandboxes.map(({ sandbox_id }) => sandbox_id)).toEqual([
    mine.sandbox_id,
  ]);
  expect((await mine.api.ok("GET", "/payments?key=*")).payments).toHaveLength(1);
  for (const [method, path] of [
    ["PUT", "/images"],
    ["POST", "/build-contexts"],
  ])
    expect(await mine.api.call(method, path, {})).toMatchObject({ error: "forbidden" });
  expect(await mine.api.call("GET", "/wallet")).toMatchObject({ error: "forbidden" });
  expect(await mine.api.call("POST", `/sandboxes/${mine.sandbox_id}/exec`, { command: "id" })).toMatchObject({
    error: "credits_required",
  });

  // Policy comes before the credential is even looked at.
  const [headers, verifications] = [
    await credentialFor(through, (send) => buy(send, "sandbox-create")),
    world.verifications,
  ];
  expect(await buy(fetch, "sandbox-create", { network: "public" }, { headers })).toMatchObject({
    error: "network_not_allowed",
  });
  expect(await buy(fetch, "sandbox-create", {}, { headers, rest: { max_cost_cents: 2 } })).toMatchObject({
    error: "over_max",
  });
  expect(await buy(fetch, "sandbox-create", {}, { headers, key: world.server.key })).toMatchObject({
    error: "invalid_request",
  });
  expect(world.verifications).toBe(verifications);

  await world.owner.ok("PATCH", `/keys/${theirs.created.data.key_name}`, { max_sandboxes: 9 });
  await world.owner.ok("PATCH", "/keys/payer-policy", { network: { allow: ["example.com"] } });
  expect((await mine.api.account()).policy.network).toEqual({ allow: ["example.com"] });
  expect((await theirs.api.account()).policy).toMatchObject({ network: "none", max_sandboxes: 9 });
  await world.owner.ok("DELETE", "/keys/payer-policy");
  expect(await buy(fetch, "sandbox-create")).toMatchObject({ status: 401 });
  await world.owner.ok("POST", "/keys/payer-policy/rotate");
  expect((await world.owner.ok("GET", "/keys")).keys.map(({ key_name }) => key_name)).toEqual([
    "default",
    "owner",
    "payer-policy",
  ]);
});

test("a session is paid for up to its cap in one call, and a balance is used before a payment is asked for", async () => {
  const { pay } = await payer();
  const created = await buy(pay, "create_session", {}, { rest: { service: "auto", max_cost_cents: 5 } });
  const [{ key }, { sandbox_id }] = [created, created.data];
  expect(created.payment.amount_cents).toBe(5);
  expect((await buy(fetch, "session", { sandbox_id, command: "echo hi" }, { key })).data.stdout).toBe("hi\n");
  await buy(fetch, "close", { sandbox_id }, { key });
  const oneOff = await buy(fetch, "sandbox-create", {}, { key });
  expect([oneOff.charged_cents, oneOff.payment]).toEqual([3, undefined]);
  expect(await buy(fetch, "sandbox-create", {}, { key })).toMatchObject({ error: "payment_required" });
  await buy(fetch, "sandbox-terminate", { sandbox_id: oneOff.data.sandbox_id }, { key });
});

test("with a key of its own making, a payer can repeat a call whose reply was lost and not pay twice", async () => {
  const { pay } = await payer();
  const options = { key: ownKey(), headers: { "idempotency-key": "once" } };
  const before = await world.earned();
  const [first, again] = [await buy(pay, "sandbox-create", {}, options), await buy(pay, "sandbox-create", {}, options)];
  expect(first.key).toBeUndefined();
  expect(again).toMatchObject({ replayed: true, transaction_id: first.transaction_id });
  expect(await world.earned()).toBe(before + 4 * CENT);
  await buy(fetch, "sandbox-terminate", { sandbox_id: first.data.sandbox_id }, { key: options.key });
});

test("a wallet cannot promise the same money to many calls at once", async () => {
  const { pay, through } = await payer(CLIENTS[0], 5 * CENT);
  const { exec, api, sandbox_id } = await paidSandbox(pay);
  const waiting = exec(pay, "until [ -e go ]; do sleep 0.05; done");
  await until(async () => (await api.ok("GET", "/payments?state=claimed")).payments.length, "the first call");
  expect(await exec(through(fetch), "touch never")).toMatchObject({ error: "payment_invalid" });
  await api.ok("PUT", `/sandboxes/${sandbox_id}/files/content?path=go`, undefined, { body: "" });
  expect(await waiting).toMatchObject({ status: 200 });
});

survivesBadSettlements(world);

test("a client that pays before it asks is turned away before it pays", async () => {
  const wallet = await world.tempo.fundedWallet(DOLLAR);
  await expect(topUp(tempoFetch(world.tempo, wallet, fetch, "push"), 1)).rejects.toThrow("does not support push");
  expect(await world.tempo.balanceOf(wallet.address)).toBe(DOLLAR);
});

describe("cards, against a stand-in for Stripe", () => {
  const card = (token, send = fetch) =>
    Mppx.create({
      methods: [stripe.charge({ paymentMethod: "pm_card", createToken: async () => token })],
      polyfill: false,
      fetch: send,
    }).fetch;

  test("are taken only for top-ups of 50 whole cents or more, once", async () => {
    for (const cents of [49, 50.5]) await expect(topUp(card("spt_good"), cents)).rejects.toThrow("No method found");
    const headers = await credentialFor(
      (send) => card("spt_good", send),
      (send) => topUp(send, 50),
    );
    expect(await topUp(fetch, 60, { headers })).toMatchObject({ error: "payment_invalid" });
    const paid = await topUp(fetch, 50, { headers });
    expect(paid).toMatchObject({ data: { balance_cents: 50 }, payment: { network: "stripe", reference: "pi_0" } });
    expect(await topUp(fetch, 50, { headers })).toMatchObject({ error: "payment_replayed" });
    expect(await topUp(fetch, 10_001)).toMatchObject({ error: "invalid_request" });
    expect(world.stripe.paidCents()).toBe(50);
  });

  test("one that is declined stores nothing, and one whose answer is lost is still credited", async () => {
    const rows = rowCounts();
    expect(await topUp(card("spt_declined"), 50)).toMatchObject({
      error: "payment_failed",
      message: expect.stringContaining("declined"),
    });
    expect(rowCounts()).toEqual(rows);
    expect(await topUp(card("spt_reply_lost"), 70)).toMatchObject({ status: 200, data: { balance_cents: 70 } });
  });
});

test("after all that, the books agree with the chains, and no secret is in the log", async () => {
  await world.expectBooksToMatchTheChains();
  expect(world.server.log).not.toMatch(/corral_payer_|sk_test|"level":50/);
});
