import pg from "pg";
import type { Logger } from "../../contract/logger.ts";
import { ask, clientConfig, cut, isOutage, reasonOf, SESSION_SETTINGS, storable, unavailable } from "./link.ts";

/** Queries are built from code, so there are few. Any beyond these are parsed each time. */
const MAX_PREPARED = 1000;
/** Every writing transaction runs these, inside scripts, where the driver cannot prepare them. */
const WRITERS_STATEMENTS = `prepare last_commit (text) as select (select count(*) from kysely_migration) as migrations,
    (select number from last_commits where server_id = $1) as last_commit;
  prepare note_commit (text, bigint) as insert into last_commits values ($1, $2, now())
    on conflict (server_id) do update set number = excluded.number, made_at = excluded.made_at`;

/** The pool, and the names of the statements that its connections have prepared. */
export class Connections {
  readonly #pool: pg.Pool;
  readonly #log: Logger;
  readonly #ready = new WeakSet<pg.PoolClient>();
  readonly #broken = new WeakSet<pg.PoolClient>();
  readonly #names = new Map<string, string>();
  readonly #clients = new Set<pg.PoolClient>();
  #outage: string | undefined;
  #named = 0;
  #migrations: number | undefined;

  constructor(url: string, max: number, log: Logger) {
    this.#log = log;
    this.#pool = new pg.Pool({ ...clientConfig(url), max, idleTimeoutMillis: 300_000 });
    // An error that nothing listens for would end the process.
    this.#pool.on("error", () => {});
    this.#pool.on("connect", (client) => this.#clients.add(client.on("error", () => this.#broken.add(client))));
    this.#pool.on("remove", (client) => this.#clients.delete(client));
  }

  /** For as long as there is a reason, all fails at once, rather than each at its own time limit. */
  setOutage(reason: string | undefined): void {
    this.#outage = reason;
    if (reason) for (const client of this.#clients) cut(client, reason);
  }

  async take(): Promise<pg.PoolClient> {
    if (this.#outage) throw unavailable(this.#outage);
    const client = await this.#pool.connect().catch((error: unknown) => Promise.reject(unavailable(error)));
    if (this.#ready.has(client)) return client;
    try {
      await this.script(client, `${SESSION_SETTINGS}; ${WRITERS_STATEMENTS}`);
    } catch (error) {
      client.release(true);
      throw error;
    }
    this.#ready.add(client);
    return client;
  }

  /** It has failed, so nothing more that is sent on it will arrive. */
  isBroken(client: pg.PoolClient): boolean {
    return this.#broken.has(client);
  }

  giveBack(client: pg.PoolClient): void {
    client.release(this.isBroken(client));
  }

  /** Several statements in one round trip. Returns the rows of the last. */
  async script<Row>(client: pg.PoolClient, text: string): Promise<Row[]> {
    return [await this.#ask(client, { text })].flat().at(-1)?.rows ?? [];
  }

  run(client: pg.PoolClient, text: string, values: readonly unknown[], limitMs?: number): Promise<pg.QueryResult> {
    if (!this.#names.has(text) && this.#names.size < MAX_PREPARED) this.#names.set(text, `s${this.#named++}`);
    const name = this.#names.get(text);
    return this.#ask(client, { text, values: values.map(storable), ...(name && { name }) }, limitMs);
  }

  /** A prepared `select *` fails once a migration has added a column. */
  prepareAfresh(): void {
    this.#names.clear();
  }

  /** For a transaction, which cannot repeat a statement that has failed. */
  noteMigrations(count: number | undefined): void {
    if (count !== this.#migrations) this.prepareAfresh();
    this.#migrations = count;
  }

  async close(): Promise<void> {
    if (!this.#pool.ending) await this.#pool.end();
  }

  async #ask(client: pg.PoolClient, query: pg.QueryConfig, limitMs?: number): Promise<pg.QueryResult> {
    try {
      return await ask(client, query, limitMs);
    } catch (error) {
      if (!isOutage(error)) throw error;
      if (!this.#broken.has(client)) this.#log.warn({ reason: reasonOf(error) }, "a database connection has failed");
      this.#broken.add(client);
      throw unavailable(error);
    }
  }
}
