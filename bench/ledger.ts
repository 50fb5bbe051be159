/** One paid call through the gateway's path, with no work in the middle, on a small ledger and on a large one. */
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { sql } from "kysely";
import {
  accountOf,
  changeKey,
  DEFAULT_KEY_POLICY,
  dayOf,
  findKey,
  insertKey,
  newSecret,
  openTab,
  topUp,
  verifyLedger,
} from "../src/billing/index.ts";
import type { Context, Service } from "../src/gateway/context.ts";
import { Pace } from "../src/gateway/pace.ts";
import { perform } from "../src/gateway/path.ts";
import { flatPrice } from "../src/gateway/price.ts";
import { Turns } from "../src/sandboxes/index.ts";
import { Store } from "../src/store/store.ts";
import { type Report, summarise, timeMs } from "./report.ts";

const ROUNDS = 2000;
const SANDBOX = "sbench";

/** `rows` transfers of one micro, in the key's own day and month, and a history entry for each pair. */
async function fill(store: Store, keyId: string, rows: number): Promise<void> {
  const [account, day, calls] = [accountOf(keyId), dayOf(Date.now()), rows / 2];
  const numbers = sql`with recursive n (i) as (select 1 union all select i + 1 from n where i < ${calls})`;
  const rest = sql`${account}, 'service:local', 1, ${day}, 1, 0, ${SANDBOX}, 0`;
  const statements = [
    sql`${numbers} insert into transfers select printf('tr_0%012dh', i), 'hold', null, ${rest} from n`,
    sql`${numbers} insert into transfers select printf('tr_0%012dz', i), 'capture', printf('tr_0%012dh', i), ${rest} from n`,
    sql`${numbers} insert into calls (id, key_id, service, action, by_owner, sandbox_id, outcome, charged_micros, created_at_ms)
      select printf('tx_0%012d', i), ${keyId}, 'local', 'sandbox-exec', 0, ${SANDBOX}, 'ok', 1, 0 from n`,
    sql`update balances set debits_posted_micros = debits_posted_micros + ${calls} where account = ${account}`,
    sql`update balances set credits_posted_micros = credits_posted_micros + ${calls} where account = 'service:local'`,
    sql`update spending set spent_micros = spent_micros + ${calls}`,
    sql`update tabs set charged_micros = charged_micros + ${calls}`,
  ];
  for (const statement of statements) await statement.execute(store.db);
}

async function openBooks(rows: number) {
  const folder = mkdtempSync("/var/tmp/corral-bench-");
  const store = await Store.open(join(folder, "corral.db"));
  // The wait for the disk is the same for both, and would hide a difference.
  store.flush = async () => {};
  const secret = newSecret();
  const policy = { ...DEFAULT_KEY_POLICY, daily_limit_cents: 1000, max_call_cents: 5 };
  const { id } = await insertKey(store.db, { name: "bench", secret, isOwner: false, policy }, Date.now());
  await changeKey(store.db, id, { is_prepaid: 1 });
  await topUp(store.db, id, 1e9, Date.now());
  await openTab(store.db, { sandboxId: SANDBOX, keyId: id, service: "local", tariff: null, maxCostMicros: null }, 0);
  const services: Context["services"] = new Map([["local", { category: "compute", isOutside: false } as Service]]);
  const context = {
    store,
    services,
    nowMs: Date.now,
    turns: new Turns(),
    pace: new Pace(),
    runningCalls: new Set(),
  } as Context;
  const plan = async () => ({ service: "local", price: flatPrice(1, ""), run: async () => ({}) });
  async function call(): Promise<void> {
    const caller = await findKey(store.db, secret);
    if (!caller) throw new Error("The key is missing");
    await perform(context, { caller, action: "sandbox-exec", sandboxId: SANDBOX, terms: { max_cost_cents: 1 }, plan });
  }
  await call();
  await fill(store, id, rows);
  const close = () => store.close().then(() => rmSync(folder, { recursive: true }));
  return { store, call, samplesMs: [] as number[], [Symbol.asyncDispose]: close };
}

export async function ledger(report: Report): Promise<void> {
  await using small = await openBooks(1000);
  await using large = await openBooks(1_000_000);
  for (let round = 0; round < ROUNDS; round++) {
    for (const books of [small, large]) books.samplesMs.push(await timeMs(books.call));
  }
  const [ofSmall, ofLarge] = [summarise(small.samplesMs), summarise(large.samplesMs)];
  report.timing("policy, hold and capture, from 1,000 rows", ofSmall);
  report.timing("the same from 1,000,000 rows", ofLarge);
  report.atMost("a million rows / a thousand", ofLarge.medianMs / ofSmall.medianMs, 2);
  const verifyMs = await timeMs(async () => {
    const { faults } = await large.store.transact(verifyLedger);
    if (faults.length > 0) throw new Error(faults.join("; "));
  });
  report.figure("verifying a million rows", verifyMs / 1000, "s");
}
