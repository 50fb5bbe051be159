import { snakeKeys } from "../../sdk/casing.ts";
import { Corral, type HistoryEntry } from "../../sdk/node.ts";
import type { JsonFlag } from "../flags.ts";
import { cents, clip, note, printJson, printTable, shortTime } from "../output.ts";

function row(entry: HistoryEntry): string[] {
  return [
    shortTime(entry.createdAt),
    entry.action,
    entry.sandboxId ?? "-",
    entry.error ? `${entry.outcome} (${entry.error})` : entry.outcome,
    `${entry.chargedCents}`,
    clip(entry.detail ?? "", 50),
    clip(entry.intent ?? "", 50),
  ];
}

export async function history(flags: JsonFlag & { limit: number; sandbox?: string; cursor?: string }): Promise<void> {
  const { limit, cursor, sandbox: sandboxId } = flags;
  const { entries, nextCursor } = await new Corral().history({ limit, cursor, sandboxId });
  if (flags.json) return printJson({ entries: entries.map(snakeKeys), next_cursor: nextCursor });
  await printTable([["TIME", "ACTION", "SANDBOX", "OUTCOME", "CENTS", "DETAIL", "INTENT"], ...entries.map(row)]);
  if (nextCursor) note(`for older entries, add --cursor ${nextCursor}`);
}

export async function account(flags: JsonFlag): Promise<void> {
  const account = await new Corral().account();
  if (flags.json) return printJson(snakeKeys(account));
  return printTable([
    ["Key", account.keyName],
    ["Month", account.month],
    ["Spent", cents(account.spentCents)],
    ["Held", cents(account.heldCents)],
    ["Limit", account.monthlyLimitCents === null ? "none" : cents(account.monthlyLimitCents)],
  ]);
}
