import { createServer } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "csv-parse/sync";
import Database from "libsql";
import { Webhook } from "standardwebhooks";
import { expect, test } from "vitest";
import { cliWith } from "../cli/support.ts";
import { Api } from "../support/api.ts";
import { decoy } from "../support/decoys.ts";
import { until, useServer } from "../support/server.ts";

const server = useServer();
const api = new Api(server);
const { corral, json, script } = cliWith(() => ({ CORRAL_HOME: server.home }));

test("a waiting sandbox is billed the floor, and a busy one its CPU, in items that outlive it", async () => {
  const waiting = await api.create();
  await waiting.start("sleep 600");
  await sleep(6000);
  await waiting.close();
  const busy = await api.create();
  await busy.sh(["python3", "-c", "sum(range(50_000_000))"]);
  await busy.close();
  const vcpusOf = async (box) => {
    const { items, total_cents } = await json("cost", box.id);
    expect(items.reduce((sum, { cents }) => sum + cents, 0)).toBeCloseTo(total_cents, 6);
    expect(total_cents).toBe((await box.info()).cost_cents);
    return items[0].quantity / (items[1].quantity / 4);
  };
  expect(await vcpusOf(waiting)).toBeCloseTo(0.05, 6);
  expect(await vcpusOf(busy)).toBeGreaterThan(0.06);
});

test("an owner hands out a key, and then sees, filters and exports what it did", async () => {
  const made = await script(`set -e
eval "$(corral keys create Worker --categories compute --monthly-limit-cents 6 --expires 30d --max-lifetime 1h --env)"
corral account --json`);
  expect(JSON.parse(made.stdout)).toMatchObject({ key_name: "worker", policy: { max_lifetime_ms: 3_600_000 } });
  const agent = new Api(server, (await json("keys", "rotate", "worker")).key);
  const box = await agent.create({ billing: "one_off" });
  const tricky = ['=HYPERLINK("x")', 'a,"b"\nü'];
  for (const intent of [...tricky, "too much"]) await box.tryExec("echo hi", { intent });
  expect((await corral(["ls", "--key", "*"])).stdout).toMatch(new RegExp(`${box.id} +running +worker`));
  expect(await corral(["kill", box.id])).toMatchObject({ code: 0 });

  const history = async (...flags) => (await json("history", "--key", "worker", ...flags)).entries;
  expect(await history("--action", "sandbox-exec", "--outcome", "ok")).toMatchObject(
    tricky
      .toReversed()
      .map((intent) => ({ intent, key_name: "worker", detail: "echo hi", price_cents: 1, charged_cents: 1 })),
  );
  expect(await history("--outcome", "refused")).toMatchObject([{ error: "monthly_limit", duration_ms: 0 }]);
  expect([await history("--until", "2020-01-01"), await history("--service", "modal")]).toEqual([[], []]);
  const all = await history("--all", "--since", "2020-01-01");
  expect(all).toHaveLength(5);
  const rows = parse((await corral(["history", "--key", "worker", "--csv"])).bytes, { bom: true, columns: true });
  expect(rows.map((row) => row.transaction_id)).toEqual(all.map((entry) => entry.transaction_id));
  expect(rows.slice(2, 4).map((row) => row.intent)).toEqual([tricky[1], `'${tricky[0]}`]);

  expect((await json("cost", box.id)).items.map(({ item, quantity, cents }) => `${item} ${quantity} ${cents}`)).toEqual(
    ["sandbox-create 1 3", "sandbox-exec 2 2", "sandbox-terminate 1 1"],
  );
  expect((await json("usage", "--by", "key,service")).rows).toContainEqual({
    key_name: "worker",
    service: "local",
    spent_cents: 6,
  });
  expect((await corral(["usage", "--by", "key", "--key", "worker", "--csv"])).stdout).toBe(
    "key_name,spent_cents\nworker,6\n",
  );
  expect(await agent.ok("GET", "/usage?key=*&by=key")).toMatchObject({
    rows: [{ key_name: "worker" }],
    total_cents: 6,
  });
  expect((await json("keys", "update", "worker", "--monthly-limit-cents", "none")).remaining_cents).toBeNull();
  await corral(["keys", "revoke", "worker"]);
  expect((await corral(["keys", "list"])).stdout).toMatch(/worker +revoked +6 cents/);
});

test("a day that does not exist is no expiry, and a key that has expired is not said to be able to spend", async () => {
  const create = (day) => corral(["keys", "create", "late", "--expires", day]);
  expect((await create("2099-02-31")).stderr).toContain("a date such as");
  expect((await create("2020-01-01")).stderr).toContain("It has expired");
});

test("an export has every entry, past any page", async () => {
  const agent = await api.withNewKey();
  for (let batch = 0; batch < 11; batch++) await Promise.all(Array.from({ length: 50 }, () => agent.buy("nonsense")));
  const { entries } = await agent.ok("GET", "/history/export?format=json");
  expect(new Set(entries.map(({ transaction_id }) => transaction_id)).size).toBe(550);
  expect(await (await agent.raw("GET", "/history/export?outcome=ok")).text()).toMatch(/^transaction_id,.*\r\n$/);
});

test("the owner is told of thresholds once each, signed, though the receiver fails and the server restarts", async () => {
  const secret = `whsec_${btoa("a secret of enough length")}`;
  const [attempts, events] = [[], []];
  const receiver = createServer(async (request, response) => {
    const { data } = new Webhook(secret).verify(Buffer.concat(await request.toArray()), request.headers);
    const isOurs = data.key_name === agent.name;
    const fails = isOurs && attempts.push(request.headers["webhook-id"]) === 1;
    if (isOurs && !fails) events.push(data);
    response.writeHead(fails ? 503 : 204).end();
  });
  const agent = await api.withNewKey({ monthly_limit_cents: 5.5 });
  const env = {
    CORRAL_WEBHOOK_URL: `http://127.0.0.1:${(await decoy(receiver)).port}/`,
    CORRAL_WEBHOOK_SECRET: secret,
  };
  await server.restart(env);
  const box = await agent.sandbox({ billing: "one_off" });
  await until(() => attempts.length === 1, "the first attempt");
  await server.restart(env);
  await until(() => events.length === 1, "the second");
  expect(attempts[1]).toBe(attempts[0]);
  for (const _ of [1, 2, 3]) await box.tryExec("true");
  await until(() => events.length === 2, "the refusal's");
  await sleep(2500);
  expect(events).toMatchObject([
    { limit: "monthly", percent: 50, spent_cents: 3, limit_cents: 5.5, refused: false },
    { percent: 100, spent_cents: 4, held_cents: 1, refused: true },
  ]);
  await server.restart();
});

test("ledger verify passes on sound books, and fails on a changed database", async () => {
  expect(await corral(["ledger", "verify"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("The books balance"),
  });
  const database = new Database(join(server.home, "corral.db"));
  database.exec("pragma busy_timeout = 5000; update balances set debits_posted_micros = 0");
  database.close();
  expect(await corral(["ledger", "verify"])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("do not add up"),
  });
});
