/** The owner's calls on keys. A change reaches the key's running sandboxes before it is answered. */
import {
  changeKey,
  changePayers,
  type Db,
  describeKey,
  insertKey,
  type Key,
  newSecret,
  readKey,
  topUp,
} from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { type CreateKeyRequest, type KeyPolicy, NEW_KEY_POLICY, type UpdateKeyRequest } from "../contract/keys.ts";
import { PAYER_POLICY_KEY } from "../contract/payments.ts";
import { toMicros } from "../contract/units.ts";
import { findSandbox, liveSandboxIds, liveSandboxIdsOf } from "../sandboxes/index.ts";
import type { Context } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { requireOwner } from "./lookup.ts";
import type { Call } from "./path.ts";
import { FREE, type Terms } from "./price.ts";
import { forEachLive, tickMeter } from "./timers.ts";

async function applyToSandboxes(context: Context, name: string): Promise<void> {
  const { db } = context.store;
  const ids = await (name === PAYER_POLICY_KEY
    ? liveSandboxIds(db)
    : liveSandboxIdsOf(db, (await readKey(db, "name", name)).id));
  const told = await Promise.allSettled(ids.map((id) => applyEgress(context, id)));
  // A create can take minutes, so it is not waited for. If its key is dead, the timers pause it once it is over.
  const started = await Promise.all(ids.map((id) => findSandbox(context.store.db, id)));
  const startedIds = started.flatMap((sandbox) => (sandbox && sandbox.state !== "creating" ? sandbox.id : []));
  await forEachLive(context, startedIds, (sandbox) => tickMeter(context, sandbox));
  await context.store.flush();
  for (const result of told) if (result.status === "rejected") throw result.reason;
}

interface KeyCall<Extra> {
  action: string;
  name: string;
  fields?: object;
  terms?: Terms;
  /** Returns the key as it then is, and whatever else the reply has. */
  change(tx: Db): Promise<[Key, Extra]>;
}

function keyCall<Extra>(context: Context, caller: Key, { action, name, fields, terms = {}, change }: KeyCall<Extra>) {
  const commit = async (tx: Db) => {
    const [key, extra] = await change(tx);
    return { data: { ...(await describeKey(tx, key, context.nowMs())), ...extra } };
  };
  const plan = async () => {
    requireOwner(caller);
    const detail = fields ? `${name} ${JSON.stringify(fields)}` : name;
    return {
      service: "",
      price: FREE,
      detail,
      run: async () => {},
      commit,
      follow: () => applyToSandboxes(context, name),
    };
  };
  return { caller, action, sandboxId: undefined, terms, input: [name, fields], plan } satisfies Call<void, unknown>;
}

async function funded(context: Context, tx: Db, key: Key, cents: number | undefined): Promise<Key> {
  if (cents === undefined) return key;
  await topUp(tx, key.id, toMicros(cents), context.nowMs());
  return changeKey(tx, key.id, { is_prepaid: 1 });
}

/** Naming a category but no services allows that category's sellers. Compute from outside must always be named. */
function changed({ payments }: Context, policy: KeyPolicy, changes: Partial<KeyPolicy>): KeyPolicy {
  const sellers = [...(payments?.sellers.values() ?? [])].filter(
    ({ category }) => category !== "compute" && changes.categories?.includes(category),
  );
  return { ...policy, services: [...new Set([...policy.services, ...sellers.map(({ name }) => name)])], ...changes };
}

function keepOwnerIn(key: Key): void {
  if (!key.is_owner) return;
  throw new CorralError("invalid_request", "The owner's key cannot be revoked or expire. Rotate it instead.");
}

export function createKeyCall(context: Context, caller: Key, { name, ...fields }: CreateKeyRequest) {
  const { balance_cents, ...policy } = fields;
  return keyCall(context, caller, {
    ...{ action: "key-create", name, fields },
    async change(tx) {
      const definition = {
        name,
        secret: newSecret(),
        isOwner: false,
        policy: changed(context, NEW_KEY_POLICY, policy),
      };
      const key = await insertKey(tx, definition, context.nowMs());
      return [await funded(context, tx, key, balance_cents), { key: definition.secret }];
    },
  });
}

export function updateKeyCall(context: Context, caller: Key, name: string, fields: UpdateKeyRequest, terms: Terms) {
  const { add_balance_cents, ...changes } = fields;
  return keyCall(context, caller, {
    ...{ action: "key-update", name, fields, terms },
    async change(tx) {
      const before = await readKey(tx, "name", name);
      if (changes.expires_at) keepOwnerIn(before);
      const policy = changed(context, before.policy, changes);
      if (name === PAYER_POLICY_KEY) await changePayers(tx, before.id, policy);
      const key = await changeKey(tx, before.id, { policy });
      return [await funded(context, tx, key, add_balance_cents), {}];
    },
  });
}

/** Also brings a revoked key back, which is safe since its old secret is gone. */
export function rotateKeyCall(context: Context, caller: Key, name: string) {
  return keyCall(context, caller, {
    ...{ action: "key-rotate", name },
    async change(tx) {
      const secret = newSecret();
      const key = await changeKey(tx, (await readKey(tx, "name", name)).id, { secret, revoked_at_ms: null });
      context.onRotation(name, secret);
      return [key, { key: secret }];
    },
  });
}

export function revokeKeyCall(context: Context, caller: Key, name: string) {
  return keyCall(context, caller, {
    ...{ action: "key-revoke", name },
    async change(tx) {
      const key = await readKey(tx, "name", name);
      keepOwnerIn(key);
      return [await changeKey(tx, key.id, { revoked_at_ms: key.revoked_at_ms ?? context.nowMs() }), {}];
    },
  });
}
