/** Cases of selling.test.ts, whose chains they share: credentials that must buy nothing. */
import { setTimeout as sleep } from "node:timers/promises";
import { decodePaymentRequiredHeader } from "@x402/core/http";
import fc from "fast-check";
import { Challenge, Credential } from "mppx";
import { SignatureEnvelope, TxEnvelopeTempo } from "ox/tempo";
import { expect, test } from "vitest";
import { newWallet } from "../../scripts/payments/chains.ts";
import { x402Fetch } from "../../scripts/payments/clients.ts";
import { openVault } from "../../src/server/home-files.ts";
import { CLIENTS, payersIn } from "./payers.ts";
import { DOLLAR, ownKey } from "./world.ts";

const recode = (text, change) => {
  const value = JSON.parse(atob(text));
  change(value);
  return btoa(JSON.stringify(value));
};

export function refusesBadCredentials(world) {
  const { buy, credentialFor } = world;
  const { payer, rowCounts, topUp } = payersIn(world);

  test("an expired credential is refused", async () => {
    const payers = [];
    for (const client of CLIENTS) payers.push(await payer(client));
    // The server's own challenges, made as if it had been set to let them run out soon.
    const { headers } = await topUp(fetch, 1);
    const secretKey = openVault(`${world.server.home}/vault.key`).sign("payment challenges");
    const expires = new Date(Date.now() + 15_000).toISOString();
    const challenges = Challenge.fromHeadersList(headers).map(({ id: _, ...rest }) =>
      Challenge.from({ ...rest, expires, secretKey }),
    );
    const shortLived = {
      "www-authenticate": challenges.map(Challenge.serialize).join(", "),
      "payment-required": recode(headers.get("payment-required"), ({ accepts }) =>
        Object.assign(accepts[0], { maxTimeoutSeconds: 10 }),
      ),
    };
    const stale = (send) => (input, init) => {
      const request = new Request(input, init);
      const isPaid = request.headers.has("payment-authorization") || request.headers.has("payment-signature");
      return isPaid ? send(request) : Promise.resolve(new Response("", { status: 402, headers: shortLived }));
    };
    const credentials = await Promise.all(
      payers.map(({ through }) =>
        credentialFor(
          (send) => through(stale(send)),
          (send) => topUp(send, 1),
        ),
      ),
    );
    await sleep(Date.parse(expires) - Date.now());
    const rows = rowCounts();
    for (const headers of credentials) {
      expect(await topUp(fetch, 1, { headers })).toMatchObject({
        error: "payment_invalid",
        message: expect.stringMatching(/expired/i),
      });
    }
    expect(rowCounts()).toEqual(rows);
  });

  test("a transaction on Tempo that its sender did not sign, or that is for another chain, is refused", async () => {
    const { through, wallet } = await payer(CLIENTS[2]);
    const real = Credential.deserialize(
      (await credentialFor(through, (send) => topUp(send, 1)))["payment-authorization"],
    );
    const { signature, from, ...unsigned } = TxEnvelopeTempo.deserialize(real.payload.signature);
    const elsewhere = { ...unsigned, chainId: 4217 };
    const forgeries = [
      TxEnvelopeTempo.serialize(unsigned, {
        signature: { type: "keychain", version: "v2", userAddress: from, inner: signature },
      }),
      TxEnvelopeTempo.serialize(
        { ...unsigned, feePayerSignature: null },
        { signature, format: "feePayer", sender: from },
      ),
      TxEnvelopeTempo.serialize(elsewhere, {
        signature: SignatureEnvelope.from(await wallet.sign({ hash: TxEnvelopeTempo.getSignPayload(elsewhere) })),
      }),
    ];
    const rows = rowCounts();
    for (const forged of forgeries) {
      expect(TxEnvelopeTempo.deserialize(forged).from).toBe(from);
      const headers = {
        "payment-authorization": Credential.serialize({ ...real, payload: { ...real.payload, signature: forged } }),
      };
      expect(await topUp(fetch, 1, { headers })).toMatchObject({
        error: "payment_invalid",
        message: expect.stringContaining("own key"),
      });
    }
    expect(rowCounts()).toEqual(rows);
  });

  test("a credential for another chain, token or payee is refused, however it is labelled", async () => {
    const wallet = await world.plain.fundedWallet(DOLLAR);
    const elsewhere = [{ network: "eip155:1" }, { asset: newWallet().address }, { payTo: newWallet().address }];
    const [ours] = decodePaymentRequiredHeader((await topUp(fetch, 1)).headers.get("payment-required")).accepts;
    const rows = rowCounts();
    for (const change of elsewhere) {
      const misled = (send) => async (request) => {
        const reply = await send(request);
        if (reply.status !== 402) return reply;
        const required = recode(reply.headers.get("payment-required"), ({ accepts }) =>
          Object.assign(accepts[0], change),
        );
        return new Response("", { status: 402, headers: { "payment-required": required } });
      };
      const chain = { chainId: change.network ? 1 : 31_337, asset: change.asset ?? world.plain.asset };
      const signed = await credentialFor(
        (send) => x402Fetch(chain, wallet, misled(send)),
        (send) => topUp(send, 1),
      );
      const relabelled = {
        "payment-signature": recode(signed["payment-signature"], (value) => (value.accepted = ours)),
      };
      for (const headers of [signed, relabelled])
        expect(await topUp(fetch, 1, { headers })).toMatchObject({ error: "payment_invalid" });
    }
    expect(rowCounts()).toEqual(rows);
  });

  test("a payment made under MPP cannot be spent again under x402", async () => {
    const { through } = await payer(CLIENTS[1]);
    const headers = await credentialFor(through, (send) => topUp(send, 1));
    const { signature, type: _, ...authorization } = Credential.deserialize(headers["payment-authorization"]).payload;
    const [accepted] = decodePaymentRequiredHeader((await topUp(fetch, 1)).headers.get("payment-required")).accepts;
    authorization.nonce = `0x${authorization.nonce.slice(2).toUpperCase()}`;
    const asX402 = {
      "payment-signature": btoa(JSON.stringify({ x402Version: 2, accepted, payload: { authorization, signature } })),
    };
    expect(await topUp(fetch, 1, { headers })).toMatchObject({ status: 200 });
    expect(await topUp(fetch, 1, { headers: asX402 })).toMatchObject({ error: "payment_replayed" });
    expect(await topUp(fetch, 1, { headers: { ...headers, ...asX402 } })).toMatchObject({ error: "invalid_request" });
  });

  test("a flood of unpaid, malformed and mangled requests gets clear refusals, and stores nothing", async () => {
    const real = [];
    for (const client of CLIENTS)
      real.push(...Object.entries(await credentialFor((await payer(client)).through, (send) => topUp(send, 2))));
    const base64 = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
    const mangled = fc
      .tuple(fc.constantFrom(...real), fc.nat(), fc.jsonValue({ maxDepth: 2 }))
      .map(([[name, text], place, junk]) => {
        const scheme = name === "payment-authorization" ? "Payment " : "";
        const value = JSON.parse(Buffer.from(text.slice(scheme.length), "base64").toString());
        const fields = (object) =>
          Object.entries(object).flatMap(([key, inner]) => [
            [object, key],
            ...(inner && typeof inner === "object" ? fields(inner) : []),
          ]);
        const [object, key] = fields(value)[place % fields(value).length];
        object[key] = junk;
        return { [name]: scheme ? scheme + base64(value) : Buffer.from(JSON.stringify(value)).toString("base64") };
      });
    const junk = fc.dictionary(
      fc.constantFrom("payment-signature", "payment-authorization", "x-payment"),
      fc.oneof(
        fc.string({ minLength: 1 }),
        fc.base64String(),
        fc.jsonValue().map((value) => `Payment ${base64(value)}`),
      ),
      { maxKeys: 1, noNullPrototype: true },
    );
    const rows = rowCounts();
    // A mangled one is for another amount too, so that none passes where the junk lands in a field that means nothing.
    for (const headers of fc.sample(fc.oneof(mangled, junk), { seed: 8, numRuns: 300 })) {
      const reply = await topUp(fetch, 1, { headers, key: ownKey() });
      expect(reply, JSON.stringify(headers)).toMatchObject({
        status: 402,
        error: expect.stringMatching(/^payment_(required|invalid)$/),
      });
      expect(reply.message.length).toBeLessThan(400);
    }
    const requests = [
      ["sandbox-create"],
      ["create_session"],
      ["sandbox-create", { network: "public" }],
      ["sandbox-exec", { sandbox_id: "s1", command: "id" }],
      ["no-such"],
    ];
    const replies = await Promise.all(Array.from({ length: 200 }, (_, index) => buy(fetch, ...requests[index % 5])));
    expect(replies.slice(0, 5).map(({ status }) => status)).toEqual([402, 402, 403, 401, 400]);
    expect(await buy(fetch, "sandbox-create", { env: { A: "a".repeat(2 ** 21) } })).toMatchObject({
      error: "body_too_large",
    });
    expect(rowCounts()).toEqual(rows);
  });
}
