import { setTimeout as sleep } from "node:timers/promises";
import { findKey, type HistoryQuery, type Key, monthOf, readHistory, totalsOf } from "../billing/index.ts";
import type { ExecParams, StartParams } from "../contract/commands.ts";
import type { Computer } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import type { ConnectionList } from "../contract/network.ts";
import type { Account, History, Quote, RunRequest } from "../contract/purchase.ts";
import type { Billing, CreateParams, SandboxInfo, SandboxList, UpdateRequest } from "../contract/sandboxes.ts";
import type { SecretList, SecretRequest } from "../contract/secrets.ts";
import { toCents } from "../contract/units.ts";
import {
  type ConnectionQuery,
  listConnections,
  listSandboxes,
  liveSandboxIds,
  type SandboxQuery,
  Turns,
} from "../sandboxes/index.ts";
import { listSecrets } from "../secrets/vault.ts";
import { purchaseCall } from "./actions.ts";
import { closeCall, createCall, execCall, type Request, startCall, updateCall } from "./calls.ts";
import { type Context, serviceOf } from "./context.ts";
import { collectConnections } from "./egress.ts";
import { describe, ownSandbox, requireOwner, runningSandbox } from "./lookup.ts";
import { asCorralError, FREE, perform } from "./path.ts";
import { removeSecretCall, setSecretCall } from "./secrets.ts";
import { attendToDue, endSandbox, forEachLive, reconcile } from "./timers.ts";

export type { Key, Request };
export type GatewayOptions = Pick<Context, "store" | "services" | "vault" | "log" | "nowMs">;

const TICK_MS = 250;
const AUDIT_MS = 1000;
const RECONCILE_MS = 60_000;

/** An operation that costs nothing. With an `action` it is recorded; keystrokes and polling are not. */
export interface Operation {
  sandboxId: string;
  action?: string;
  detail?: string;
}

function pageOf<Item>(items: Item[], limit: number, idOf: (item: Item) => string): [Item[], string | null] {
  const last = items[limit - 1];
  return [items.slice(0, limit), last && items.length > limit ? idOf(last) : null];
}

/** All that an edge can ask for. */
export class Gateway {
  readonly #context: Context;
  readonly #stopping = new AbortController();
  #timers: Promise<void> | undefined;

  constructor(options: GatewayOptions) {
    this.#context = { ...options, turns: new Turns(), runningCalls: new Set(), loans: new Map() };
  }

  async authenticate(secret: string | undefined): Promise<Key> {
    const key = secret && (await findKey(this.#context.store.db, secret));
    if (key) return key;
    const fault = secret ? "This server does not know that API key" : "No API key was sent";
    throw new CorralError("unauthorized", `${fault}. Send "Authorization: Bearer KEY"; \`corral env\` prints one.`);
  }

  run(request: Request, run: RunRequest) {
    return perform(this.#context, purchaseCall(this.#context, request, run));
  }

  async quote(request: Request, run: RunRequest): Promise<Quote> {
    const { quotedMicros, minimumMicros, terms } = (await purchaseCall(this.#context, request, run).plan()).price;
    return { ok: true, price_cents: toCents(quotedMicros), minimum_cents: toCents(minimumMicros), terms };
  }

  create(request: Request, billing: Billing, params: CreateParams) {
    return perform(this.#context, createCall(this.#context, request, "local", billing, params));
  }

  exec(request: Request, sandboxId: string, params: ExecParams) {
    return perform(this.#context, execCall(this.#context, request, sandboxId, params));
  }

  start(request: Request, sandboxId: string, params: StartParams) {
    return perform(this.#context, startCall(this.#context, request, sandboxId, params));
  }

  update(request: Request, sandboxId: string, changes: UpdateRequest) {
    return perform(this.#context, updateCall(this.#context, request, sandboxId, changes));
  }

  close(request: Request, sandboxId: string) {
    return perform(this.#context, closeCall(this.#context, request, sandboxId));
  }

  /** `work` includes any streaming, so the history shows how a transfer ended and not only that it began. */
  async operate<Result>(
    key: Key,
    operation: Operation,
    work: (computer: Computer) => Promise<Result>,
  ): Promise<Result> {
    const { sandboxId, action, detail } = operation;
    const plan = async () => {
      const { service } = await runningSandbox(this.#context, key.id, sandboxId);
      const run = () => work(serviceOf(this.#context, service).provider.computer(sandboxId));
      return { service, price: FREE, detail, run };
    };
    if (!action) return (await plan()).run();
    return (await perform<Result, Result>(this.#context, { keyId: key.id, action, sandboxId, terms: {}, plan })).data;
  }

  async info(key: Key, sandboxId: string): Promise<SandboxInfo> {
    return describe(this.#context, await ownSandbox(this.#context, key.id, sandboxId));
  }

  async list(key: Key, query: SandboxQuery): Promise<SandboxList> {
    const found = await listSandboxes(this.#context.store.db, key.id, { ...query, limit: query.limit + 1 });
    const [page, next_cursor] = pageOf(found, query.limit, (sandbox) => sandbox.id);
    return { sandboxes: await Promise.all(page.map((sandbox) => describe(this.#context, sandbox))), next_cursor };
  }

  async connections(key: Key, sandboxId: string, query: ConnectionQuery): Promise<ConnectionList> {
    await ownSandbox(this.#context, key.id, sandboxId);
    await collectConnections(this.#context);
    const found = await listConnections(this.#context.store.db, sandboxId, { ...query, limit: query.limit + 1 });
    const [connections, next_cursor] = pageOf(found, query.limit, (connection) => connection.connection_id);
    return { connections, next_cursor };
  }

  async secrets(): Promise<SecretList> {
    return { secrets: await listSecrets(this.#context.store.db) };
  }

  setSecret(key: Key, name: string, request: SecretRequest) {
    return perform(this.#context, setSecretCall(this.#context, key, name, request));
  }

  removeSecret(key: Key, name: string) {
    return perform(this.#context, removeSecretCall(this.#context, key, name));
  }

  async history(key: Key, query: HistoryQuery): Promise<History> {
    const found = await readHistory(this.#context.store.db, key.id, { ...query, limit: query.limit + 1 });
    const [entries, next_cursor] = pageOf(found, query.limit, (entry) => entry.transaction_id);
    return { entries, next_cursor };
  }

  async account(key: Key): Promise<Account> {
    const month = monthOf(this.#context.nowMs());
    const { spent, held } = await totalsOf(this.#context.store.db, key.id, month);
    return {
      key_name: key.name,
      owner: key.is_owner === 1,
      month,
      spent_cents: toCents(spent),
      held_cents: toCents(held),
      monthly_limit_cents: key.monthly_limit_micros === null ? null : toCents(key.monthly_limit_micros),
    };
  }

  requireOwner(key: Key): void {
    requireOwner(key);
  }

  /** Logs what is not one of ours, and keeps its details from the caller. */
  explain(error: unknown): CorralError {
    return asCorralError(this.#context, error);
  }

  async hasSandboxes(): Promise<boolean> {
    return (await liveSandboxIds(this.#context.store.db)).length > 0;
  }

  async closeAll(): Promise<void> {
    const context = this.#context;
    await forEachLive(context, await liveSandboxIds(context.store.db), (live) =>
      endSandbox(context, live, "terminated"),
    );
  }

  /** One round of the timers. */
  tick(): Promise<void> {
    return attendToDue(this.#context);
  }

  reconcile(): Promise<void> {
    return reconcile(this.#context);
  }

  startTimers(): void {
    const { signal } = this.#stopping;
    const report = (err: unknown) => this.#context.log.error({ err }, "a timer failed");
    this.#timers = (async () => {
      for (let round = 1; await sleep(TICK_MS, true, { signal }).catch(() => false); round++) {
        await (round % (RECONCILE_MS / TICK_MS) ? this.tick() : this.reconcile()).catch(report);
        if (round % (AUDIT_MS / TICK_MS) === 0) await collectConnections(this.#context).catch(report);
      }
    })();
  }

  /** Stops the timers, and gives calls under way `graceMs` to record how they ended. */
  async stop(graceMs: number): Promise<void> {
    this.#stopping.abort();
    await this.#timers;
    const deadlineMs = Date.now() + graceMs;
    while (this.#context.runningCalls.size > 0 && Date.now() < deadlineMs) await sleep(10);
    await collectConnections(this.#context);
  }
}
