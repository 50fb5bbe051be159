import fc from "fast-check";
import { expect, test } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { modelledGateway } from "../support/gateway.ts";
import { isOnPostgres } from "../support/stores.ts";

const WALLET = "0xpayer";
/** What settling does: whether the money moves now, later or never, and what is answered, if anything. */
const FATES = [
  "settles",
  "refused",
  "lands unanswered",
  "lands later",
  "lands despite refusal",
  "dies after landing",
  "dies",
];

/** A chain made of a map, for thousands of steps and a death at any of them. Real ones are in test/payments. */
function modelledRails() {
  const chain = { landed: new Map(), later: [], fate: "settles", hasExpired: false, onHang: () => {} };
  const rails = {
    challenge: async () => ({ "payment-required": "yes" }),
    look: async ({ claim }) =>
      chain.landed.has(claim)
        ? { state: "settled", reference: claim }
        : {
            state: chain.hasExpired ? "failed" : "unknown",
            because: "not there",
            isFinal: chain.hasExpired || undefined,
          },
    read: async ({ text: claim }, { amountMicros }) => ({
      ...{ claim, network: "model", payer: WALLET, settleByMs: Date.now() + 1e6, receiptHeaders: () => ({}) },
      verify: async () => ({ trace: { claim }, fundsMicros: undefined }),
      async settle() {
        const { fate } = chain;
        const land = () => chain.landed.set(claim, amountMicros);
        expect(chain.landed.has(claim)).toBe(false);
        if (/settles|unanswered|after landing/.test(fate)) land();
        if (/later|despite/.test(fate)) chain.later.push(land);
        if (fate.startsWith("dies")) await new Promise(() => chain.onHang());
        if (fate === "settles") return { state: "settled", reference: claim };
        return { state: fate.includes("refus") ? "failed" : "unknown", because: "as planned" };
      },
    }),
  };
  return { chain, payments: { isSelling: true, maxTopUpMicros: 1e8, sellers: new Map(), rails: async () => rails } };
}

const step = fc.record({
  action: fc.constantFrom("sandbox-create", "sandbox-exec", "sandbox-terminate", "create_session", "top-up"),
  payer: fc.constantFrom(undefined, "a", "b"),
  /** Undefined draws on the balance, and the few others repeat. */
  credential: fc.option(fc.nat(30), { nil: undefined }),
  work: fc.constantFrom("work", "work", "work", "fail", "hang"),
  fate: fc.constantFrom("settles", "settles", ...FATES),
  passMs: fc.constantFrom(0, 2000, 100_000),
});

test("whatever fails or dies and when, the ledger has exactly what the chain has, and nothing is done unpaid", async () => {
  const property = fc.asyncProperty(fc.array(step, { minLength: 5, maxLength: 20 }), async (steps) => {
    const { chain, payments } = modelledRails();
    await using model = await modelledGateway({ payments });
    await model.gateway.payments.start();
    const sandboxIds = {};
    async function passTime(ms) {
      model.pass(ms);
      await model.gateway.tick();
      await model.gateway.payments.reconcile();
    }

    for (const { action, payer, credential, work, fate, passMs } of steps) {
      const { gateway, provider } = model;
      const secret = payer && `corral_payer_${payer.repeat(32)}`;
      const request = model.request(
        { max_cost_cents: 5 },
        (await gateway.payments.stranger(secret)) ?? (await gateway.authenticate(secret, { mayBeUnpaid: true })),
      );
      const visit = {
        url: "",
        proof: credential === undefined ? undefined : { protocol: "x402", text: `${credential}` },
      };
      const params = action.includes("create")
        ? {}
        : { sandbox_id: sandboxIds[payer] ?? "none", ...(action === "sandbox-exec" && { command: "true" }) };
      [provider.next, chain.fate] = [work, fate];
      const death = new Promise((resolve) => (provider.onHang = chain.onHang = () => resolve("died")));
      const call = (async () =>
        action === "top-up"
          ? gateway.payments.topUp(request, visit, 3)
          : gateway.payments.run(request, visit, { service: "local", action, params }))();
      const ending = await Promise.race([
        death,
        call.catch((error) => (error instanceof CorralError ? error : Promise.reject(error))),
      ]);
      provider.next = "work";
      if (ending === "died") await model.restart();
      if (ending.receipt?.payment) expect(chain.landed.has(`${credential}`)).toBe(true);
      if (ending.receipt && action === "sandbox-create") sandboxIds[payer] = ending.receipt.data.sandbox_id;
      await passTime(passMs);
      expect((await model.gateway.books.verify(model.owner)).faults).toEqual([]);
    }

    for (const land of chain.later) land();
    chain.hasExpired = true;
    await passTime(4_000_000);
    await model.gateway.closeAll();
    const { db } = model.store;
    const balances = await db.selectFrom("balances").selectAll().where("period", "=", "prepaid").execute();
    const paidMicros = [...chain.landed.values()].reduce((total, micros) => total + micros, 0);
    expect(balances.find(({ account }) => account === "funding")?.debits_posted_micros ?? 0).toBe(paidMicros);
    expect(await db.selectFrom("payments").select("id").where("check_at_ms", "is not", null).execute()).toEqual([]);
    expect(await model.gateway.books.verify(model.owner)).toMatchObject({ faults: [], held_cents: 0 });
  });
  await fc.assert(property, { seed: 8, numRuns: isOnPostgres() ? 5 : 40 });
}, 300_000);
