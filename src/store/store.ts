import { type FileHandle, open } from "node:fs/promises";
import { Kysely, Migrator, SqliteAdapter, type SqliteDatabase, SqliteDialect, type SqliteStatement } from "kysely";
import Database from "libsql";
import { CorralError, messageOf } from "../contract/errors.ts";
import { ALONE, type Peers } from "../contract/peers.ts";
import { MIGRATIONS } from "./migrations.ts";
import type { Schema } from "./schema.ts";

/** The database, or a transaction on it. */
export type Db = Kysely<Schema>;

/** Prepares each statement once. Queries are built from code, never from data, so there are few. */
function withStatementCache(database: Database.Database): SqliteDatabase {
  const statements = new Map<string, SqliteStatement>();
  return {
    close: () => database.close(),
    prepare(query) {
      // A plain `begin` fails at its first write if another program has written meanwhile. This one waits its turn.
      const text = query === "begin" ? "begin immediate" : query;
      // On a full disk SQLite has rolled back by itself, and the failure of a second time would hide why.
      if (query === "rollback" && !database.inTransaction) return this.prepare("select 1");
      const statement = statements.get(query) ?? (database.prepare(text) as SqliteStatement);
      statements.set(query, statement);
      return statement;
    },
  };
}

/** SQLite can roll a change of schema back. Saying so makes a migration and its record one transaction. */
class AtomicSqliteDialect extends SqliteDialect {
  override createAdapter(): SqliteAdapter {
    return Object.defineProperty(new SqliteAdapter(), "supportsTransactionalDdl", { value: true });
  }
}

/** What differs between SQLite and PostgreSQL, besides the dialect. */
interface Engine {
  flush(): Promise<void>;
  copyTo(path: string): Promise<void>;
  close(): Promise<void>;
}

function sqliteEngine(path: string, log: FileHandle): Engine {
  return {
    // It waits off the main thread, which `synchronous = full` would not.
    flush: () => log.datasync(),
    // It is read on another thread and connection, so that calls go on meanwhile.
    async copyTo(target) {
      const reader = new (await import("libsql/promise")).default(path, {});
      try {
        await reader.exec(`pragma busy_timeout = 5000; vacuum into '${target.replaceAll("'", "''")}'`);
      } finally {
        reader.close();
      }
    },
    close: () => log.close(),
  };
}

export class Store {
  readonly db: Db;
  readonly peers: Peers;
  readonly #engine: Engine;

  /** See `Store.open` for SQLite, and `connectStore` for PostgreSQL. */
  constructor(db: Db, peers: Peers, engine: Engine) {
    this.db = db;
    this.peers = peers;
    this.#engine = engine;
  }

  static async open(path: string): Promise<Store> {
    try {
      const database = new Database(path);
      // A commit survives the death of the process at once, and a loss of power after the next `flush`.
      database.exec("pragma journal_mode = wal; pragma synchronous = normal; pragma busy_timeout = 5000");
      const db = new Kysely<Schema>({ dialect: new AtomicSqliteDialect({ database: withStatementCache(database) }) });
      const { error } = await new Migrator({
        db,
        provider: { getMigrations: async () => MIGRATIONS },
      }).migrateToLatest();
      if (error) throw error;
      return new Store(db, ALONE, sqliteEngine(path, await open(`${path}-wal`, "r")));
    } catch (cause) {
      const fix = /is missing/.test(messageOf(cause))
        ? "A newer Corral wrote it: upgrade this one"
        : "Check the disk, or restore it from a backup";
      throw new CorralError("setup_failed", `Cannot open the database ${path}: ${messageOf(cause)}. ${fix}.`, {
        cause,
      });
    }
  }

  /** One at a time, among all the servers of this database. So `work` must not wait for anything else. */
  transact<Result>(work: (tx: Db) => Promise<Result>): Promise<Result> {
    return this.db.transaction().execute(work);
  }

  /** Sees the database at one instant, and writes nothing. On PostgreSQL it keeps nobody waiting. */
  read<Result>(work: (tx: Db) => Promise<Result>): Promise<Result> {
    return this.db.transaction().setAccessMode("read only").execute(work);
  }

  /** Puts every commit so far on the disk. */
  flush(): Promise<void> {
    return this.#engine.flush();
  }

  /** To a file, as it is at one instant. */
  copyTo(path: string): Promise<void> {
    return this.#engine.copyTo(path);
  }

  async close(): Promise<void> {
    await this.db.destroy();
    await this.#engine.close();
  }
}

/** Holds a lock on `path` until the process ends, however it ends. Undefined if another process holds it. */
export function tryLock(path: string): Disposable | undefined {
  const database = new Database(path);
  try {
    database.exec("pragma busy_timeout = 200; pragma journal_mode = off; begin exclusive");
    return { [Symbol.dispose]: () => database.close() };
  } catch (error) {
    database.close();
    if (/locked/.test(messageOf(error))) return undefined;
    throw error;
  }
}
