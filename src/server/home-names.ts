/** Names that the server shares with the commands that manage it, which must not have to load it. */

export const DATABASE_FILE = "corral.db";
export const VAULT_KEY_FILE = "vault.key";
/** Held by the server, or the restore, that is using the home. */
export const LOCK_FILE = "server.lock";

/** EX_TEMPFAIL: `serve` exits with this when another server has the home. */
export const EXIT_HOME_IN_USE = 75;
