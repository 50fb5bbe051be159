/** What this installation has, or has had, at hosted providers. */
import { sql } from "kysely";
import type { Remote, RemoteBook, SharedBook, SharedRemote } from "../contract/hosted.ts";
import { ALONE } from "../contract/peers.ts";
import { HOUR_MS } from "../contract/units.ts";
import type { RemoteRow } from "../store/schema.ts";
import type { Db, Store } from "../store/store.ts";

const toRow = (remote: Remote): RemoteRow => ({
  ...{ id: remote.id, service: remote.service, kind: remote.kind, remote_id: remote.remoteId, wanted: remote.wanted },
  ...{ state: remote.state, deadline_ms: remote.deadlineMs, network: remote.network, hour_micros: remote.hourMicros },
  ...{ ran_ms: remote.ranMs, running_since_ms: remote.runningSinceMs, created_at_ms: remote.createdAtMs },
});

const fromRow = ({ id, service, kind, wanted, state, network, ...row }: RemoteRow): Remote => ({
  ...{ id, service, kind, wanted, state, network, remoteId: row.remote_id, deadlineMs: row.deadline_ms },
  ...{
    hourMicros: row.hour_micros,
    ranMs: row.ran_ms,
    runningSinceMs: row.running_since_ms,
    createdAtMs: row.created_at_ms,
  },
});

const sharedOf = ({ lease_until_ms = 0, failures = 0, revision = 0, ...row }: RemoteRow): SharedRemote => ({
  ...fromRow(row),
  ...{ leaseUntilMs: lease_until_ms, failures, revision },
});

function openRows(db: Db, service: string): Promise<RemoteRow[]> {
  const open = db.selectFrom("remotes").selectAll().where("state", "!=", sql.lit("gone"));
  return open.where("service", "=", service).execute();
}

async function findShared(db: Db, id: string): Promise<SharedRemote | undefined> {
  const row = await db.selectFrom("remotes").selectAll().where("id", "=", id).executeTakeFirst();
  return row && sharedOf(row);
}

async function changeShared(tx: Db, id: string, changes: Partial<SharedRemote>): Promise<SharedRemote | undefined> {
  const before = await findShared(tx, id);
  if (!before || before.state === "gone") return before;
  const after = { ...before, ...changes, revision: before.revision + 1 };
  if (before.wanted === "gone") after.wanted = "gone";
  const { leaseUntilMs: lease_until_ms, failures, revision } = after;
  const row = { ...toRow(after), lease_until_ms, failures, revision };
  await tx.updateTable("remotes").set(row).where("id", "=", id).execute();
  return after;
}

const sharedBook = (store: Store): SharedBook => ({
  peers: store.peers,
  open: async (service) => (await openRows(store.db, service)).map(sharedOf),
  find: (id) => findShared(store.db, id),
  change: (id, changes) => store.transact((tx) => changeShared(tx, id, changes)),
});

export function remoteBook(store: Store): RemoteBook {
  return {
    shared: store.peers === ALONE ? undefined : sharedBook(store),
    open: async (service) => (await openRows(store.db, service)).map(fromRow),
    async save(remote) {
      const insertion = store.db.insertInto("remotes").values(toRow(remote));
      await insertion.onConflict((known) => known.column("id").doUpdateSet(toRow(remote))).execute();
      // A record that a loss of power took would leave a meter that only a sweep could stop.
      if (remote.state === "unknown") await store.flush();
    },
  };
}

/** What the provider is taken to bill, at its list price: for one sandbox, or for all of a service's. */
export async function providerCostMicros(db: Db, match: { id: string } | { service: string }, nowMs: number) {
  const sinceMs = sql`case when remote_id is null then ${nowMs} else coalesce(running_since_ms, ${nowMs}) end`;
  const total = sql<number>`coalesce(sum((ran_ms + ${nowMs} - ${sinceMs}) * 1.0 * hour_micros), 0)`.as("total");
  const found = db
    .selectFrom("remotes")
    .select(total)
    .where((row) => row.and(match));
  return Math.ceil((await found.executeTakeFirstOrThrow()).total / HOUR_MS);
}
