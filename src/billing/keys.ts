import { createHash, randomBytes } from "node:crypto";
import { CorralError } from "../contract/errors.ts";
import { newId } from "../contract/ids.ts";
import { EVERY, type KeyPolicy, NEW_KEY_POLICY } from "../contract/keys.ts";
import type { KeyRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

export interface Key extends Omit<KeyRow, "policy"> {
  policy: KeyPolicy;
}

const PREFIX = "corral_";

export const OWNER_POLICY: KeyPolicy = {
  ...NEW_KEY_POLICY,
  ...{ categories: [EVERY], services: [EVERY], secrets: [EVERY], isolation: "container" },
  ...{ monthly_limit_cents: null, max_requests_per_minute: null },
};
export const DEFAULT_KEY_POLICY: KeyPolicy = { ...NEW_KEY_POLICY, monthly_limit_cents: 10_000, secrets: [EVERY] };

export const newSecret = (): string => PREFIX + randomBytes(20).toString("hex");

/** The prefix is left out, so that an edge can accept the same key under the prefix that its clients insist on. */
const hashOf = (secret: string): string => createHash("sha256").update(secret.slice(PREFIX.length)).digest("hex");

/** A rule that was added after the key was made has its default. */
const keyOf = (row: KeyRow): Key => ({ ...row, policy: { ...NEW_KEY_POLICY, ...JSON.parse(row.policy) } });

/** The expiry has a column too, for the timer that looks for it. */
const columnsOf = (policy: KeyPolicy) => ({
  policy: JSON.stringify(policy),
  expires_at_ms: policy.expires_at === null ? null : Date.parse(policy.expires_at),
});

export function stateOf(key: Key, nowMs: number): "active" | "revoked" | "expired" {
  if (key.revoked_at_ms !== null) return "revoked";
  return key.expires_at_ms !== null && key.expires_at_ms <= nowMs ? "expired" : "active";
}

async function keyWhere(db: Db, column: "id" | "name" | "hash", value: string): Promise<Key | undefined> {
  const row = await db.selectFrom("keys").selectAll().where(column, "=", value).executeTakeFirst();
  return row && keyOf(row);
}

export async function findKey(db: Db, secret: string): Promise<Key | undefined> {
  return secret.startsWith(PREFIX) ? keyWhere(db, "hash", hashOf(secret)) : undefined;
}

export const findKeyNamed = (db: Db, name: string): Promise<Key | undefined> => keyWhere(db, "name", name);

export async function readKey(db: Db, by: "id" | "name", value: string): Promise<Key> {
  const key = await keyWhere(db, by, value);
  if (key) return key;
  throw new CorralError("key_not_found", `There is no key ${value}. \`corral keys list\` shows them.`);
}

/** Payers are left out: there may be one for every call. */
export async function listKeys(db: Db): Promise<Key[]> {
  return (await db.selectFrom("keys").selectAll().where("is_payer", "=", 0).orderBy("name").execute()).map(keyOf);
}

/** Every payer whose policy has not been changed by itself gets the new one. */
export async function changePayers(tx: Db, from: KeyRow["id"], policy: KeyPolicy): Promise<void> {
  const before = tx.selectFrom("keys").select("policy").where("id", "=", from);
  await tx.updateTable("keys").set(columnsOf(policy)).where("is_payer", "=", 1).where("policy", "=", before).execute();
}

/** Deletes a payer's key with its history, unless a payment or a bill names it. */
export async function forgetKey(tx: Db, id: string): Promise<void> {
  for (const table of ["payments", "tabs", "builds", "key_secrets"] as const) {
    if (await tx.selectFrom(table).select("key_id").where("key_id", "=", id).limit(1).executeTakeFirst()) return;
  }
  for (const table of ["calls", "receipts"] as const) await tx.deleteFrom(table).where("key_id", "=", id).execute();
  await tx.deleteFrom("balances").where("account", "=", `key:${id}`).execute();
  await tx.deleteFrom("keys").where("id", "=", id).execute();
}

export interface KeyDefinition {
  name: string;
  secret: string;
  isOwner: boolean;
  policy: KeyPolicy;
}

export async function insertKey(db: Db, { name, secret, isOwner, policy }: KeyDefinition, nowMs: number): Promise<Key> {
  const row: KeyRow = {
    ...{ id: newId("key_"), name, hash: hashOf(secret), is_owner: isOwner ? 1 : 0, is_prepaid: 0, is_payer: 0 },
    ...{ ...columnsOf(policy), revoked_at_ms: null, created_at_ms: nowMs },
  };
  const insertion = db.insertInto("keys").values(row);
  const done = await insertion.onConflict((conflict) => conflict.column("name").doNothing()).executeTakeFirst();
  if (done.numInsertedOrUpdatedRows) return keyOf(row);
  throw new CorralError("already_exists", `There is already a key ${name}. Choose another name, or rotate that key.`);
}

export type KeyChanges = Partial<
  Pick<Key, "policy" | "is_prepaid" | "is_payer" | "revoked_at_ms"> & { secret: string }
>;

export async function changeKey(db: Db, id: string, { policy, secret, ...rest }: KeyChanges): Promise<Key> {
  const columns = { id, ...rest, ...(policy && columnsOf(policy)), ...(secret && { hash: hashOf(secret) }) };
  return keyOf(await db.updateTable("keys").set(columns).where("id", "=", id).returningAll().executeTakeFirstOrThrow());
}

/** Makes the key, or gives the one of that name this secret and leaves the rest of it alone. */
export async function ensureKey(db: Db, definition: KeyDefinition): Promise<void> {
  // Or two servers that start at once would both find none.
  if (!db.isTransaction) return db.transaction().execute((tx) => ensureKey(tx, definition));
  const known = await keyWhere(db, "name", definition.name);
  await (known ? changeKey(db, known.id, { secret: definition.secret }) : insertKey(db, definition, Date.now()));
}
