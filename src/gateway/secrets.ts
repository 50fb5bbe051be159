import type { Db, Key } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import type { Grant } from "../contract/network.ts";
import type { SecretInfo, SecretList, SecretRequest } from "../contract/secrets.ts";
import { sandboxesWithSecrets, secretsOf } from "../sandboxes/index.ts";
import { findSecrets, listSecrets, noSuchSecret, removeSecret } from "../secrets/vault.ts";
import type { Context } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { requireOwner } from "./lookup.ts";
import { type Call, keepPace, perform } from "./path.ts";
import { permits } from "./policy.ts";
import { FREE } from "./price.ts";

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

function secretCall(
  context: Context,
  key: Key,
  [action, name]: [string, string],
  change: (tx: Db) => Promise<SecretInfo>,
): Call<void, SecretInfo> {
  const plan = async () => {
    requireOwner(key);
    const commit = async (tx: Db) => ({ data: await change(tx) });
    return {
      service: "",
      price: FREE,
      detail: name,
      run: async () => {},
      commit,
      follow: () => tellGates(context, name),
    };
  };
  return { caller: key, action, sandboxId: undefined, terms: {}, plan };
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
    const context = this.#context;
    const store = (tx: Db) => context.vault.store(tx, name, request, context.nowMs());
    return perform(context, secretCall(context, key, ["secret-set", name], store));
  }

  remove(key: Key, name: string) {
    const remove = (tx: Db) => removeSecret(tx, name);
    return perform(this.#context, secretCall(this.#context, key, ["secret-remove", name], remove));
  }
}
