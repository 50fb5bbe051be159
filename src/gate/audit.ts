/** What happened at the gate, held until the gateway collects it. A flood makes sums, not more entries. */
import { messageOf } from "../contract/errors.ts";
import { newId } from "../contract/ids.ts";
import type { Connection, ConnectionReport } from "../contract/network.ts";
import { Refused } from "./refusals.ts";

/** How many entries one sandbox may add between two collections, once singly and once as sums. */
const MAX_UNREPORTED = 100;
const OVERFLOW = {
  ...{ host: "*", port: null, address: null, rule: "overflow" },
  message: "Too many different connections came at once to list each.",
};

/** The guest's socket, which counts the bytes. */
interface Counter {
  readonly bytesRead: number;
  readonly bytesWritten: number;
}

/** One connection, while it lasts. */
export class Entry {
  readonly record: Connection;
  readonly #startedMs = Date.now();
  readonly #counter: Counter | undefined;
  /** What was last reported of it. */
  reported: string | undefined;

  constructor(host: string, port: number | null, counter?: Counter) {
    this.#counter = counter;
    this.record = {
      ...{ connection_id: newId("c_"), started_at: new Date(this.#startedMs).toISOString(), duration_ms: 0 },
      ...{ host, port, address: null, verdict: "allowed", rule: "", message: null },
      ...{ count: 1, sent_bytes: 0, received_bytes: 0, secrets: [] },
    };
  }

  /** The first reason stands. */
  fail(error: unknown): void {
    if (this.record.verdict !== "allowed") return;
    const outcome =
      error instanceof Refused
        ? { verdict: "refused", rule: error.rule, message: error.message }
        : { verdict: "failed", message: `Cannot reach it: ${messageOf(error).slice(0, 200)}.` };
    Object.assign(this.record, outcome);
  }

  noteSecret(name: string): void {
    if (!this.record.secrets.includes(name)) this.record.secrets.push(name);
  }

  read(): Connection {
    const { bytesRead = 0, bytesWritten = 0 } = this.#counter ?? {};
    const duration_ms = Date.now() - this.#startedMs;
    const secrets = [...this.record.secrets];
    return { ...this.record, duration_ms, sent_bytes: bytesRead, received_bytes: bytesWritten, secrets };
  }
}

const bytesOf = ({ verdict, sent_bytes, received_bytes }: Connection) =>
  verdict === "allowed" ? sent_bytes + received_bytes : 0;

function addTo(sum: Connection, more: Connection): void {
  sum.count += more.count;
  sum.sent_bytes += more.sent_bytes;
  sum.received_bytes += more.received_bytes;
  sum.secrets = [...new Set([...sum.secrets, ...more.secrets])];
  sum.duration_ms = Date.now() - Date.parse(sum.started_at);
}

/** One sandbox's. */
export class Audit {
  #lastRefusalMs = 0;
  readonly #open = new Set<Entry>();
  #closedBytes = 0;
  #single: Connection[] = [];
  #sums = new Map<string, Connection>();

  /** `onActivity` is called whenever there may be something to collect. */
  constructor(
    readonly sandboxId: string,
    readonly onActivity: (audit: Audit) => void,
  ) {}

  /** A connection that was told of its refusal may stay open until the guest closes it. */
  get lastRefusalMs(): number {
    const isRefusing = [...this.#open].some(({ record }) => record.verdict === "refused");
    return isRefusing ? Date.now() : this.#lastRefusalMs;
  }

  traffic(): number {
    return [...this.#open].reduce((sum, entry) => sum + bytesOf(entry.read()), this.#closedBytes);
  }

  get hasOpen(): boolean {
    return this.#open.size > 0;
  }

  open(host: string, port: number | null, counter?: Counter): Entry {
    const entry = new Entry(host, port, counter);
    this.#open.add(entry);
    this.onActivity(this);
    return entry;
  }

  close(entry: Entry): void {
    if (!this.#open.delete(entry)) return;
    const record = entry.read();
    if (record.verdict === "refused") this.#lastRefusalMs = Date.now();
    this.#closedBytes += bytesOf(record);
    const standsAlone = record.verdict === "allowed" && this.#single.length < MAX_UNREPORTED;
    if (entry.reported || standsAlone) this.#single.push(record);
    else this.#sum(record);
  }

  /** Records what ended before it began. */
  note(host: string, port: number | null, rule: string, error: unknown): void {
    const entry = this.open(host, port);
    entry.record.rule = rule;
    entry.fail(error);
    this.close(entry);
  }

  /** The entries that are new or have changed since the last call. */
  collect(): ConnectionReport[] {
    const records = [...this.#single, ...this.#sums.values()];
    this.#single = [];
    this.#sums = new Map();
    for (const entry of this.#open) {
      const record = entry.read();
      const state = [record.verdict, record.address, record.sent_bytes, record.received_bytes, record.secrets].join();
      if (state !== entry.reported) records.push(record);
      entry.reported = state;
    }
    return records.map((record) => ({ ...record, sandbox_id: this.sandboxId }));
  }

  #sum(record: Connection): void {
    const keyOf = ({ host, port, verdict, rule }: Connection) => `${verdict} ${rule} ${host} ${port}`;
    const fits = this.#sums.has(keyOf(record)) || this.#sums.size < MAX_UNREPORTED;
    const counted = fits ? record : { ...record, ...OVERFLOW };
    const sum = this.#sums.get(keyOf(counted));
    if (sum) addTo(sum, counted);
    else this.#sums.set(keyOf(counted), counted);
  }
}
