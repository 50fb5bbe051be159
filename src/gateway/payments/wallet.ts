/** The key that pays sellers. It goes in, is sealed by the vault, and never comes out. */

import type { Db, Key } from "../../billing/index.ts";
import { CorralError } from "../../contract/errors.ts";
import type { Wallet } from "../../contract/payments.ts";
import { type Context, railsOf } from "../context.ts";
import { performFree } from "../free-call.ts";
import { requireOwner } from "../lookup.ts";

/** Among the logins. No service's name has a space. */
const WALLET = "the wallet";

const storedKey = async ({ vault, store }: Context) => (await vault.login(store.db, WALLET))?.token;

async function describeWallet(context: Context, privateKey: string | undefined): Promise<Wallet> {
  return { address: privateKey === undefined ? null : (await railsOf(context)).addressOf(privateKey) };
}

export async function walletKey(context: Context): Promise<string> {
  const privateKey = await storedKey(context);
  if (privateKey) return privateKey;
  throw new CorralError(
    "not_set_up",
    "This server has no wallet to pay from. Its operator must run: corral wallet set",
  );
}

export async function readWallet(context: Context, caller: Key): Promise<Wallet> {
  requireOwner(caller);
  return describeWallet(context, await storedKey(context));
}

/** With no `privateKey`, it forgets the one that is stored. */
export function storeWallet(context: Context, caller: Key, privateKey: string | undefined) {
  return performFree<void, Wallet>(context, caller, privateKey ? "wallet-set" : "wallet-remove", async () => {
    requireOwner(caller);
    const data = await describeWallet(context, privateKey);
    async function commit(tx: Db) {
      await context.vault.keepLogin(tx, WALLET, privateKey === undefined ? undefined : { token: privateKey });
      return { data };
    }
    return { detail: data.address ?? undefined, commit, follow: () => context.store.flush() };
  });
}
