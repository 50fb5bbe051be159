/** One key for each client. A key is reused wherever it can be, so that installing again resets no spending. */
import { CorralError, hasCode } from "../../contract/errors.ts";
import { NEW_KEY_POLICY } from "../../contract/keys.ts";
import { REGISTRY_PRESETS } from "../../contract/network.ts";
import { camelKeys } from "../../sdk/casing.ts";
import { type Account, Corral } from "../../sdk/node.ts";
import { type Client, knownClients } from "./clients.ts";
import type { ServerAddress } from "./entry.ts";
import { DEFAULT_MONTHLY_LIMIT_CENTS } from "./flags.ts";
import { ownerClient } from "./server.ts";

const DEAD_KEY_CODES = ["unauthorized", "key_revoked", "key_expired"] as const;

/** What is known of a client's key: its secret from the entry, and its name from the receipt. */
export interface Clues {
  secret?: string;
  name?: string;
}

export interface Grant {
  name: string;
  secret: string;
  monthlyLimitCents: number | null;
  /** Whether the secret was issued just now, and is nowhere else yet. */
  isNew: boolean;
}

export const keyNameFor = (client: Client): string => `mcp-${client.name}`;

/** Any client's name counts, since people link one client's file to another's. */
export const isClientKey = (name: string): boolean =>
  knownClients().some((client) => keyNameFor(client) === name.replace(/-\d+$/, ""));

/** An active key of the same name may be in use on another machine. */
function freeName(client: Client, keys: Account[]): string {
  const taken = new Set(keys.filter(({ state }) => state !== "revoked").map(({ keyName }) => keyName));
  let name = keyNameFor(client);
  for (let number = 2; taken.has(name); number++) name = `${keyNameFor(client)}-${number}`;
  return name;
}

async function accountBehind(secret: string | undefined): Promise<Account | undefined> {
  if (secret === undefined) return undefined;
  try {
    return await new Corral({ apiKey: secret }).account();
  } catch (error) {
    if (hasCode(error, ...DEAD_KEY_CODES)) return undefined;
    throw error;
  }
}

export class ClientKeys {
  readonly #keys: Corral["keys"];

  private constructor(keys: Corral["keys"]) {
    this.#keys = keys;
  }

  /** Sets up and starts a local server if need be, and proves that we may manage its keys. */
  static async open(server: ServerAddress): Promise<ClientKeys> {
    const { keys } = ownerClient(server);
    try {
      await keys.list();
    } catch (cause) {
      if (!hasCode(cause, "forbidden", ...DEAD_KEY_CODES)) throw cause;
      const message =
        "Managing clients' keys needs the owner's key. Set CORRAL_API_KEY to the one that `corral env --owner` prints on the server's machine.";
      throw new CorralError(cause.code, message, { cause });
    }
    return new ClientKeys(keys);
  }

  async grant(client: Client, clues: Clues, limitCents: number | undefined): Promise<Grant> {
    const working = await accountBehind(clues.secret);
    if (!working || clues.secret === undefined) {
      const { keyName: name, key: secret, monthlyLimitCents } = await this.#issue(client, clues, limitCents);
      return { name, secret, monthlyLimitCents, isNew: true };
    }
    const { keyName: name } = working;
    const changesLimit = limitCents !== undefined && isClientKey(name);
    const key = changesLimit ? await this.#keys.update(name, { monthlyLimitCents: limitCents }) : working;
    return { name, secret: clues.secret, monthlyLimitCents: key.monthlyLimitCents, isNew: false };
  }

  /** Revokes the key, unless it is one that the user put in the entry and may use elsewhere. */
  async withdraw(clues: Clues): Promise<{ name: string; isRevoked: boolean } | undefined> {
    const inEntry = (await accountBehind(clues.secret))?.keyName;
    const ours = inEntry !== undefined && isClientKey(inEntry) ? inEntry : clues.name;
    if (ours === undefined) return inEntry === undefined ? undefined : { name: inEntry, isRevoked: false };
    try {
      await this.revoke(ours);
    } catch (error) {
      if (hasCode(error, "key_not_found")) return undefined;
      throw error;
    }
    return { name: ours, isRevoked: true };
  }

  async revoke(name: string): Promise<void> {
    await this.#keys.revoke(name);
  }

  async #issue(client: Client, clues: Clues, limitCents: number | undefined) {
    const keys = await this.#keys.list();
    const name = clues.name ?? freeName(client, keys);
    const policy = {
      monthlyLimitCents: limitCents ?? DEFAULT_MONTHLY_LIMIT_CENTS,
      network: { allow: [...REGISTRY_PRESETS] },
    };
    const state = keys.find(({ keyName }) => keyName === name)?.state;
    if (state === undefined) return this.#keys.create(name, policy);
    // A key that comes back starts from a new key's rules, whatever it was once allowed.
    if (state !== "active") await this.#keys.update(name, { ...camelKeys(NEW_KEY_POLICY), ...policy });
    else if (limitCents !== undefined) await this.#keys.update(name, { monthlyLimitCents: limitCents });
    return this.#keys.rotate(name);
  }
}
