/** The database's versions. A released migration never changes; a change of schema adds one. */
import { type Kysely, type Migration, PostgresAdapter, sql } from "kysely";

const FIRST_SCHEMA = `
create table keys (
  id text primary key, name text not null unique, hash text not null unique, is_owner integer not null,
  is_prepaid integer not null, policy text not null, expires_at_ms bigint, revoked_at_ms bigint, created_at_ms bigint not null
);
create table transfers (
  id text primary key, kind text not null, hold_id text unique references transfers (id),
  debit_account text not null, credit_account text not null,
  amount_micros bigint not null check (amount_micros >= 0),
  day text not null, is_prepaid integer not null, is_outside integer not null, sandbox_id text, created_at_ms bigint not null
);
create table balances (
  account text not null, period text not null,
  debits_held_micros bigint not null check (debits_held_micros >= 0), debits_posted_micros bigint not null,
  credits_held_micros bigint not null check (credits_held_micros >= 0), credits_posted_micros bigint not null,
  primary key (account, period)
);
create table spending (
  day text not null, debit_account text not null, credit_account text not null, spent_micros bigint not null,
  primary key (day, debit_account, credit_account)
);
create table open_holds (
  id text not null references transfers (id), sandbox_id text not null, purpose text not null,
  primary key (sandbox_id, purpose)
);
create table tabs (
  sandbox_id text primary key, key_id text not null references keys (id), service text not null, tariff text,
  max_cost_micros bigint, charged_micros bigint not null, billed_ms bigint not null, billed_cpu_us bigint not null,
  stored_mib_ms bigint not null, storage_micros bigint not null, unbilled_micros bigint not null,
  read_at_ms bigint not null, read_cpu_us bigint not null, read_awake_ms bigint not null,
  lease_until_ms bigint not null, renew_at_ms bigint
);
create index tabs_due on tabs (renew_at_ms) where renew_at_ms is not null;
create table sandboxes (
  id text primary key, key_id text not null references keys (id), service text not null, billing text not null,
  state text not null, state_reason text, template text not null, isolation text not null,
  vcpus integer not null, memory_mib integer not null, disk_mib integer not null,
  network text not null, secrets text not null, env text not null, metadata text not null,
  volumes text not null, habits text not null, auto_sleep_ms bigint not null, left_ms bigint, origin text,
  created_at_ms bigint not null, expires_at_ms bigint not null, ended_at_ms bigint
);
create index sandboxes_by_key on sandboxes (key_id, id);
create index sandboxes_live_by_key on sandboxes (key_id, id) where ended_at_ms is null;
create index sandboxes_live on sandboxes (expires_at_ms) where ended_at_ms is null;
create table snapshots (
  id text primary key, key_id text not null references keys (id), name text, service text not null,
  sandbox_id text not null, heritage text not null, has_memory integer not null, size_bytes bigint not null,
  created_at_ms bigint not null, expires_at_ms bigint not null, unique (key_id, name)
);
create index snapshots_by_expiry on snapshots (expires_at_ms);
create table volumes (
  id text primary key, key_id text not null references keys (id), name text not null, size_mib integer not null,
  created_at_ms bigint not null, unique (key_id, name)
);
create table calls (
  id text primary key, key_id text not null references keys (id), service text not null, action text not null,
  by_owner integer not null, sandbox_id text, intent text, detail text, outcome text not null, error text, message text,
  price_micros bigint, charged_micros bigint not null, created_at_ms bigint not null, duration_ms bigint
);
create index calls_by_key on calls (key_id, id);
create index calls_by_sandbox on calls (sandbox_id, id);
create index calls_running on calls (id) where outcome = 'running';
create table receipts (
  key_id text not null references keys (id), idempotency_key text not null, fingerprint text not null,
  call_id text not null unique, size_bytes bigint not null, created_at_ms bigint not null, receipt text,
  primary key (key_id, idempotency_key)
);
create index receipts_by_age on receipts (created_at_ms);
create table alerts (id text primary key, body text not null, attempts integer not null, due_at_ms bigint);
create index alerts_due on alerts (due_at_ms) where due_at_ms is not null;
create table secrets (
  name text primary key, hosts text not null, sealed text not null,
  created_at_ms bigint not null, updated_at_ms bigint not null
);
create table connections (
  id text primary key, sandbox_id text not null, started_at_ms bigint not null, last_at_ms bigint not null,
  host text not null, port integer, address text, verdict text not null, rule text not null, message text,
  count bigint not null, sent_bytes bigint not null, received_bytes bigint not null, secrets text not null
);
create index connections_by_sandbox on connections (sandbox_id, verdict, id);
create index connections_by_age on connections (last_at_ms)`;

const TEMPLATES = `
alter table sandboxes add column defaults text not null default '{}';
create table builds (
  id text primary key, key_id text not null references keys (id), name text not null, version text,
  state text not null, error text, message text, step integer not null, sandbox_id text,
  layer_ids text not null, snapshot_id text, product text, size_bytes bigint not null, cost_micros bigint not null,
  keep_until_ms bigint, created_at_ms bigint not null, ended_at_ms bigint
);
create index builds_by_key on builds (key_id, id);
create index builds_kept on builds (key_id) where keep_until_ms is not null;
create table build_logs (
  build_id text not null references builds (id), position integer not null, at_ms bigint not null,
  step integer not null, stream text not null, text text not null, primary key (build_id, position)
);
create table tags (
  holder_id text not null, name text not null, tag text not null, build_id text not null references builds (id),
  primary key (holder_id, name, tag)
);
create index tags_by_build on tags (build_id)`;

const HEADER_RULES = `
alter table sandboxes add column header_rules text;
create table key_secrets (
  id text primary key, key_id text not null references keys (id), name text not null, sealed text not null,
  version integer not null, metadata text not null, created_at_ms integer not null, updated_at_ms integer not null,
  unique (key_id, name))`;

const HOSTED = `
alter table sandboxes add column gpu text;
create table logins (service text primary key, sealed text not null);
create table remotes (
  id text primary key, service text not null, kind text not null, remote_id text, wanted text not null,
  state text not null, deadline_ms bigint, network text not null, hour_micros bigint not null, ran_ms bigint not null,
  running_since_ms bigint, created_at_ms bigint not null
);
create index remotes_open on remotes (service) where state != 'gone'`;

const PAYMENTS = `
alter table keys add column is_payer integer not null default 0;
alter table calls add column payment_reference text;
create table payments (
  id text primary key, claim text not null unique, protocol text not null, network text not null, payer text, seller text,
  amount_micros bigint not null, key_id text not null references keys (id), call_id text, state text not null,
  reference text, trace text not null, is_unattended integer not null, check_at_ms bigint, created_at_ms bigint not null
);
create index payments_by_key on payments (key_id, id);
create index payments_due on payments (check_at_ms) where check_at_ms is not null;
create index payments_claimed on payments (payer) where state = 'claimed';
create index payments_unattended on payments (payer) where is_unattended = 1;
create index payments_to_sellers on payments (seller, created_at_ms) where seller is not null`;

const OPERATIONS = `
create table events (
  id integer primary key, type text not null, key_id text not null, sandbox_id text not null, state text not null,
  reason text, detail text, created_at_ms bigint not null
);
create table call_totals (
  sandbox_id text not null, action text not null, count bigint not null, charged_micros bigint not null,
  primary key (sandbox_id, action)
);
alter table sandboxes add column recorded_crashes integer not null default 0;
create index sandboxes_by_end on sandboxes (ended_at_ms) where ended_at_ms is not null;
create index payments_by_call on payments (call_id)`;

const DASHBOARD = `
create table sign_ins (
  hash text primary key, kind text not null, key_id text not null references keys (id), key_hash text not null,
  expires_at_ms bigint not null
);
create index calls_by_action on calls (action, id);
create index calls_by_service on calls (service, id);
create index if not exists calls_by_time on calls (created_at_ms);
create index calls_refused on calls (id) where outcome = 'refused';
create index calls_failed on calls (id) where outcome = 'failed'`;

const CLUSTER = `
alter table calls add column server_id text;
create table placements (
  id text primary key, node text, save text, is_saved integer not null, cut_off_at_ms bigint, leased_until_ms bigint
);
create index placements_by_node on placements (node);
create table images (
  key_id text not null references keys (id), name text not null, layer_id text not null, image_id text not null,
  size_bytes bigint not null, created_at_ms bigint not null, primary key (key_id, name)
)`;

const SHARED_REMOTES = `
alter table remotes add column lease_until_ms bigint not null default 0;
alter table remotes add column failures integer not null default 0;
alter table remotes add column revision bigint not null default 0`;

export const isPostgres = <Tables>(db: Kysely<Tables>): boolean => db.getExecutor().adapter instanceof PostgresAdapter;

/** SQLite's integers all have 64 bits, and its text is ordered by its bytes. Ids are cursors, so that matters. */
const forPostgres = (script: string) =>
  script.replaceAll(/(?<=\w) integer\b/g, " bigint").replaceAll(/(?<=\w) text\b/g, ' text collate "C"');

function statements(script: string): Migration {
  return {
    async up(db: Kysely<unknown>) {
      const fitted = isPostgres(db) ? forPostgres(script) : script;
      for (const statement of fitted.split(";")) await sql.raw(statement).execute(db);
    },
  };
}

export const MIGRATIONS: Record<string, Migration> = {
  "0001-first-schema": statements(FIRST_SCHEMA),
  "0002-templates": statements(TEMPLATES),
  "0003-previews": statements("alter table sandboxes add column previews text not null default '{}'"),
  "0004-e2b": statements("alter table sandboxes add column annotations text not null default '{}'"),
  "0005-e2b-extras": statements(HEADER_RULES),
  "0006-hosted": statements(HOSTED),
  "0007-payments": statements(PAYMENTS),
  "0008-operations": statements(OPERATIONS),
  "0009-dashboard": statements(DASHBOARD),
  "0010-cluster": statements(CLUSTER),
  "0011-build-drafts": statements(
    "create table build_drafts (key_id text not null, id text not null, request text not null, primary key (key_id, id))",
  ),
  "0012-shared-remotes": statements(SHARED_REMOTES),
};
