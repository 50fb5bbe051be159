/** The calls on a key's own secrets, which only its sandboxes' header rules can use. */

import type { Db, Key } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { HEADER_RULE_LIMITS, type KeySecretInfo } from "../contract/header-rules.ts";
import { newId } from "../contract/ids.ts";
import { sandboxIdsWithHeaderRules } from "../sandboxes/index.ts";
import { deleteKeySecret, findKeySecret, listKeySecrets, putKeySecret } from "../secrets/key-secrets.ts";
import type { Context } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { performFree } from "./free-call.ts";
import { pageOf } from "./lookup.ts";
import { keepPace } from "./path.ts";

interface Contents {
  value: string;
  metadata?: Record<string, string> | null | undefined;
}

async function ownSecret(db: Db, key: Key, reference: string): Promise<KeySecretInfo> {
  const secret = await findKeySecret(db, key.id, reference.trim().toLowerCase());
  if (secret) return secret;
  throw new CorralError("secret_not_found", `This key has no secret ${reference} of its own. Create it, or list them.`);
}

export class KeySecrets {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  async list(key: Key, limit: number, cursor = ""): Promise<[page: KeySecretInfo[], nextCursor: string | null]> {
    await keepPace(this.#context, key);
    return pageOf(await listKeySecrets(this.#context.store.db, key.id, cursor, limit + 1), limit, ({ id }) => id);
  }

  async info(key: Key, reference: string): Promise<KeySecretInfo> {
    await keepPace(this.#context, key);
    return ownSecret(this.#context.store.db, key, reference);
  }

  create(key: Key, name: string, { value, metadata }: Contents) {
    const { secrets: most } = HEADER_RULE_LIMITS;
    return this.#change(key, ["key-secret-set", name], async (tx, nowMs) => {
      if (await findKeySecret(tx, key.id, name)) {
        throw new CorralError("already_exists", `This key already has a secret ${name}. Update it instead.`);
      }
      if ((await listKeySecrets(tx, key.id, "", most)).length >= most) {
        throw new CorralError("quota_exceeded", `A key keeps at most ${most} secrets. Remove one first.`);
      }
      const times = { createdAtMs: nowMs, updatedAtMs: nowMs };
      const secret = { id: newId("sec_"), name, version: 1, metadata: metadata ?? {}, ...times };
      await putKeySecret(tx, this.#context.vault, key.id, secret, value);
      return secret;
    });
  }

  /** It holds from the next request of every sandbox. */
  rotate(key: Key, reference: string, { value, metadata }: Contents) {
    return this.#change(key, ["key-secret-set", reference], async (tx, updatedAtMs) => {
      const earlier = await ownSecret(tx, key, reference);
      const secret = { ...earlier, version: earlier.version + 1, metadata: metadata ?? earlier.metadata, updatedAtMs };
      await putKeySecret(tx, this.#context.vault, key.id, secret, value);
      return secret;
    });
  }

  remove(key: Key, reference: string) {
    return this.#change(key, ["key-secret-remove", reference], async (tx) => {
      const secret = await ownSecret(tx, key, reference);
      await deleteKeySecret(tx, secret.id);
      return secret;
    });
  }

  #change(caller: Key, [action, detail]: [string, string], change: (tx: Db, nowMs: number) => Promise<KeySecretInfo>) {
    const context = this.#context;
    return performFree<void, KeySecretInfo>(context, caller, action, async () => ({
      detail,
      commit: async (tx) => ({ data: await change(tx, context.nowMs()) }),
      async follow() {
        const ids = await sandboxIdsWithHeaderRules(context.store.db, caller.id);
        await Promise.all(ids.map((id) => applyEgress(context, id)));
        await context.store.flush();
      },
    }));
  }
}
