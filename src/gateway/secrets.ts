import type { Db, Key } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import type { Grant } from "../contract/network.ts";
import type { SecretInfo, SecretList, SecretRequest } from "../contract/secrets.ts";
import { sandboxesWithSecrets, secretsOf } from "../sandboxes/index.ts";
import { findSecrets, listSecrets, noSuchSecret, removeSecret } from "../secrets/vault.ts";
import type { Context } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { performFree } from "./free-call.ts";
import { requireOwner } from "./lookup.ts";
import { keepPace } from "./path.ts";
import { permits } from "./policy.ts";

/** The secrets named, or a refusal that names the first one that cannot be given. */
export async function requireSecrets(context: Context, names: string[]): Promise<Grant[]> {
  const grants = await context.vault.grants(context.store.db, names);
  const lacking = names.find((name) => !grants.some((grant) => grant.name === name));
  if (lacking === undefined) return grants;
  if ((await findSecrets(context.store.db, [lacking])).length === 0) throw noSuchSecret(lacking);
  const message = `The secret ${lacking} was stored under another vault key. Restore the server's vault.key, or set it again.`;
  throw new CorralError("secret_not_found", message);
}

async function tellGates(context: Context, name: string): Promise<void> {
  const holders = (await sandboxesWithSecrets(context.store.db)).filter((sandbox) => secretsOf(sandbox).includes(name));
  const ids = new Set([...holders.map(({ id }) => id), ...context.loans.keys()]);
  await Promise.all([...ids].map((id) => applyEgress(context, id)));
  await context.store.flush();
}

/** The calls on the owner's secrets. */
export class SecretCalls {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Those that the key may use. */
  async list(key: Key): Promise<SecretList> {
    await keepPace(this.#context, key);
    const all = await listSecrets(this.#context.store.db);
    return { secrets: all.filter(({ name }) => permits(key.policy.secrets, name)) };
  }

  set(key: Key, name: string, request: SecretRequest) {
    const { vault, nowMs } = this.#context;
    return this.#change(key, "secret-set", name, (tx) => vault.store(tx, name, request, nowMs()));
  }

  remove(key: Key, name: string) {
    return this.#change(key, "secret-remove", name, (tx) => removeSecret(tx, name));
  }

  #change(caller: Key, action: string, name: string, change: (tx: Db) => Promise<SecretInfo>) {
    return performFree<void, SecretInfo>(this.#context, caller, action, async () => {
      requireOwner(caller);
      return {
        detail: name,
        commit: async (tx) => ({ data: await change(tx) }),
        follow: () => tellGates(this.#context, name),
      };
    });
  }
}
