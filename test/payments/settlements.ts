/** Cases of selling.test.ts, whose chains they share: settlements that fail, collide or come late. */
import { erc20Abi } from "viem";
import { describe, expect, test } from "vitest";
import { bankOf, clientOn, newWallet } from "../../scripts/payments/chains.ts";
import { facilitatorOn } from "../../scripts/payments/facilitator.ts";
import { Api } from "../support/api.ts";
import { until } from "../support/server.ts";
import { CLIENTS, payersIn } from "./payers.ts";
import { CENT, ownKey } from "./world.ts";

export function survivesBadSettlements(world) {
  const { buy, credentialFor } = world;
  const { payer, paidSandbox, topUp } = payersIn(world);

  describe("if settlement fails, the work is undone", () => {
    /** The payer moves its money between the check and the settlement. */
    function drainAtSettlement(wallet) {
      world.onSettle = async (settle) => {
        world.onSettle = undefined;
        const client = clientOn(world.plain, wallet);
        await client.request({ method: "anvil_setBalance", params: [wallet.address, "0xde0b6b3a7640000"] });
        const args = [newWallet().address, BigInt(await world.plain.balanceOf(wallet.address))];
        const hash = await client.writeContract({
          address: world.plain.asset,
          abi: erc20Abi,
          functionName: "transfer",
          args,
        });
        await client.waitForTransactionReceipt({ hash });
        return settle();
      };
    }

    test("a create leaves no sandbox and no key", async () => {
      const { pay, wallet } = await payer();
      const before = await world.earned();
      drainAtSettlement(wallet);
      const reply = await buy(pay, "sandbox-create");
      expect(reply).toMatchObject({ status: 402, error: "payment_failed" });
      expect([reply.key, await world.sandboxes(), await world.earned()]).toEqual([undefined, [], before]);
    });

    test("a key that its payer made up opens nothing", async () => {
      const [{ pay, wallet }, key] = [await payer(), ownKey()];
      drainAtSettlement(wallet);
      expect(await buy(pay, "sandbox-create", {}, { key })).toMatchObject({ error: "payment_failed" });
      const api = new Api(world.server, key);
      expect(await api.call("POST", "/estimate", { hours: 1 })).toMatchObject({ error: "credits_required" });
      expect((await api.ok("GET", "/payments")).payments).toMatchObject([{ state: "failed" }]);
    });

    test("a top-up's twin is not told that it succeeded", async () => {
      const { pay, wallet } = await payer();
      const options = { key: ownKey(), headers: { "idempotency-key": "twin" } };
      drainAtSettlement(wallet);
      const drain = world.onSettle;
      let twin;
      world.onSettle = (settle) => {
        twin = topUp(fetch, 1, options);
        return drain(settle);
      };
      expect(await topUp(pay, 1, options)).toMatchObject({ error: "payment_failed" });
      expect(await twin).toMatchObject({ error: "payment_required" });
    });

    test("a fork leaves its parent", async () => {
      const { pay, wallet, through } = await payer();
      const { key, data } = await buy(pay, "create_session", {}, { rest: { max_cost_cents: 0.1 } });
      const { sandbox_id } = data;
      const fork = (send, headers) => buy(send, "fork", { sandbox_id }, { key, headers });
      const headers = await credentialFor(through, fork);
      drainAtSettlement(wallet);
      expect(await fork(fetch, headers)).toMatchObject({ error: "payment_failed" });
      expect(await world.sandboxes()).toMatchObject([{ sandbox_id }]);
      await buy(fetch, "close", { sandbox_id }, { key });
    });

    test("a command's output is withheld, and its sandbox ends", async () => {
      const { pay, wallet } = await payer();
      const { exec, api } = await paidSandbox(pay);
      drainAtSettlement(wallet);
      const reply = await exec(pay, "echo the answer | tee kept");
      expect(reply).toMatchObject({ error: "payment_failed" });
      expect([reply.data, await world.sandboxes()]).toEqual([undefined, []]);
      expect(await api.account()).toMatchObject({ spent_cents: 4, held_cents: 0, balance_cents: 0 });
    });
  });

  test("payments at once all settle, even at a facilitator whose own transactions collide", async () => {
    const careless = facilitatorOn(world.plain, bankOf(2, false));
    const { pay } = await payer();
    const [together, answers] = [[], []];
    world.onSettle = async (_settle, ...args) => {
      await new Promise((go) => {
        if (together.push(go) >= 5) for (const each of together) each();
      });
      answers.push(await careless.settle(...args));
      return answers.at(-1);
    };
    const replies = await Promise.all(Array.from({ length: 5 }, () => topUp(pay, 1)));
    expect(answers.some(({ success }) => !success)).toBe(true);
    expect(replies.map(({ status }) => status)).toEqual([200, 200, 200, 200, 200]);
  });

  test("the chain has the last word over a facilitator that says no, or nothing", async () => {
    const { pay } = await payer();
    world.onSettle = async (settle) => ({
      ...(await settle()),
      success: false,
      errorReason: "unexpected",
      transaction: "",
    });
    expect(await topUp(pay, 1)).toMatchObject({ status: 200, data: { balance_cents: 1 } });

    let settleLate;
    world.onSettle = async (settle) => {
      settleLate = settle;
      return { success: false, errorReason: "settlement_pending", transaction: "", network: "eip155:31337" };
    };
    const pending = await buy(pay, "sandbox-create");
    expect(pending).toMatchObject({ status: 504, error: "payment_pending", payment: { reference: null } });
    expect(await world.sandboxes()).toEqual([]);
    const api = new Api(world.server, pending.key);
    expect((await api.ok("GET", "/payments")).payments).toMatchObject([{ state: "unknown" }]);
    const { transaction } = await settleLate();
    await until(async () => (await api.account()).balance_cents === 4, "the late payment to be credited");
    expect(await api.history()).toMatchObject([
      { outcome: "failed", charged_cents: 0, payment_reference: transaction },
    ]);
  });

  test("a payer that goes away while its payment settles gets the money with its next", async () => {
    const { pay, through } = await payer();
    const leaving = new AbortController();
    world.onSettle = (settle) => {
      leaving.abort();
      return settle();
    };
    await expect(
      buy(
        through((request) => fetch(request, { signal: leaving.signal })),
        "sandbox-create",
      ),
    ).rejects.toThrow();
    const lastCall = async () => (await world.owner.history("?key=*&limit=1"))[0];
    await until(async () => (await lastCall()).outcome !== "running", "the call to end");
    expect([(await lastCall()).error, await world.sandboxes()]).toEqual(["aborted", []]);
    expect((await topUp(pay, 1)).data.balance_cents).toBe(5);
  });

  test("work that outlasts its credential has it settled meanwhile", async () => {
    const { pay } = await payer(CLIENTS[2]);
    const { exec, api, sandbox_id } = await paidSandbox(pay);
    const before = await world.earned();
    const slow = exec(pay, "until [ -e go ]; do sleep 0.1; done; echo done");
    await until(async () => (await world.earned()) === before + CENT, "it to be settled while it runs");
    await api.ok("PUT", `/sandboxes/${sandbox_id}/files/content?path=go`, undefined, { body: "" });
    expect(await slow).toMatchObject({ status: 200, data: { stdout: "done\n" }, charged_cents: 1 });
    expect((await api.account()).balance_cents).toBe(0);
  });
}
