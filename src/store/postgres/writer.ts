/**
 * The transactions that write. They run one at a time across all servers, and so mean what they mean on SQLite.
 *
 * Each stores its number in its server's row of `last_commits`, so the next to have the lock can tell whether a commit
 * that was never answered took place. `pg_xact_status` cannot: after a crash or a failover, an id may be given out again.
 */
import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { hasCode } from "../../contract/errors.ts";
import { CommitInDoubt } from "../doubt.ts";
import type { Connections } from "./connections.ts";
import { TAKE_WRITE_LOCK, unavailable } from "./link.ts";

const RETRY_MS = 200;

export interface OpenTransaction {
  client: pg.PoolClient;
  /** Never rejects unless it has something to keep. */
  end(keep: boolean): Promise<void>;
}

export class Writer {
  readonly #connections: Connections;
  readonly #serverId: string;
  readonly #doubtLimitMs: number;
  #last: Promise<void> = Promise.resolve();
  #lastFailure: { error: unknown } | undefined;
  #commits = 0;
  #resolveDoubt: ((lastCommit: number | null) => void) | undefined;
  #isClosed = false;

  constructor(connections: Connections, serverId: string, doubtLimitMs: number) {
    this.#connections = connections;
    this.#serverId = serverId;
    this.#doubtLimitMs = doubtLimitMs;
  }

  /** They queue here, so that only one connection of each server waits for the lock. */
  async begin(): Promise<OpenTransaction> {
    const [earlier, knownFailure] = [this.#last, this.#lastFailure];
    let passOn = () => {};
    this.#last = new Promise((resolve) => (passOn = resolve));
    await earlier;
    let client: pg.PoolClient;
    try {
      // Or each in the queue would wait out the same time limit in turn.
      if (this.#lastFailure !== knownFailure) throw this.#lastFailure?.error;
      client = await this.#lock();
    } catch (error) {
      passOn();
      throw error;
    }
    const leave = () => {
      this.#connections.giveBack(client);
      passOn();
    };
    const end = (keep: boolean) => (keep ? this.#commit(client, leave) : this.#rollBack(client).finally(leave));
    return { client, end };
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#last;
  }

  async #lock(): Promise<pg.PoolClient> {
    let client: pg.PoolClient | undefined;
    try {
      client = await this.#connections.take();
      const [seen] = await this.#connections.script<{ migrations: number; last_commit: number | null }>(
        client,
        `begin isolation level read committed; ${TAKE_WRITE_LOCK}; execute last_commit('${this.#serverId}')`,
      );
      this.#connections.noteMigrations(seen?.migrations);
      this.#resolveDoubt?.(seen?.last_commit ?? null);
      this.#resolveDoubt = undefined;
      return client;
    } catch (error) {
      client?.release(true);
      this.#lastFailure = { error };
      throw error;
    }
  }

  /** If it fails, the connection has gone and has taken the transaction with it. */
  async #rollBack(client: pg.PoolClient): Promise<void> {
    await this.#connections.script(client, "rollback").catch(() => {});
  }

  async #commit(client: pg.PoolClient, leave: () => void): Promise<void> {
    const number = ++this.#commits;
    if (this.#connections.isBroken(client)) {
      leave();
      throw unavailable("the connection was lost before the commit");
    }
    try {
      await this.#connections.script(client, `execute note_commit('${this.#serverId}', ${number}); commit`);
    } catch (error) {
      if (!hasCode(error, "database_unavailable")) {
        await this.#rollBack(client).finally(leave);
        throw error;
      }
      const isCommitted = new Promise<boolean>((resolve) => (this.#resolveDoubt = (last) => resolve(last === number)));
      leave();
      if (await this.#findOut(isCommitted)) return;
      throw error;
    }
    leave();
  }

  /** The asking goes on after the caller has been told that nobody knows. */
  async #findOut(isCommitted: Promise<boolean>): Promise<boolean> {
    void this.#askUntilKnown(this.#resolveDoubt);
    const outcome = await Promise.race([isCommitted, sleep(this.#doubtLimitMs, undefined, { ref: false })]);
    if (outcome === undefined) throw new CommitInDoubt(isCommitted);
    return outcome;
  }

  async #askUntilKnown(doubt: unknown): Promise<void> {
    while (this.#resolveDoubt === doubt && !this.#isClosed) {
      await this.begin().then(
        (transaction) => transaction.end(false),
        () => sleep(RETRY_MS),
      );
    }
  }
}
