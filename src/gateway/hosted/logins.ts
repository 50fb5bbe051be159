/** The operator's tokens for hosted providers. They go in, and never come out. */

import type { Db, Key } from "../../billing/index.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import type { Hosting, Login } from "../../contract/hosted.ts";
import { type Context, serviceOf } from "../context.ts";
import { performFree } from "../free-call.ts";
import { requireOwner } from "../lookup.ts";

type Connected = { service: string; connected: boolean };

const TOPIC = "a login has changed";
const UNUSABLE = "unusable";

/** The login that each provider was last given, as JSON. */
const inUse = new WeakMap<Hosting, string>();

function use(hosting: Hosting, login: Login | undefined): void {
  hosting.connect(login);
  inUse.set(hosting, JSON.stringify(login ?? null));
}

/** With no `login`, it forgets the one that is stored. */
export function storeLogin(context: Context, caller: Key, service: string, login: Login | undefined) {
  return performFree<void, Connected>(context, caller, login ? "service-connect" : "service-disconnect", async () => {
    requireOwner(caller);
    const { hosting } = serviceOf(context, service).provider;
    if (!hosting) throw new CorralError("invalid_request", `${service} needs no token. Name a hosted service.`);
    await (login ? hosting.check(login) : hosting.refresh());
    async function commit(tx: Db) {
      if (!login && hosting?.openCount) {
        const message = `${hosting.openCount} sandboxes or snapshots at ${hosting.title} need the token to be ended.`;
        throw new CorralError("invalid_request", `${message} Close and delete them first.`);
      }
      await context.vault.keepLogin(tx, service, login);
      return { data: { service, connected: login !== undefined } };
    }
    const follow = async () => {
      await context.store.flush();
      use(hosting, login);
      // Those that do not hear it find out at their next look.
      await context.store.peers.tell(TOPIC, "").catch(() => {});
    };
    return { detail: service, commit, follow };
  });
}

/** Takes up those that differ from what is in use, as when another server has stored one. */
export async function refreshLogins(context: Context): Promise<void> {
  for (const [service, { provider }] of context.services) {
    const { hosting } = provider;
    if (!hosting) continue;
    try {
      const before = inUse.get(hosting);
      const login = await context.vault.login(context.store.db, service);
      // One that was put to use during the read may be the newer.
      if (inUse.get(hosting) === before && JSON.stringify(login ?? null) !== before) use(hosting, login);
    } catch (err) {
      if (hasCode(err, "database_unavailable")) throw err;
      if (inUse.get(hosting) === UNUSABLE) continue;
      inUse.set(hosting, UNUSABLE);
      context.log.error({ err, service }, "cannot use a stored login; run `corral services connect` again");
    }
  }
}

/** Once, at the start. */
export function useStoredLogins(context: Context): Promise<void> {
  context.store.peers.hear(TOPIC, () => refreshLogins(context).catch(() => {}));
  return refreshLogins(context);
}
