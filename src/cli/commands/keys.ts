import { snakeKeys } from "../../sdk/casing.ts";
import { type Account, Corral, type IssuedKey, type KeyPolicy } from "../../sdk/node.ts";
import { type JsonFlag, type NetworkFlags, NONE, networkOf } from "../flags.ts";
import { cents, note, print, printJson, printTable, shortTime } from "../output.ts";
import { printVariables, serverUrl } from "./env.ts";

type OutputFlags = JsonFlag & { env?: boolean };
type PolicyFlags = OutputFlags & NetworkFlags & Record<string, unknown>;

function optionsOf({ json: _json, env: _env, network, deny, maxLifetime, expires, ...rest }: PolicyFlags) {
  const given = { ...rest, maxLifetimeMs: maxLifetime, expiresAt: expires };
  const limits = Object.entries(given).map(([name, value]) => [name, value === NONE ? null : value]);
  return { ...(Object.fromEntries(limits) as Partial<KeyPolicy>), network: networkOf({ network, deny }) };
}

const asJson = (account: Account) => snakeKeys({ ...account, policy: snakeKeys(account.policy) });
const centsOrNone = (amount: number | null) => (amount === null ? NONE : cents(amount));

function describe(value: KeyPolicy[keyof KeyPolicy]): string {
  if (Array.isArray(value)) return value.join(", ") || NONE;
  if (value === null || typeof value !== "object") return String(value ?? NONE);
  return describe(value.allow ?? ["public"]) + (value.deny?.length ? `; deny ${describe(value.deny)}` : "");
}

function printAccount(account: Account, flags: JsonFlag): Promise<void> {
  if (flags.json) return printJson(asJson(account));
  const rules = Object.entries(snakeKeys(account.policy) as Record<string, KeyPolicy[keyof KeyPolicy]>);
  return printTable([
    ["Key", `${account.keyName} (${account.state})`],
    [`Spent in ${account.month}`, cents(account.spentCents)],
    ["Spent today", cents(account.spentTodayCents)],
    ["Held", cents(account.heldCents)],
    ...(account.balanceCents === null ? [] : [["Balance", cents(account.balanceCents)]]),
    ["Remaining", account.remainingCents === null ? "no limit" : cents(account.remainingCents)],
    ...rules.flatMap(([name, value]) => (value === null ? [] : [[name, describe(value)]])),
  ]);
}

async function printIssued(issued: IssuedKey, flags: OutputFlags): Promise<void> {
  if (flags.env) return printVariables(await serverUrl(), issued.key, flags);
  if (flags.json) return printJson(asJson(issued));
  await print(issued.key);
  const allowance = issued.remainingCents === null ? "without limit" : `${cents(issued.remainingCents)} now`;
  const standing =
    issued.state === "expired"
      ? `It has expired; to extend it: corral keys update ${issued.keyName} --expires 30d`
      : `It may spend ${allowance}`;
  note(`this key is not shown again. ${standing}`);
}

export const create = async (name: string, flags: PolicyFlags): Promise<void> =>
  printIssued(await new Corral().keys.create(name, optionsOf(flags)), flags);

export const rotate = async (name: string, flags: OutputFlags): Promise<void> =>
  printIssued(await new Corral().keys.rotate(name), flags);

export const update = async (name: string, flags: PolicyFlags): Promise<void> =>
  printAccount(await new Corral().keys.update(name, optionsOf(flags)), flags);

export const show = async (name: string, flags: JsonFlag): Promise<void> =>
  printAccount(await new Corral().keys.get(name), flags);

export const account = async (flags: JsonFlag): Promise<void> => printAccount(await new Corral().account(), flags);

export async function revoke(name: string, flags: JsonFlag): Promise<void> {
  const revoked = await new Corral().keys.revoke(name);
  if (flags.json) return printJson(asJson(revoked));
  note(`revoked ${revoked.keyName}, and paused its sandboxes. To see them: corral ls --key ${revoked.keyName}`);
}

export async function list(flags: JsonFlag): Promise<void> {
  const keys = await new Corral().keys.list();
  if (flags.json) return printJson({ keys: keys.map(asJson) });
  const rows = keys.map(({ keyName, state, spentCents, heldCents, monthlyLimitCents, remainingCents, policy }) => [
    ...[keyName, state, cents(spentCents), cents(heldCents), centsOrNone(monthlyLimitCents)],
    ...[remainingCents === null ? "-" : cents(remainingCents), policy.expiresAt ? shortTime(policy.expiresAt) : "-"],
  ]);
  return printTable([["NAME", "STATE", "SPENT", "HELD", "MONTHLY LIMIT", "REMAINING", "EXPIRES"], ...rows]);
}
