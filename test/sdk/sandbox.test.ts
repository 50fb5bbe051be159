import { describe, expect, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { useServer, WITH_POOL } from "../support/server.ts";
import { codeOf, failureOf, TRANSPORTS } from "./support.ts";

const server = useServer({ env: WITH_POOL });

describe.each(TRANSPORTS)("over %s", (name, transport) => {
  const connect = (apiKey = server.key) => new Corral({ ...transport, url: server.url, apiKey });

  test("a sandbox is created, found again and closed by its block", async () => {
    const client = connect();
    let id: string;
    {
      await using sandbox = await Sandbox.create({
        client,
        vcpus: 1,
        memoryMib: 512,
        maxCostCents: 5,
        env: { myVariable: "set" },
        metadata: { someLabel: name, other_label: "x" },
        files: { "hello.txt": "hello ", "bytes.bin": Uint8Array.of(65) },
      });
      id = sandbox.id;
      expect(await sandbox.info()).toMatchObject({
        sandboxId: id,
        state: "running",
        billing: "session",
        memoryMib: 512,
        maxCostCents: 5,
        metadata: { someLabel: name, other_label: "x" },
      });
      const again = await Sandbox.connect(id, { url: server.url, apiKey: server.key });
      expect((await again.exec("cat hello.txt bytes.bin; echo $myVariable")).stdout).toBe("hello Aset\n");
      expect((await Sandbox.list({ client })).map((info) => info.sandboxId)).toEqual([id]);
    }
    expect(await Sandbox.list({ client })).toEqual([]);
    expect(await Sandbox.list({ client, state: "all", limit: 1 })).toMatchObject([{ sandboxId: id, state: "ended" }]);
  });

  test("update changes the cap and the lifetime, and close settles once", async () => {
    const sandbox = await Sandbox.create({ client: connect(), maxCostCents: 5 });
    const before = await sandbox.info();
    const after = await sandbox.update({ maxCostCents: 7.5, lifetimeMs: 60_000 });
    expect(after.maxCostCents).toBe(7.5);
    expect(Date.parse(after.expiresAt)).toBeLessThan(Date.parse(before.expiresAt));

    const closed = await sandbox.close();
    expect(closed).toMatchObject({ state: "ended", chargedCents: closed.costCents });
    expect(await sandbox.close()).toMatchObject({ chargedCents: 0, costCents: closed.costCents });
    expect(await codeOf(sandbox.exec("true"))).toBe("sandbox_ended");
  });

  test("a one-off's receipts add up in the history and the account", async () => {
    const client = connect();
    const before = await client.account();
    const sandbox = await Sandbox.create({ client, billing: "one_off", intent: "adding up" });
    const first = await sandbox.exec("true");
    const second = await sandbox.exec("true", { onStdout: () => {} });
    const charges = [sandbox.receipt, first, second, await sandbox.close()];
    expect(charges.map((charge) => charge?.chargedCents)).toEqual([3, 1, 1, 1]);
    expect((await client.account()).spentCents).toBeCloseTo(before.spentCents + 6, 4);

    const page = await client.history({ sandboxId: sandbox.id, limit: 2 });
    const rest = await client.history({ sandboxId: sandbox.id, cursor: page.nextCursor ?? "" });
    const paid = [...page.entries, ...rest.entries].filter((entry) => entry.chargedCents > 0).reverse();
    expect(paid.map((entry) => entry.transactionId)).toEqual(charges.map((charge) => charge?.transactionId));
    expect(paid[0]?.intent).toBe("adding up");
  });

  test("quote, and run with its refusal and its receipt", async () => {
    const client = connect();
    expect((await client.quote({ action: "sandbox-create" })).priceCents).toBe(3);
    const refusal = await failureOf(client.run({ action: "sandbox-create", maxCostCents: 1 }));
    expect([refusal.code, refusal.priceCents]).toEqual(["over_max", 3]);

    const created = await client.run<{ sandbox_id: string }>({ action: "sandbox-create", maxCostCents: 5 });
    const params = { sandbox_id: created.data.sandbox_id };
    const ended = await client.run({ action: "sandbox-terminate", params, maxCostCents: 1 });
    expect([created.chargedCents, ended.chargedCents]).toEqual([3, 1]);
  });

  test("the server's errors keep their codes", async () => {
    const stranger = connect(`corral_${"0".repeat(40)}`);
    expect((await stranger.health()).instance).toBeTypeOf("string");
    expect(await codeOf(stranger.account())).toBe("unauthorized");
    expect(await codeOf(Sandbox.connect("nosuchsandbox", { client: connect() }))).toBe("sandbox_not_found");
    expect(await codeOf(Sandbox.create({ client: connect(), maxCostCents: Number.NaN }))).toBe("invalid_request");
  });
});
