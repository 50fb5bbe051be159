/** Sandboxes in the database, and the state machine that they follow. */
import { sql } from "kysely";
import type { Shape } from "../contract/computer.ts";
import { LOCAL } from "../contract/hosted.ts";
import type { Network } from "../contract/network.ts";
import type { Billing, CommandDefaults, StateReason, UpdateExtras } from "../contract/sandboxes.ts";
import type { Attachment } from "../contract/volumes.ts";
import type { SandboxRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";
import { recordMove } from "./events.ts";
import { RESTS } from "./habits.ts";
import type { Spec } from "./spec.ts";

export type Sandbox = SandboxRow & { key_name: string };

const selectSandboxes = (db: Db) =>
  db
    .selectFrom("sandboxes")
    .selectAll()
    .select(sql<string>`(select name from keys where keys.id = sandboxes.key_id)`.as("key_name"));

/** A state may move to itself, as when a running session is given a new lifetime. */
const NEXT_STATES: Record<Sandbox["state"], readonly Sandbox["state"][]> = {
  creating: ["running", "ended"],
  running: ["running", "paused", "ended"],
  paused: ["running", "paused", "ended"],
  ended: [],
};

export interface Origin {
  id: string;
  keyId: string;
  service: string;
  billing: Billing;
  nowMs: number;
  /** The sandbox or snapshot that it is copied from. */
  copiedFrom: string | null;
}

export async function insertSandbox(db: Db, origin: Origin, spec: Spec, volumes: Attachment[]): Promise<void> {
  const { annotations = {}, ...extraHabits } = spec.extras;
  const sandbox: SandboxRow = {
    id: origin.id,
    key_id: origin.keyId,
    service: origin.service,
    billing: origin.billing,
    state: "creating",
    state_reason: null,
    template: spec.template,
    isolation: spec.isolation,
    vcpus: spec.shape.vcpus,
    memory_mib: spec.shape.memoryMib,
    disk_mib: spec.shape.diskMib,
    gpu: spec.gpu ?? null,
    network: JSON.stringify(spec.network),
    secrets: JSON.stringify(spec.secrets),
    env: JSON.stringify(spec.env),
    metadata: JSON.stringify(spec.metadata),
    volumes: JSON.stringify(volumes),
    habits: JSON.stringify({
      lifetime_ms: spec.lifetimeMs,
      on_timeout: spec.onTimeout,
      retention_ms: spec.retentionMs,
      ...extraHabits,
    }),
    previews: JSON.stringify(spec.previews),
    defaults: JSON.stringify(spec.defaults),
    annotations: JSON.stringify(annotations),
    header_rules: null,
    auto_sleep_ms: spec.autoSleepMs,
    left_ms: null,
    origin: origin.copiedFrom,
    recorded_crashes: 0,
    created_at_ms: origin.nowMs,
    expires_at_ms: origin.nowMs + spec.lifetimeMs,
    ended_at_ms: null,
  };
  await db.insertInto("sandboxes").values(sandbox).execute();
}

export type Move =
  | {
      state: "running" | "paused";
      reason: StateReason | null;
      expiresAtMs: number;
      leftMs: number | null;
      nowMs: number;
    }
  | { state: "ended"; reason: StateReason; nowMs: number };

/** Compare-and-set: throws, failing the transaction, if the sandbox is no longer as it was read. */
export async function moveSandbox(db: Db, sandbox: Sandbox, move: Move): Promise<Sandbox> {
  if (!NEXT_STATES[sandbox.state].includes(move.state)) {
    throw new Error(`${sandbox.id} cannot go from ${sandbox.state} to ${move.state}`);
  }
  // Its variables may hold credentials, and nothing needs them once it has ended.
  const rest =
    move.state === "ended"
      ? { ended_at_ms: move.nowMs, env: "{}", header_rules: null }
      : { expires_at_ms: move.expiresAtMs, left_ms: move.leftMs };
  const changes = { state: move.state, state_reason: move.reason, ...rest };
  const { numUpdatedRows } = await db
    .updateTable("sandboxes")
    .set(changes)
    .where("id", "=", sandbox.id)
    .where("state", "=", sandbox.state)
    .executeTakeFirst();
  if (!numUpdatedRows) throw new Error(`${sandbox.id} is no longer ${sandbox.state}`);
  await recordMove(db, sandbox, { ...sandbox, ...changes }, move.nowMs);
  return { ...sandbox, ...changes };
}

export async function setNetwork(db: Db, sandbox: Sandbox, network: Network): Promise<void> {
  await db
    .updateTable("sandboxes")
    .set({ network: JSON.stringify(network) })
    .where("id", "=", sandbox.id)
    .execute();
}

export async function setHeaderRules(db: Db, id: string, header_rules: string | null): Promise<void> {
  await db.updateTable("sandboxes").set({ header_rules }).where("id", "=", id).execute();
}

export async function setAutoSleep(db: Db, sandbox: Sandbox, auto_sleep_ms: number): Promise<void> {
  await db.updateTable("sandboxes").set({ auto_sleep_ms }).where("id", "=", sandbox.id).execute();
}

export const annotationsOf = (sandbox: SandboxRow): Record<string, unknown> => JSON.parse(sandbox.annotations);

export async function setExtras(db: Db, sandbox: Sandbox, { annotations, retention_ms }: UpdateExtras): Promise<void> {
  const columns = {
    annotations: JSON.stringify({ ...annotationsOf(sandbox), ...annotations }),
    habits: JSON.stringify({ ...JSON.parse(sandbox.habits), ...(retention_ms && { retention_ms }) }),
  };
  await db.updateTable("sandboxes").set(columns).where("id", "=", sandbox.id).execute();
}

/** The running ones that fall asleep when nothing happens. */
export function sleepers(db: Db): Promise<Pick<Sandbox, "id" | "service" | "auto_sleep_ms">[]> {
  const live = db.selectFrom("sandboxes").select(["id", "service", "auto_sleep_ms"]).where("ended_at_ms", "is", null);
  return live.where("state", "=", "running").where("auto_sleep_ms", ">", 0).execute();
}

/** Those that only a caller wakes. */
export async function restingSandboxIds(db: Db): Promise<string[]> {
  const live = db.selectFrom("sandboxes").select("id").where("ended_at_ms", "is", null);
  return (await live.where("state_reason", "in", RESTS).execute()).map(({ id }) => id);
}

/** Those that wait for something that no deadline stands for. */
export function stragglers(db: Db): Promise<Pick<Sandbox, "id" | "state" | "state_reason">[]> {
  const live = db.selectFrom("sandboxes").select(["id", "state", "state_reason"]).where("ended_at_ms", "is", null);
  return live.where((row) => row("state", "=", "creating").or("state_reason", "in", ["moving", "node_lost"])).execute();
}

export const defaultsOf = (sandbox: SandboxRow): CommandDefaults => JSON.parse(sandbox.defaults);
export const secretsOf = (sandbox: Sandbox): string[] => JSON.parse(sandbox.secrets);

/** The live ones, of every key. */
export function sandboxesWithSecrets(db: Db): Promise<Sandbox[]> {
  return selectSandboxes(db).where("ended_at_ms", "is", null).where("secrets", "!=", "[]").execute();
}

export function findSandbox(db: Db, id: string): Promise<Sandbox | undefined> {
  return selectSandboxes(db).where("id", "=", id).executeTakeFirst();
}

export interface SandboxQuery {
  state: "live" | "all";
  limit: number;
  cursor?: string | undefined;
  order?: "asc" | "desc" | undefined;
}

/** By default newest first. With no `keyId`, of every key. */
export function listSandboxes(db: Db, keyId: string | undefined, query: SandboxQuery): Promise<Sandbox[]> {
  let sandboxes = selectSandboxes(db);
  if (keyId) sandboxes = sandboxes.where("key_id", "=", keyId);
  if (query.state === "live") sandboxes = sandboxes.where("ended_at_ms", "is", null);
  if (query.cursor) sandboxes = sandboxes.where("id", query.order === "asc" ? ">" : "<", query.cursor);
  return sandboxes
    .orderBy("id", query.order ?? "desc")
    .limit(query.limit)
    .execute();
}

/** Of every key. By default all of them, however late they expire. */
export async function liveSandboxIds(db: Db, expiredByMs = Number.MAX_SAFE_INTEGER): Promise<string[]> {
  const live = db.selectFrom("sandboxes").select("id").where("ended_at_ms", "is", null);
  return (await live.where("expires_at_ms", "<=", expiredByMs).execute()).map(({ id }) => id);
}

/** Of every key, each with the hash of its key's secret. */
export function liveSandboxesWithKeyHashes(db: Db): Promise<{ id: string; hash: string }[]> {
  const joined = db.selectFrom("sandboxes").innerJoin("keys", "keys.id", "sandboxes.key_id");
  return joined.select(["sandboxes.id", "keys.hash"]).where("ended_at_ms", "is", null).execute();
}

const liveOf = (db: Db, keyId: string) =>
  db.selectFrom("sandboxes").where("key_id", "=", keyId).where("ended_at_ms", "is", null);

export async function liveSandboxIdsOf(db: Db, keyId: string): Promise<string[]> {
  return (await liveOf(db, keyId).select("id").execute()).map(({ id }) => id);
}

export async function sandboxIdsWithHeaderRules(db: Db, keyId: string): Promise<string[]> {
  return (await liveOf(db, keyId).select("id").where("header_rules", "is not", null).execute()).map(({ id }) => id);
}

/** What a key's live sandboxes come to together. A provider's disk is not this server's storage. */
export function footprintOf(db: Db, keyId: string): Promise<Shape & { count: number }> {
  const sum = (column: string) => sql<number>`coalesce(sum(${sql.ref(column)}), 0)`;
  const localDiskMib = sql<number>`coalesce(sum(case when service = ${LOCAL} then disk_mib end), 0)`;
  const sums = [sum("vcpus").as("vcpus"), sum("memory_mib").as("memoryMib"), localDiskMib.as("diskMib")] as const;
  return liveOf(db, keyId)
    .select([sql<number>`count(*)`.as("count"), ...sums])
    .executeTakeFirstOrThrow();
}

/** Those that still run though their key has been revoked or has expired. */
export async function sandboxIdsOfDeadKeys(db: Db, nowMs: number): Promise<string[]> {
  const { rows } = await sql<{ id: string }>`select id from sandboxes where ended_at_ms is null and state = 'running'
    and key_id in (select id from keys where revoked_at_ms is not null or expires_at_ms <= ${nowMs})`.execute(db);
  return rows.map(({ id }) => id);
}
