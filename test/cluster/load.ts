/** Clients that buy without a pause, from one small budget after another, and keep every receipt. */
import { setTimeout as sleep } from "node:timers/promises";
import { Api } from "../support/api.ts";
import { until } from "../support/server.ts";
import { PATIENCE_MS, type Release } from "./release.ts";

export const SHAPE = { vcpus: 1, memory_mib: 256, disk_mib: 100 };
export const LIMIT_CENTS = 30;
const CLIENTS = ["one-off", "session", "one-off", "session"] as const;
const CALL_LIMIT_MS = 30_000;
const OUT_OF_MONEY = ["monthly_limit", "daily_limit", "credits_required"];
/** After these, nobody can say whether the call was carried out. */
const IN_DOUBT = ["no_answer", "idempotency_in_progress", "database_unavailable", "shutting_down", "internal"];

/** Each call has a connection of its own, so that it may reach any replica, and gives up on one that is silent. */
export class ImpatientApi extends Api {
  override raw(method: string, path: string, init = {}) {
    const headers = { connection: "close", ...init.headers };
    return super.raw(method, path, { signal: AbortSignal.timeout(CALL_LIMIT_MS), ...init, headers });
  }
}

/** Repeats work that is safe to repeat, until it does not throw. */
export async function eventually<Result>(work: () => Promise<Result>): Promise<Result> {
  for (const deadlineMs = Date.now() + PATIENCE_MS; ; await sleep(500)) {
    try {
      return await work();
    } catch (error) {
      if (Date.now() > deadlineMs) throw error;
    }
  }
}

export async function newKey(release: Release, policy: object) {
  const owner = new ImpatientApi(release, "ownerKey");
  const { data } = await eventually(() => owner.ok("POST", "/keys", { name: `key-${crypto.randomUUID()}`, ...policy }));
  return new ImpatientApi(release, data.key);
}

export class Load {
  readonly keys: Api[] = [];
  /** By intent, which is the call's idempotency key too. */
  readonly receipts = new Map<string, { transaction_id: string; charged_cents: number }>();
  /** How often each error came. */
  readonly errors: Record<string, number> = {};
  /** What a client saw that it never should. */
  readonly surprises: string[] = [];
  spentKeys = 0;
  readonly #release: Release;
  #key!: Promise<Api>;
  #commands = 0;
  #isStopping = false;
  #clients: Promise<void>[] = [];

  constructor(release: Release) {
    this.#release = release;
  }

  start(): void {
    this.#key = this.#nextKey();
    const repeat = async (work: () => Promise<void>) => {
      while (!this.#isStopping) await work().catch((error) => this.surprises.push(String(error.stack)));
    };
    this.#clients = [...CLIENTS.map((kind) => repeat(() => this.#visit(kind))), repeat(() => this.#watchLimit())];
  }

  /** Resolves when each client has ended its sandbox. */
  async stop(): Promise<void> {
    this.#isStopping = true;
    await Promise.all(this.#clients);
  }

  async awaitProgress(): Promise<void> {
    const wanted = this.#commands + 2 * CLIENTS.length;
    await until(() => this.#commands >= wanted, "the clients to get on", PATIENCE_MS);
  }

  async #nextKey(): Promise<Api> {
    const limit = ["monthly_limit_cents", "daily_limit_cents", "balance_cents"][this.keys.length % 3];
    const key = await newKey(this.#release, { [limit]: LIMIT_CENTS });
    this.keys.push(key);
    return key;
  }

  async #visit(kind: (typeof CLIENTS)[number]): Promise<void> {
    const [create, exec, end] =
      kind === "session"
        ? ["create_session", "session", "close"]
        : ["sandbox-create", "sandbox-exec", "sandbox-terminate"];
    const current = this.#key;
    const key = await current;
    const made = await this.#buy(key, create, SHAPE);
    if (OUT_OF_MONEY.includes(made.error) && this.#key === current) {
      this.spentKeys++;
      this.#key = this.#nextKey();
    }
    if (!made.ok) return sleep(500);
    const { sandbox_id } = made.data;
    for (const word of ["one", "two", "three"]) {
      const { ok, data } = await this.#buy(key, exec, { sandbox_id, command: ["echo", word] });
      if (ok && data.stdout === `${word}\n`) this.#commands++;
      // A session may run out of money in the middle of a command.
      else if (ok && data.reason !== "sandbox_paused") this.surprises.push(`echo ${word}: ${JSON.stringify(data)}`);
      await sleep(400);
    }
    await until(async () => (await this.#buy(key, end, { sandbox_id })).ok || sleep(500), "an end", PATIENCE_MS);
  }

  /** Asks until it knows the outcome. Some calls are then made once more, as by a client that lost the reply. */
  async #buy(key: Api, action: string, params: object) {
    const intent = crypto.randomUUID();
    const request = { service: "local", action, params, intent, max_cost_cents: LIMIT_CENTS };
    const ask = async () => {
      const reply = await key
        .call("POST", "/run", request, { headers: { "idempotency-key": intent } })
        .catch(() => ({ error: "no_answer" }));
      if (reply.error) this.errors[reply.error] = (this.errors[reply.error] ?? 0) + 1;
      if (reply.error === "internal") this.surprises.push(`${action}: ${reply.message}`);
      return IN_DOUBT.includes(reply.error) ? sleep(500) : reply;
    };
    const learn = () => until(ask, `the outcome of ${action}`, PATIENCE_MS);
    const reply = await learn();
    if (!reply.ok) return reply;
    const { transaction_id, charged_cents } = reply;
    if (this.receipts.set(intent, { transaction_id, charged_cents }).size % 4 === 0) {
      const again = await learn();
      if (again.transaction_id !== transaction_id) this.surprises.push(`${action} again: ${JSON.stringify(again)}`);
    }
    return reply;
  }

  async #watchLimit(): Promise<void> {
    const account = await (await this.#key).account().catch(() => undefined);
    const takenCents = account ? Number((account.spent_cents + account.held_cents).toFixed(4)) : 0;
    if (takenCents > LIMIT_CENTS) this.surprises.push(`over the limit: ${JSON.stringify(account)}`);
    await sleep(500);
  }
}
