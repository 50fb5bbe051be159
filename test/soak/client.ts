import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { Agent, request } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { TestServer } from "../support/server.ts";
import type { Fault, Faults } from "./faults.ts";

/** Only to catch a hang. */
const CALL_LIMIT_MS = 180_000;
const RETRY_MS = 150;

const SHORTAGES = ["at_capacity", "disk_full"];
export const DEATHS = ["sandbox_crashed", "sandbox_unavailable", "save_failed"];
const EXCUSES: [Fault, string[]][] = [
  ["server_killed", ["connection_failed"]],
  ["sandbox_killed", DEATHS],
  ["disk_low", SHORTAGES],
  ["disk_full", [...SHORTAGES, "save_failed", "sandbox_unavailable", "idempotency_in_progress"]],
];

interface CallOptions {
  /** Error codes that are answers. */
  accept?: string[];
  isExcused?(code: string): boolean;
}

/** A careful customer: repeats what a fault cut short under one idempotency key, and keeps every receipt. */
export class Client {
  /** Cents, by transaction. */
  readonly receipts = new Map<string, number>();
  readonly sandboxIds = new Set<string>();
  readonly tally = { calls: 0, filesChecked: 0, repeated: {} as Record<string, number> };
  #agent = new Agent({ keepAlive: true, timeout: 30_000 });

  constructor(
    readonly server: TestServer,
    readonly faults: Faults,
    readonly key: string,
  ) {}

  /** A request that the caller is to finish, or not. */
  open(method: string, path: string, headers = {}) {
    return request(`${this.server.url}/api/v1${path}`, {
      ...{ method, agent: this.#agent, signal: AbortSignal.timeout(CALL_LIMIT_MS) },
      headers: { authorization: `Bearer ${this.key}`, ...headers },
    }).on("error", () => {});
  }

  hangUp() {
    this.#agent.destroy();
  }

  /** JSON replies are parsed, and others come as `bytes`. An error that no fault explains is thrown. */
  async call(method: string, path: string, body?: object, { accept = [], isExcused }: CallOptions = {}) {
    const headers = method === "POST" ? { "idempotency-key": randomUUID() } : {};
    const payload = body instanceof Buffer ? body : JSON.stringify(body);
    for (const deadlineMs = Date.now() + CALL_LIMIT_MS; ; await sleep(RETRY_MS)) {
      const sinceMs = Date.now();
      const reply = await this.#attempt(this.open(method, path, headers).end(payload));
      if (reply.transaction_id) this.receipts.set(reply.transaction_id, reply.charged_cents);
      if (!reply.error || accept.includes(reply.error)) return reply;
      if (!(this.isExcused(reply.error, sinceMs) || isExcused?.(reply.error)) || Date.now() > deadlineMs) {
        throw new Error(`${method} ${path.slice(0, 200)} gave ${reply.error}: ${reply.message}`);
      }
      this.tally.repeated[reply.error] = (this.tally.repeated[reply.error] ?? 0) + 1;
    }
  }

  isExcused(code: string, sinceMs: number) {
    return EXCUSES.some(([fault, codes]) => codes.includes(code) && this.faults.hasStruckSince(fault, sinceMs));
  }

  async list(path: string, field: string) {
    const items = [];
    for (let cursor = ""; cursor !== null; ) {
      const page = await this.call("GET", `${path}${cursor && `&cursor=${cursor}`}`);
      items.push(...page[field]);
      cursor = page.next_cursor;
    }
    return items;
  }

  async #attempt(outgoing) {
    this.tally.calls++;
    const cutOff = (error) => ({ error: error.name === "AbortError" ? "hung" : "connection_failed", message: error });
    const reply = await once(outgoing, "response")
      .then(async ([incoming]) => ({ type: incoming.headers["content-type"], bytes: await buffer(incoming) }))
      .catch(cutOff);
    return reply.type?.startsWith("application/json") ? JSON.parse(reply.bytes) : reply;
  }
}
