/** The store that several servers share. Import it lazily: a server on SQLite needs none of it. */
import { Kysely, PostgresDialect, sql } from "kysely";
import pg from "pg";
import { CorralError } from "../contract/errors.ts";
import type { Logger } from "../contract/logger.ts";
import { MIGRATIONS } from "./migrations.ts";
import { Connections } from "./postgres/connections.ts";
import { serialDialect } from "./postgres/dialect.ts";
import { clientConfig, reasonOf, SESSION_SETTINGS, TAKE_WRITE_LOCK } from "./postgres/link.ts";
import { PostgresPeers } from "./postgres/peers.ts";
import { Writer } from "./postgres/writer.ts";
import type { Schema } from "./schema.ts";
import { Store } from "./store.ts";

/** The first with `idle_session_timeout`. */
const OLDEST_VERSION = 14;
const MIGRATION_LIMIT = "30min";

export interface StoreOptions {
  url: string;
  /** In all, of which one is for `peers`. */
  maxConnections: number;
  log: Logger;
  /** How long a commit that was never answered waits for the database to come back and say. */
  doubtLimitMs?: number;
}

/** The URL without its user, its password and its query, which may hold a password too. */
export function nameOf(url: string): string {
  const parsed = URL.parse(url);
  // A password with a bare slash or hash in it is taken for a port and a path.
  return parsed && !/^[^=]*@/.test(parsed.pathname + parsed.search + parsed.hash)
    ? `${parsed.host}${parsed.pathname}`
    : "";
}

/** On a plain connection of its own, as one transaction. */
async function withSchema<Result>(url: string, work: (tx: Kysely<unknown>) => Promise<Result>): Promise<Result> {
  const name = nameOf(url);
  if (!name) {
    const form = "postgres://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded";
    throw new CorralError("invalid_config", `database.url is not a URL. Write it as ${form}.`);
  }
  const pool = new pg.Pool({ ...clientConfig(url), max: 1 });
  pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
  const db = new Kysely<unknown>({ dialect: new PostgresDialect({ pool }) });
  try {
    await sql.raw(SESSION_SETTINGS).execute(db);
    await requireFitServer(db);
    return await db.transaction().setIsolationLevel("read committed").execute(work);
  } catch (error) {
    if (error instanceof CorralError) throw error;
    const fix = "Check database.url, and that PostgreSQL is running";
    throw new CorralError("setup_failed", `Cannot use the database ${name}: ${reasonOf(error)}. ${fix}.`);
  } finally {
    await db.destroy();
  }
}

async function requireFitServer(db: Kysely<unknown>): Promise<void> {
  const { rows } = await sql<{ version: number; encoding: string }>`select
    current_setting('server_version_num')::integer / 10000 as version,
    current_setting('server_encoding') as encoding`.execute(db);
  const { version = 0, encoding } = rows[0] ?? {};
  if (version >= OLDEST_VERSION && encoding === "UTF8") return;
  const message = `The database is PostgreSQL ${version} in ${encoding}. Use one of ${OLDEST_VERSION} or later, in UTF8.`;
  throw new CorralError("setup_failed", message);
}

/** Those of a newer release are no obstacle, since old servers go on running during an upgrade. */
async function pendingMigrations(db: Kysely<unknown>): Promise<string[]> {
  const tables = await sql`select where to_regclass('kysely_migration') is not null`.execute(db);
  const applied = sql<{ name: string }>`select name from kysely_migration`;
  const { rows } = tables.rows.length > 0 ? await applied.execute(db) : { rows: [] };
  return Object.keys(MIGRATIONS).filter((name) => !rows.some((row) => row.name === name));
}

/** Brings the schema up to date, all or nothing. Returns the names of the migrations that this call applied. */
export function migrateStore(url: string): Promise<string[]> {
  return withSchema(url, async (tx) => {
    await sql.raw(`set local statement_timeout = '${MIGRATION_LIMIT}'; ${TAKE_WRITE_LOCK}`).execute(tx);
    await sql`create table if not exists kysely_migration (name text primary key, timestamp text not null);
      create table if not exists last_commits (
        server_id text primary key, number bigint not null, made_at timestamptz not null)`.execute(tx);
    const pending = await pendingMigrations(tx);
    for (const name of pending) {
      await MIGRATIONS[name]?.up(tx);
      await sql`insert into kysely_migration values (${name}, ${new Date().toISOString()})`.execute(tx);
    }
    return pending;
  });
}

export async function connectStore({ url, maxConnections, log, doubtLimitMs = 30_000 }: StoreOptions): Promise<Store> {
  await withSchema(url, async (tx) => {
    const [missing] = await pendingMigrations(tx);
    if (missing) {
      const message = `The database ${nameOf(url)} lacks the migration ${missing}. Run \`corral cluster migrate\`.`;
      throw new CorralError("setup_failed", message);
    }
    await sql`delete from last_commits where made_at < now() - interval '30 days'`.execute(tx);
  });
  const connections = new Connections(url, Math.max(maxConnections - 1, 1), log);
  const peers = new PostgresPeers(url, log, (reason) => connections.setOutage(reason));
  await peers.start().catch(async (error: unknown) => {
    await peers.close();
    throw new CorralError("setup_failed", `Cannot use the database ${nameOf(url)}: ${reasonOf(error)}. Start again.`);
  });
  const writer = new Writer(connections, peers.id, doubtLimitMs);
  return new Store(new Kysely<Schema>({ dialect: serialDialect(connections, writer) }), peers, {
    // A commit returns only once it is on the disk.
    async flush() {},
    async copyTo() {
      throw new CorralError("unsupported", "A cluster's database is PostgreSQL's to back up. Use pg_dump.");
    },
    async close() {
      await writer.close();
      await Promise.all([connections.close(), peers.close()]);
    },
  });
}
