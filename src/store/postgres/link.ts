/** What every connection to PostgreSQL has in common: its settings, its time limits and its errors. */
import pg from "pg";
import { CorralError, messageOf } from "../../contract/errors.ts";

const CONNECT_LIMIT_MS = 3000;
/** How long a server that hangs or is cut off keeps the others' transactions waiting. */
const IDLE_IN_TRANSACTION_MS = 5000;
const STATEMENT_LIMIT_MS = 15_000;
/** Past its own limit, PostgreSQL would have said so if it could be heard. */
const SILENCE_MS = 2000;

/** Sent as statements, since a URL's own `options` would replace any that were given at the start. */
export const SESSION_SETTINGS = `set statement_timeout = ${STATEMENT_LIMIT_MS};
  set idle_in_transaction_session_timeout = ${IDLE_IN_TRANSACTION_MS}; set tcp_user_timeout = ${IDLE_IN_TRANSACTION_MS};
  set tcp_keepalives_idle = 2; set tcp_keepalives_interval = 1; set tcp_keepalives_count = 3; set jit = off;
  select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'`;

/** Every transaction that writes holds it. The two-number form shares no key with those of `Peers`. */
export const TAKE_WRITE_LOCK = "select pg_advisory_xact_lock(1668248178, 1)";

export function clientConfig(url: string): pg.ClientConfig {
  const types = new pg.TypeOverrides();
  for (const type of [pg.types.builtins.INT8, pg.types.builtins.NUMERIC]) types.setTypeParser(type, Number);
  return {
    ...{ connectionString: url, fallback_application_name: "corral", types },
    ...{ connectionTimeoutMillis: CONNECT_LIMIT_MS, keepAlive: true, keepAliveInitialDelayMillis: 2000 },
  };
}

/** Only the words, since the driver's errors carry their client and its settings. */
export const reasonOf = (error: unknown): string => messageOf(error) || String((error as { code?: string }).code);

export const unavailable = (cause: unknown): CorralError =>
  new CorralError("database_unavailable", "The server cannot reach its database. Try again in a moment.", {
    cause: new Error(reasonOf(cause)),
    retryAfterS: 1,
  });

/** A lost connection, a lack of resources, a shutdown, a time limit, or a primary that has become a standby. */
const OUTAGE_STATES = /^(08|53|57|58|25P03|25006|55P03)/;

/** As against a statement that is wrong. */
export const isOutage = (error: unknown): boolean =>
  !(error instanceof pg.DatabaseError) || OUTAGE_STATES.test(error.code ?? "");

export const cut = (client: pg.Client, why: string): void => void client.connection.stream.destroy(new Error(why));

/** A connection that stays silent is cut, which fails all that waits on it. */
export async function ask(client: pg.Client, query: pg.QueryConfig, limitMs = STATEMENT_LIMIT_MS) {
  const timer = setTimeout(cut, limitMs + SILENCE_MS, client, "the database did not answer in time");
  try {
    return await client.query(query);
  } finally {
    clearTimeout(timer);
  }
}

/** PostgreSQL's text cannot hold a NUL. It becomes the replacement character, as half of a surrogate pair does. */
export const storable = (value: unknown): unknown =>
  typeof value === "string" ? value.replaceAll("\0", "\uFFFD") : value;
