/** The database's tables. Money is in micros and times are in Unix milliseconds. */
import type { ErrorCode } from "../contract/errors.ts";
import type { SandboxEvent } from "../contract/events.ts";
import type { Remote } from "../contract/hosted.ts";
import type { Connection } from "../contract/network.ts";
import type { PaymentProtocol, PaymentState } from "../contract/payments.ts";
import type { HistoryEntry } from "../contract/purchase.ts";
import type { Billing, Isolation, SandboxState, StateReason } from "../contract/sandboxes.ts";
import type { BuildInfo, LogLine } from "../contract/templates.ts";

export interface KeyRow {
  id: string;
  name: string;
  /** SHA-256 of the secret, which is random enough to need no salt or stretching. */
  hash: string;
  is_owner: 0 | 1;
  is_prepaid: 0 | 1;
  /** It was made for a caller who paid and had none. */
  is_payer: 0 | 1;
  /** JSON. */
  policy: string;
  expires_at_ms: number | null;
  revoked_at_ms: number | null;
  created_at_ms: number;
}

/** It holds only while its key's secret is the same. */
export interface SignInRow {
  hash: string;
  kind: "code" | "token";
  key_id: string;
  key_hash: string;
  expires_at_ms: number;
}

/** The ledger. A hold is one row, and ends with exactly one more that names it. Rows never change. */
export interface TransferRow {
  id: string;
  kind: "hold" | "capture" | "release" | "top_up";
  hold_id: string | null;
  debit_account: string;
  credit_account: string;
  amount_micros: number;
  /** The UTC day of the hold. It and the next two say which balances the money counts in. */
  day: string;
  is_prepaid: 0 | 1;
  is_outside: 0 | 1;
  sandbox_id: string | null;
  created_at_ms: number;
}

/** The ledger's sums per account and period, so that a limit is one conditional update. */
export interface BalanceRow {
  account: string;
  /** A UTC month or day, or `prepaid`. */
  period: string;
  debits_held_micros: number;
  debits_posted_micros: number;
  credits_held_micros: number;
  credits_posted_micros: number;
}

/** The ledger's captures, summed for reports. */
export interface SpendingRow extends Pick<TransferRow, "day" | "debit_account" | "credit_account"> {
  spent_micros: number;
}

/** The holds that have not ended, and what each is for: a call's id, or one of a sandbox's standing holds. */
export interface OpenHoldRow {
  id: string;
  sandbox_id: string;
  purpose: string;
}

/** One sandbox's running bill. */
export interface TabRow {
  sandbox_id: string;
  key_id: string;
  service: string;
  /** JSON. A session keeps the prices that it was quoted. Null for a one-off. */
  tariff: string | null;
  max_cost_micros: number | null;
  charged_micros: number;
  /** All the use billed so far. Charges are differences of its price, so no fraction of a micro is lost. */
  billed_ms: number;
  billed_cpu_us: number;
  /** Storage while paused, and how its price was split between what was charged and what no budget covered. */
  stored_mib_ms: number;
  storage_micros: number;
  unbilled_micros: number;
  /** The last reading of the meter. */
  read_at_ms: number;
  read_cpu_us: number;
  read_awake_ms: number;
  lease_until_ms: number;
  renew_at_ms: number | null;
}

export interface SandboxRow {
  id: string;
  key_id: string;
  service: string;
  billing: Billing;
  /** A stopped one is paused, with that reason. */
  state: Exclude<SandboxState, "stopped">;
  state_reason: StateReason | null;
  template: string;
  isolation: Isolation;
  vcpus: number;
  memory_mib: number;
  disk_mib: number;
  gpu: string | null;
  /** JSON, as are the next three. */
  network: string;
  secrets: string;
  env: string;
  metadata: string;
  /** JSON: what it has mounted. */
  volumes: string;
  /** JSON: its first lifetime, what the end of one does, and its time of retention. */
  habits: string;
  /** JSON: which ports are public, and how its servers are spoken to. */
  previews: string;
  /** JSON: its template's user and working folder. */
  defaults: string;
  /** JSON: what edges keep with it. */
  annotations: string;
  /** JSON, sealed as a secret is. */
  header_rules: string | null;
  auto_sleep_ms: number;
  /** The lifetime that it has left, while that stands still and `expires_at_ms` is the end of its retention. */
  left_ms: number | null;
  origin: string | null;
  /** How many of its crashes the events have told of. */
  recorded_crashes: number;
  created_at_ms: number;
  expires_at_ms: number;
  ended_at_ms: number | null;
}

/** Its storage is billed on a tab of the same id. */
export interface SnapshotRow {
  id: string;
  key_id: string;
  name: string | null;
  service: string;
  sandbox_id: string;
  /** JSON: the settings that a sandbox made from it starts with. */
  heritage: string;
  has_memory: number;
  size_bytes: number;
  created_at_ms: number;
  expires_at_ms: number;
}

/** Billed in the same way. */
export interface VolumeRow {
  id: string;
  key_id: string;
  name: string;
  size_mib: number;
  created_at_ms: number;
}

/** One that is ready, and a key's own, is billed in the same way for as long as it has a tag. */
export interface BuildRow extends Pick<BuildInfo, "name" | "state" | "error" | "message" | "step"> {
  id: string;
  key_id: string;
  /** Set for a template that ships with Corral. */
  version: string | null;
  /** The one that it is using. */
  sandbox_id: string | null;
  /** JSON: the layers of all its stages. */
  layer_ids: string;
  /** Its warmed memory. */
  snapshot_id: string | null;
  /** JSON, once it is ready. */
  product: string | null;
  /** What it counts for against its key's storage. */
  size_bytes: number;
  cost_micros: number;
  /** When its files may go. Null once they have. */
  keep_until_ms: number | null;
  created_at_ms: number;
  ended_at_ms: number | null;
}

/** A build that has been named and not yet started. */
export interface BuildDraftRow {
  key_id: string;
  id: string;
  /** JSON. */
  request: string;
}

export interface BuildLogRow extends Pick<LogLine, "step" | "stream" | "text"> {
  build_id: string;
  position: number;
  at_ms: number;
}

/** A template: a name and a tag that stand for a build. */
export interface TagRow {
  /** A key's id, or empty for a template that ships with Corral. */
  holder_id: string;
  name: string;
  tag: string;
  build_id: string;
}

/** The history. */
export interface CallRow {
  id: string;
  key_id: string;
  service: string;
  action: string;
  by_owner: 0 | 1;
  sandbox_id: string | null;
  intent: string | null;
  detail: string | null;
  outcome: HistoryEntry["outcome"];
  error: ErrorCode | null;
  message: string | null;
  price_micros: number | null;
  charged_micros: number;
  created_at_ms: number;
  duration_ms: number | null;
  payment_reference: string | null;
  /** The server that carried it out, where several share the database. */
  server_id?: string | null;
}

/** A credential that was accepted from a caller, or signed for a seller. Never the signature itself. */
export interface PaymentRow {
  id: string;
  /** What can be spent only once. */
  claim: string;
  protocol: PaymentProtocol;
  network: string;
  payer: string | null;
  /** Null for money coming in. */
  seller: string | null;
  amount_micros: number;
  key_id: string;
  call_id: string | null;
  state: PaymentState;
  reference: string | null;
  /** JSON: how to find out whether it settled. */
  trace: string;
  /** Its key was made for it, and the payer has not been told the secret. */
  is_unattended: 0 | 1;
  /** Null once its end is certain. */
  check_at_ms: number | null;
  created_at_ms: number;
}

export interface ReceiptRow {
  key_id: string;
  idempotency_key: string;
  fingerprint: string;
  call_id: string;
  size_bytes: number;
  created_at_ms: number;
  /** JSON. Null while the call is under way. */
  receipt: string | null;
}

export interface AlertRow {
  id: string;
  /** The webhook's JSON. */
  body: string;
  attempts: number;
  /** Null once it is delivered or given up. */
  due_at_ms: number | null;
}

export interface SecretRow {
  name: string;
  /** JSON. */
  hosts: string;
  /** The format, a colon, and in base64 the nonce, the ciphertext and the tag. */
  sealed: string;
  created_at_ms: number;
  updated_at_ms: number;
}

/** A hosted provider's token and settings, sealed as a secret is. */
export interface LoginRow {
  service: string;
  sealed: string;
}

export interface RemoteRow extends Pick<Remote, "id" | "service" | "kind" | "wanted" | "state" | "network"> {
  remote_id: string | null;
  deadline_ms: number | null;
  hour_micros: number;
  ran_ms: number;
  running_since_ms: number | null;
  /** These three are kept only where several servers share the database. */
  lease_until_ms?: number;
  failures?: number;
  revision?: number;
  created_at_ms: number;
}

export interface KeySecretRow extends Omit<SecretRow, "hosts"> {
  id: string;
  key_id: string;
  version: number;
  /** JSON. */
  metadata: string;
}

/** The audit. */
export interface ConnectionRow extends Omit<Connection, "connection_id" | "started_at" | "duration_ms" | "secrets"> {
  id: string;
  sandbox_id: string;
  started_at_ms: number;
  last_at_ms: number;
  /** Names, between commas. */
  secrets: string;
}

export interface EventRow extends Omit<SandboxEvent, "cursor" | "created_at" | "key_name"> {
  /** Its cursor. */
  id: number;
  key_id: string;
  created_at_ms: number;
}

/** What a one-off's calls came to, of those that retention has deleted. */
export interface CallTotalRow extends Pick<CallRow, "action" | "charged_micros"> {
  sandbox_id: string;
  count: number;
}

/** In a cluster, where a sandbox or a volume is. */
export interface PlacementRow {
  id: string;
  node: string | null;
  /** JSON: its last state in the bucket. */
  save: string | null;
  /** It has not changed since that. */
  is_saved: 0 | 1;
  cut_off_at_ms: number | null;
  leased_until_ms?: number | null;
}

/** In a cluster, the names that keys have given to images. */
export interface ImageRow {
  key_id: string;
  name: string;
  layer_id: string;
  image_id: string;
  size_bytes: number;
  created_at_ms: number;
}

export interface Schema {
  keys: KeyRow;
  sign_ins: SignInRow;
  transfers: TransferRow;
  balances: BalanceRow;
  open_holds: OpenHoldRow;
  tabs: TabRow;
  sandboxes: SandboxRow;
  snapshots: SnapshotRow;
  volumes: VolumeRow;
  builds: BuildRow;
  build_drafts: BuildDraftRow;
  build_logs: BuildLogRow;
  tags: TagRow;
  calls: CallRow;
  payments: PaymentRow;
  spending: SpendingRow;
  receipts: ReceiptRow;
  alerts: AlertRow;
  secrets: SecretRow;
  logins: LoginRow;
  remotes: RemoteRow;
  key_secrets: KeySecretRow;
  connections: ConnectionRow;
  events: EventRow;
  call_totals: CallTotalRow;
  placements: PlacementRow;
  images: ImageRow;
}
