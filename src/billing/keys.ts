import { createHash, randomBytes } from "node:crypto";
import { newId } from "../contract/ids.ts";
import type { KeyRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

export type Key = KeyRow;

const PREFIX = "corral_";

export const newSecret = (): string => PREFIX + randomBytes(20).toString("hex");

/** The prefix is left out, so that an edge can accept the same key under the prefix that its clients insist on. */
const hashOf = (secret: string): string => createHash("sha256").update(secret.slice(PREFIX.length)).digest("hex");

export async function findKey(db: Db, secret: string): Promise<Key | undefined> {
  if (!secret.startsWith(PREFIX)) return undefined;
  return db.selectFrom("keys").selectAll().where("hash", "=", hashOf(secret)).executeTakeFirst();
}

export interface KeyDefinition {
  name: string;
  secret: string;
  isOwner: boolean;
  monthlyLimitMicros: number | null;
}

/** Makes the key, or gives the one of that name this secret and leaves the rest of it alone. */
export async function ensureKey(db: Db, { name, secret, isOwner, monthlyLimitMicros }: KeyDefinition): Promise<void> {
  const hash = hashOf(secret);
  await db
    .insertInto("keys")
    .values({
      id: newId("key_"),
      name,
      hash,
      is_owner: isOwner ? 1 : 0,
      monthly_limit_micros: monthlyLimitMicros,
      created_at_ms: Date.now(),
    })
    .onConflict((conflict) => conflict.column("name").doUpdateSet({ hash }))
    .execute();
}
