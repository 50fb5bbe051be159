/** Keys for callers who have a wallet and no account. Each is prepaid, and is stored only with its first payment. */
import { randomBytes } from "node:crypto";
import {
  accountOf,
  changeKey,
  type Db,
  findKey,
  findKeyNamed,
  insertKey,
  type Key,
  newSecret,
  PREPAID,
  stateOf,
  totalsOf,
} from "../../billing/index.ts";
import { newId } from "../../contract/ids.ts";
import { type KeyPolicy, NEW_KEY_POLICY } from "../../contract/keys.ts";
import { isPayerSecret, PAYER_POLICY_KEY, PAYER_PREFIX } from "../../contract/payments.ts";
import type { Context } from "../context.ts";

/** What anybody with a few cents may do, until the operator says otherwise. */
const FIRST_POLICY: KeyPolicy = {
  ...NEW_KEY_POLICY,
  ...{ network: "none", public_previews: "deny", monthly_limit_cents: null, max_requests_per_minute: 600 },
  ...{ max_sandboxes: 4, max_storage_mib: 51_200 },
};

/** Stands for a key that does not exist yet. All share one id, under which nothing is ever stored. */
export interface Stranger extends Key {
  /** The secret that it chose, if it did. */
  chosenSecret: string | undefined;
}

export const isStranger = (key: Key): key is Stranger => "chosenSecret" in key;

export function ensurePayerPolicy({ store, nowMs }: Context): Promise<void> {
  const definition = { name: PAYER_POLICY_KEY, secret: newSecret(), isOwner: false, policy: FIRST_POLICY };
  return store.transact(async (tx) => {
    if (!(await findKeyNamed(tx, PAYER_POLICY_KEY))) await insertKey(tx, definition, nowMs());
  });
}

/** Undefined for a caller who has a key or a wrong one, and when the operator has closed the door. */
export async function strangerFor(context: Context, secret: string | undefined): Promise<Stranger | undefined> {
  const { db } = context.store;
  if (secret !== undefined && (!isPayerSecret(secret) || (await findKey(db, secret)))) return undefined;
  const model = await findKeyNamed(db, PAYER_POLICY_KEY);
  if (!model || stateOf(model, context.nowMs()) !== "active") return undefined;
  // A rate would be shared by all strangers, and its refusals would be recorded.
  const policy = { ...model.policy, max_requests_per_minute: null };
  return { ...model, id: "stranger", name: "stranger", is_prepaid: 1, is_payer: 1, policy, chosenSecret: secret };
}

/** Its key was stored with a credential, and none of its payments has settled. */
export async function hasNeverPaid({ store }: Context, key: Key): Promise<boolean> {
  return (
    key.is_payer === 1 && (await totalsOf(store.db, { account: accountOf(key.id), period: PREPAID })).credited === 0
  );
}

export interface Enrolment {
  key: Key;
  isNew: boolean;
  /** Set if Corral made the secret up, and so must tell it. */
  mintedSecret: string | undefined;
}

/** In the transaction that claims a payment. */
export async function enrol(context: Context, tx: Db, caller: Key): Promise<Enrolment> {
  if (!isStranger(caller)) return { key: caller, isNew: false, mintedSecret: undefined };
  const { chosenSecret } = caller;
  const twin = chosenSecret && (await findKey(tx, chosenSecret));
  if (twin && stateOf(twin, context.nowMs()) === "active") return { key: twin, isNew: false, mintedSecret: undefined };
  const secret = chosenSecret ?? PAYER_PREFIX + randomBytes(20).toString("hex");
  const { policy } = (await findKeyNamed(tx, PAYER_POLICY_KEY)) ?? caller;
  const { id } = await insertKey(tx, { name: newId("payer-"), secret, isOwner: false, policy }, context.nowMs());
  const key = await changeKey(tx, id, { is_prepaid: 1, is_payer: 1 });
  return { key, isNew: true, mintedSecret: chosenSecret ? undefined : secret };
}
