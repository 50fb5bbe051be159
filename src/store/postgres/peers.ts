/** `Peers` as advisory locks and notifications, all on one connection of their own. */
import { createHash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import type { Logger } from "../../contract/logger.ts";
import type { Peers } from "../../contract/peers.ts";
import { ask, clientConfig, cut, isOutage, reasonOf, SESSION_SETTINGS, unavailable } from "./link.ts";

const BEAT_MS = 1000;
const RECONNECT_MS = 250;
const ANSWER_LIMIT_MS = 3000;
/** A leader that has not been answered for this long stands down, well before the database lets another lead. */
const LEAD_MS = 4000;
/** The database ends the session of a server that hangs, and so frees all that it holds. */
const IDLE_SESSION_MS = 10_000;
const SETTLE_MS = 3000;
const MAX_POLL_MS = 50;
const CHANNEL = "corral";

/** The marks of a name have a key apart from its lock, so that neither waits for the other. */
type Kind = "lock" | "mark" | "next" | "server" | "leader";

const keyOf = (kind: Kind, name: string): string =>
  String(createHash("sha256").update(`${kind} ${name}`).digest().readBigUInt64BE() >> 1n);

const OTHERS_LOCKS = `from pg_locks where locktype = 'advisory' and objsubid = 1 and granted and pid <> pg_backend_pid()
  and (classid::bigint << 32 | objid::bigint) = any ($1::bigint[])
  and database = (select oid from pg_database where datname = current_database())`;

const STATEMENTS = {
  take: "select pg_try_advisory_lock($1) as answer",
  share: "select pg_try_advisory_lock_shared($1) as answer",
  drop: "select pg_advisory_unlock($1) as answer",
  unshare: "select pg_advisory_unlock_shared($1) as answer",
  // Whoever has the second key is next, so a server that takes a lock again and again cannot starve another.
  queue: `select case when not pg_try_advisory_lock($2) then 'behind' when not pg_try_advisory_lock($1) then 'next'
    when pg_advisory_unlock($2) then 'taken' end as answer`,
  isHeld: `select exists (select ${OTHERS_LOCKS}) as answer`,
  endHolder: `select count(pg_terminate_backend(pid, 1000)) as answer ${OTHERS_LOCKS}`,
  uptimeMs: "select extract(epoch from now() - pg_postmaster_start_time()) * 1000 as answer",
  tell: `select pg_notify('${CHANNEL}', $1) as answer`,
};

interface Hold {
  key: string;
  isShared: boolean;
  /** It is held only while this is the present connection. */
  takenOn: pg.Client;
}

/** Waiting in the database would block the connection for everything else. */
async function poll(attempt: () => Promise<Disposable | undefined>): Promise<Disposable> {
  for (let waitMs = 2; ; waitMs = Math.min(waitMs * 2, MAX_POLL_MS)) {
    const held = await attempt();
    if (held) return held;
    await sleep(waitMs);
  }
}

export class PostgresPeers implements Peers {
  readonly id = randomUUID();
  readonly #url: string;
  readonly #log: Logger;
  readonly #onOutage: (reason: string | undefined) => void;
  readonly #holds = new Set<Hold>();
  readonly #listeners: { topic: string; listener: (text: string) => void }[] = [];
  readonly #closing = new AbortController();
  #client: pg.Client | undefined;
  #leadsOn: pg.Client | undefined;
  #answeredAtMs = 0;
  #settledAtMs = 0;
  #beating: Promise<void> | undefined;

  /** `onOutage` hears why it cannot connect, and then undefined once it can. */
  constructor(url: string, log: Logger, onOutage: (reason: string | undefined) => void) {
    this.#onOutage = onOutage;
    this.#url = url;
    this.#log = log;
  }

  async start(): Promise<void> {
    const client = await this.#connect();
    this.#settledAtMs = performance.now() + SETTLE_MS - (await this.#ask<number>(client, "uptimeMs"));
    await this.#beat(client);
    this.#beating = this.#keepBeating();
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#beating;
    const client = this.#client;
    this.#client = undefined;
    if (!client) return;
    // So that all is free by the time that this returns.
    await ask(client, { text: "select pg_advisory_unlock_all()" }, ANSWER_LIMIT_MS).catch(() => {});
    void client.end();
  }

  get leads(): boolean {
    return this.#isHeard && this.#leadsOn === this.#client;
  }

  get isSettled(): boolean {
    return this.#isHeard && performance.now() >= this.#settledAtMs;
  }

  async isAlive(serverId: string): Promise<boolean> {
    return serverId === this.id || this.#ask(this.#connected(), "isHeld", [keyOf("server", serverId)]);
  }

  async lock(name: string): Promise<Disposable> {
    const [key, nextKey] = [keyOf("lock", name), keyOf("next", name)];
    return poll(async () => {
      const takenOn = this.#connected();
      if (performance.now() < this.#settledAtMs) return undefined;
      const answer = await this.#ask<string>(takenOn, "queue", key, nextKey);
      if (answer === "behind") return undefined;
      if (answer === "taken") return this.#keep({ key, isShared: false, takenOn });
      using _place = this.#keep({ key: nextKey, isShared: false, takenOn });
      return await poll(() => this.tryLock(name));
    });
  }

  /** Until things have settled, a lock that looks free may be one that its holder is about to take again. */
  async tryLock(name: string): Promise<Disposable | undefined> {
    const hold = { key: keyOf("lock", name), isShared: false, takenOn: this.#connected() };
    if (performance.now() < this.#settledAtMs) return undefined;
    return (await this.#ask(hold.takenOn, "take", hold.key)) ? this.#keep(hold) : undefined;
  }

  async mark(name: string): Promise<Disposable> {
    const hold = { key: keyOf("mark", name), isShared: true, takenOn: this.#connected() };
    await this.#ask(hold.takenOn, "share", hold.key);
    return this.#keep(hold);
  }

  async isHeldElsewhere(name: string): Promise<boolean> {
    return this.#ask(this.#connected(), "isHeld", [keyOf("lock", name), keyOf("mark", name)]);
  }

  async tell(topic: string, text: string): Promise<void> {
    await this.#ask(this.#connected(), "tell", JSON.stringify({ format: 1, from: this.id, topic, text }));
  }

  hear(topic: string, listener: (text: string) => void): void {
    this.#listeners.push({ topic, listener });
  }

  get #isHeard(): boolean {
    return this.#client !== undefined && performance.now() - this.#answeredAtMs < LEAD_MS;
  }

  #connected(): pg.Client {
    if (!this.#client) throw unavailable("not connected");
    return this.#client;
  }

  async #ask<Answer = boolean>(client: pg.Client, name: keyof typeof STATEMENTS, ...values: unknown[]) {
    try {
      const { rows } = await ask(client, { name, text: STATEMENTS[name], values }, ANSWER_LIMIT_MS);
      return rows[0].answer as Answer;
    } catch (error) {
      if (!isOutage(error)) throw error;
      // What it holds is no longer known, so it begins again.
      this.#lose(client, error);
      throw unavailable(error);
    }
  }

  #keep(hold: Hold): Disposable {
    this.#holds.add(hold);
    return { [Symbol.dispose]: () => void (this.#holds.delete(hold) && this.#drop(hold)) };
  }

  /** If that fails, the lock has gone with its connection. */
  #drop({ key, isShared, takenOn }: Hold): void {
    this.#ask(takenOn, isShared ? "unshare" : "drop", key).catch(() => {});
  }

  #lose(client: pg.Client, error: unknown): void {
    cut(client, "the connection was given up");
    if (this.#client !== client) return;
    this.#client = undefined;
    this.#log.warn({ reason: reasonOf(error) }, "the database is out of reach");
  }

  async #connect(): Promise<pg.Client> {
    // A pipeline keeps the order of what is asked, and lets nothing wait for another's round trip.
    const client = new pg.Client({ ...clientConfig(this.#url), pipeline: true });
    client.on("error", (error) => this.#lose(client, error));
    client.on("notification", ({ payload }) => this.#deliver(payload));
    try {
      await client.connect().catch((error: unknown) => {
        this.#onOutage(reasonOf(error));
        throw error;
      });
      this.#onOutage(undefined);
      const text = `${SESSION_SETTINGS}; set idle_session_timeout = ${IDLE_SESSION_MS}; listen ${CHANNEL}`;
      await ask(client, { text }, ANSWER_LIMIT_MS);
      // The database may not have noticed that the last connection has gone.
      const ownKey = keyOf("server", this.id);
      await this.#ask(client, "endHolder", [ownKey]);
      if (!(await this.#ask(client, "take", ownKey))) throw new Error("the last connection has not ended");
      await this.#takeAgain(client);
    } catch (error) {
      this.#lose(client, error);
      throw error;
    }
    this.#settledAtMs = performance.now() + SETTLE_MS;
    this.#client = client;
    return client;
  }

  /** One that another server has taken meanwhile is tried for again at each beat. */
  async #takeAgain(client: pg.Client): Promise<void> {
    const takeOne = async (hold: Hold) => {
      if (!(await this.#ask(client, hold.isShared ? "share" : "take", hold.key))) return;
      hold.takenOn = client;
      if (!this.#holds.has(hold)) this.#drop(hold);
    };
    await Promise.all([...this.#holds].filter(({ takenOn }) => takenOn !== client).map(takeOne));
  }

  async #beat(client: pg.Client): Promise<void> {
    const askedAtMs = performance.now();
    if (this.#leadsOn === client) await this.#ask(client, "uptimeMs");
    else if (await this.#ask(client, "take", keyOf("leader", ""))) this.#leadsOn = client;
    this.#answeredAtMs = askedAtMs;
    await this.#takeAgain(client);
  }

  async #keepBeating(): Promise<void> {
    const { signal } = this.#closing;
    while (await sleep(RECONNECT_MS, true, { signal, ref: false }).catch(() => false)) {
      try {
        if (!this.#client) {
          await this.#beat(await this.#connect());
          this.#log.info({}, "the database is back");
        } else if (performance.now() - this.#answeredAtMs >= BEAT_MS) await this.#beat(this.#client);
      } catch (error) {
        this.#log.debug({ reason: reasonOf(error) }, "the database is still out of reach");
      }
    }
  }

  #deliver(payload = ""): void {
    try {
      const { from, topic, text } = JSON.parse(payload);
      if (from === this.id) return;
      for (const hearer of this.#listeners) if (hearer.topic === topic) hearer.listener(text);
    } catch (err) {
      this.#log.error({ err }, "cannot act on another server's message");
    }
  }
}
