/** Tokens that open one sandbox for one purpose, for callers that hold no API key. They are derived, not stored. */
import { timingSafeEqual } from "node:crypto";
import { type Key, readKey } from "../billing/index.ts";
import { CorralError, hasCode } from "../contract/errors.ts";
import { findSandbox, liveSandboxesWithKeyHashes, Turns } from "../sandboxes/index.ts";
import type { Context } from "./context.ts";
import { ownSandbox } from "./lookup.ts";
import { requireActive } from "./path.ts";

/** `access` is for commands and files, and `traffic` for the sandbox's own ports. */
export type TokenPurpose = "access" | "traffic";

const TRIED_AT_ONCE = 100;
const MAX_WAITING_SEARCHES = 1000;

export function isSameSecret(given: string, expected: string): boolean {
  const [a, b] = [Buffer.from(given), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}

export class Tokens {
  readonly #context: Context;
  readonly #searches = new Turns();
  #waitingSearches = 0;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Checks nothing: `key` must be the sandbox's own. */
  of(key: Pick<Key, "hash">, sandboxId: string, purpose: TokenPurpose): string {
    return this.#context.vault.sign(`${purpose} ${sandboxId} ${key.hash}`);
  }

  /** It holds for as long as the sandbox lives, or until the sandbox's key is rotated. */
  async issue(caller: Key, sandboxId: string, purpose: TokenPurpose): Promise<string> {
    const { key_id } = await ownSandbox(this.#context, caller, sandboxId);
    return this.of(await readKey(this.#context.store.db, "id", key_id), sandboxId, purpose);
  }

  /** Returns the sandbox's key, which the edge may use on that sandbox alone. */
  async redeem(token: string | undefined, sandboxId: string, purpose: TokenPurpose): Promise<Key> {
    const { db } = this.#context.store;
    const sandbox = await findSandbox(db, sandboxId);
    if (!sandbox) throw new CorralError("sandbox_not_found", "There is no such sandbox. Check its id.");
    const key = await readKey(db, "id", sandbox.key_id);
    if (isSameSecret(token ?? "", this.of(key, sandboxId, purpose))) return requireActive(this.#context, key);
    throw new CorralError("unauthorized", "That token does not open this sandbox. Ask for its token again.");
  }

  /** For a thing that is no sandbox, such as a volume. It holds until the key is rotated. */
  issueFor(key: Key, subject: string): string {
    return `${key.id}.${this.#context.vault.sign(`subject ${key.hash} ${subject}`)}`;
  }

  /** Returns the key, which the edge may use on that subject alone. */
  async redeemFor(token: string, subject: string): Promise<Key> {
    const key = await readKey(this.#context.store.db, "id", token.split(".")[0] ?? "").catch((error: unknown) => {
      if (!hasCode(error, "key_not_found")) throw error;
    });
    if (key && isSameSecret(token, this.issueFor(key, subject))) return requireActive(this.#context, key);
    throw new CorralError("unauthorized", "That token does not open this. Ask for a new one.");
  }

  /** For a caller who proves that it knows a token without saying whose, as a signed URL does. */
  async find(
    purpose: TokenPurpose,
    isProved: (token: string) => boolean,
    signal: AbortSignal,
  ): Promise<{ sandboxId: string; token: string } | undefined> {
    if (this.#waitingSearches >= MAX_WAITING_SEARCHES) {
      const message = `${MAX_WAITING_SEARCHES} signed URLs are waiting to be checked. Try again shortly.`;
      throw new CorralError("too_many_operations", message);
    }
    this.#waitingSearches++;
    // Anyone can cause a search, so they take turns and let other requests through.
    return this.#searches.take("the search for a token", async () => {
      this.#waitingSearches--;
      if (signal.aborted) return undefined;
      for (const [index, { id, hash }] of (await liveSandboxesWithKeyHashes(this.#context.store.db)).entries()) {
        if (index % TRIED_AT_ONCE === 0) await new Promise(setImmediate);
        const token = this.of({ hash }, id, purpose);
        if (isProved(token)) return { sandboxId: id, token };
      }
      return undefined;
    });
  }
}
