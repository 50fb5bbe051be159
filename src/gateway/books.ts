/** What an edge can read about money, and what the owner can do with keys. */
import {
  dayOf,
  describeKey,
  findTab,
  type HistoryQuery,
  type Key,
  listKeys,
  monthOf,
  readCost,
  readHistory,
  readKey,
  readUsage,
  type UsageQuery,
  verifyLedger,
} from "../billing/index.ts";
import type { Cost, Usage, Verification } from "../contract/accounts.ts";
import type { Estimate, EstimateRequest } from "../contract/estimates.ts";
import type { Account, CreateKeyRequest, KeyList, UpdateKeyRequest } from "../contract/keys.ts";
import type { History, HistoryEntry } from "../contract/purchase.ts";
import { toCents } from "../contract/units.ts";
import { providerCostMicros } from "../sandboxes/index.ts";
import type { Request } from "./calls.ts";
import { type Context, serviceOf } from "./context.ts";
import { estimateFor } from "./estimates.ts";
import { createKeyCall, revokeKeyCall, rotateKeyCall, updateKeyCall } from "./keys.ts";
import { ownSandbox, pageOf, requireOwner, type Scope, scopeOf } from "./lookup.ts";
import { keepPace, perform } from "./path.ts";

const EXPORT_PAGE = 500;

export class Books {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Every entry that matches, newest first, a page at a time so that other requests get their turn. */
  async *allHistory(key: Key, query: Omit<HistoryQuery, "limit"> & Scope): AsyncGenerator<HistoryEntry[]> {
    const keyId = await this.#historyScope(key, query);
    for (let { cursor } = query; ; await new Promise(setImmediate)) {
      const entries = await readHistory(this.#context.store.db, keyId, { ...query, cursor, limit: EXPORT_PAGE });
      yield entries;
      if (entries.length < EXPORT_PAGE) return;
      cursor = entries.at(-1)?.transaction_id;
    }
  }

  async history(key: Key, query: HistoryQuery & Scope): Promise<History> {
    const keyId = await this.#historyScope(key, query);
    const found = await readHistory(this.#context.store.db, keyId, { ...query, limit: query.limit + 1 });
    const [entries, next_cursor] = pageOf(found, query.limit, (entry) => entry.transaction_id);
    return { entries, next_cursor };
  }

  /** By default of this month. */
  async usage(key: Key, query: Pick<UsageQuery, "by"> & Partial<UsageQuery> & Scope): Promise<Usage> {
    await keepPace(this.#context, key);
    const { by, to = dayOf(this.#context.nowMs()), from = `${monthOf(to)}-01` } = query;
    return readUsage(this.#context.store.db, await scopeOf(this.#context, key, query), { by, from, to });
  }

  async cost(key: Key, sandboxId: string): Promise<Cost> {
    await keepPace(this.#context, key);
    const { store, nowMs } = this.#context;
    // The tab outlives the sandbox's record, which retention may delete.
    const tab = await findTab(store.db, sandboxId);
    const isOwn = tab && (tab.key_id === key.id || key.is_owner);
    const { service } = isOwn ? tab : await ownSandbox(this.#context, key, sandboxId);
    const costMicros = await providerCostMicros(store.db, { id: sandboxId }, nowMs());
    const provider_cost_cents = serviceOf(this.#context, service).isOutside ? toCents(costMicros) : null;
    return { ...(await store.read((tx) => readCost(tx, sandboxId))), provider_cost_cents };
  }

  estimate(key: Key, request: EstimateRequest): Promise<Estimate> {
    return estimateFor(this.#context, key, request);
  }

  verify(key: Key): Promise<Verification> {
    requireOwner(key);
    return this.#context.store.read(verifyLedger);
  }

  async keys(key: Key): Promise<KeyList> {
    requireOwner(key);
    const { store, nowMs } = this.#context;
    return { keys: await Promise.all((await listKeys(store.db)).map((each) => describeKey(store.db, each, nowMs()))) };
  }

  async key(key: Key, name: string): Promise<Account> {
    requireOwner(key);
    const { store, nowMs } = this.#context;
    return describeKey(store.db, await readKey(store.db, "name", name), nowMs());
  }

  createKey(key: Key, request: CreateKeyRequest) {
    return perform(this.#context, createKeyCall(this.#context, key, request));
  }

  updateKey({ key, terms }: Request, name: string, changes: UpdateKeyRequest) {
    return perform(this.#context, updateKeyCall(this.#context, key, name, changes, terms));
  }

  rotateKey(key: Key, name: string) {
    return perform(this.#context, rotateKeyCall(this.#context, key, name));
  }

  revokeKey(key: Key, name: string) {
    return perform(this.#context, revokeKeyCall(this.#context, key, name));
  }

  /** The owner who names a sandbox gets its history, whoever's it is. */
  async #historyScope(key: Key, query: Pick<HistoryQuery, "sandbox_id"> & Scope): Promise<string | undefined> {
    await keepPace(this.#context, key);
    return key.is_owner && query.sandbox_id && !query.key ? undefined : scopeOf(this.#context, key, query);
  }
}
