/** Kysely over PostgreSQL, made to behave as it does over SQLite. */
import {
  type CompiledQuery,
  type DatabaseConnection,
  type Dialect,
  type Driver,
  PostgresAdapter,
  PostgresIntrospector,
  PostgresQueryCompiler,
  type QueryResult,
} from "kysely";
import pg from "pg";
import type { Connections } from "./connections.ts";
import type { OpenTransaction, Writer } from "./writer.ts";

/** Checking a large ledger takes long, and a snapshot keeps nobody waiting. */
const SNAPSHOT_STATEMENT_LIMIT_MS = 300_000;
const STALE_STATEMENT = "0A000";

/** A number says what it is, or PostgreSQL would take it for its column's type and fail on a fraction or a huge one. */
class Compiler extends PostgresQueryCompiler {
  protected override appendValue(value: unknown): void {
    super.appendValue(value);
    if (typeof value === "number") this.append(Number.isSafeInteger(value) ? "::bigint" : "::numeric");
  }
}

const onlyReads = ({ sql }: CompiledQuery) => /^\s*select\b/i.test(sql);

/** One statement or one transaction. It has a real connection only while it needs one. */
class Session implements DatabaseConnection {
  #transaction: (OpenTransaction & { limitMs?: number }) | undefined;
  #hasWritten = false;

  constructor(
    readonly connections: Connections,
    readonly writer: Writer,
  ) {}

  async executeQuery<Row>(query: CompiledQuery): Promise<QueryResult<Row>> {
    const { rows, rowCount, command } = await this.#run(query);
    return command === "SELECT" || rowCount === null ? { rows } : { rows, numAffectedRows: BigInt(rowCount) };
  }

  streamQuery(): never {
    throw new Error("queries are read by pages, not streamed");
  }

  async begin(): Promise<void> {
    this.#transaction = await this.writer.begin();
  }

  async beginSnapshot(): Promise<void> {
    const { connections } = this;
    const client = await connections.take();
    const end = async () => {
      await connections.script(client, "rollback").catch(() => {});
      connections.giveBack(client);
    };
    const limitMs = SNAPSHOT_STATEMENT_LIMIT_MS;
    const [seen] = await connections
      .script<{ migrations: number }>(
        client,
        `begin isolation level repeatable read read only; set local statement_timeout = ${limitMs};
        select count(*) as migrations from kysely_migration`,
      )
      .catch((error: unknown) => end().then(() => Promise.reject(error)));
    connections.noteMigrations(seen?.migrations);
    this.#transaction = { client, end, limitMs };
  }

  async end(keep: boolean): Promise<void> {
    const transaction = this.#transaction;
    this.#transaction = undefined;
    await transaction?.end(keep && this.#hasWritten);
  }

  #run(query: CompiledQuery): Promise<pg.QueryResult> {
    if (!this.#transaction) return onlyReads(query) ? this.#read(query) : this.#writeAlone(query);
    this.#hasWritten ||= !onlyReads(query);
    return this.connections.run(this.#transaction.client, query.sql, query.parameters, this.#transaction.limitMs);
  }

  async #read({ sql, parameters }: CompiledQuery): Promise<pg.QueryResult> {
    const { connections } = this;
    const client = await connections.take();
    try {
      return await connections.run(client, sql, parameters);
    } catch (error) {
      if (!(error instanceof pg.DatabaseError && error.code === STALE_STATEMENT)) throw error;
      connections.prepareAfresh();
      return await connections.run(client, sql, parameters);
    } finally {
      connections.giveBack(client);
    }
  }

  /** It is a transaction too, so that it never lands in the middle of another. */
  async #writeAlone(query: CompiledQuery): Promise<pg.QueryResult> {
    await this.begin();
    const result = await this.#run(query).catch((error: unknown) => this.end(false).then(() => Promise.reject(error)));
    await this.end(true);
    return result;
  }
}

export function serialDialect(connections: Connections, writer: Writer): Dialect {
  const driver: Driver = {
    async init() {},
    acquireConnection: async () => new Session(connections, writer),
    beginTransaction: (session: Session, { accessMode }) =>
      accessMode === "read only" ? session.beginSnapshot() : session.begin(),
    commitTransaction: (session: Session) => session.end(true),
    rollbackTransaction: (session: Session) => session.end(false),
    async releaseConnection() {},
    async destroy() {},
  };
  return {
    createDriver: () => driver,
    createAdapter: () => new PostgresAdapter(),
    createQueryCompiler: () => new Compiler(),
    createIntrospector: (db) => new PostgresIntrospector(db),
  };
}
