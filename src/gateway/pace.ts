import type { Key } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { MINUTE_MS } from "../contract/units.ts";

const RECORD_EVERY_MS = 1000;

/** Each key's request rate on this server: a minute's worth at once, refilled evenly. */
export class Pace {
  readonly #buckets = new Map<string, { usedRequests: number; atMs: number }>();
  readonly #recordedAtMs = new Map<string, number>();
  #sweptAtMs = 0;

  /** Counts one request, or refuses it. */
  take({ id, policy }: Key, nowMs: number): CorralError | undefined {
    const rate = policy.max_requests_per_minute;
    if (rate === null) return undefined;
    this.#forgetIdle(nowMs);
    const last = this.#buckets.get(id) ?? { usedRequests: 0, atMs: nowMs };
    const refilled = (Math.max(nowMs - last.atMs, 0) * rate) / MINUTE_MS;
    const usedRequests = Math.max(Math.min(last.usedRequests, rate) - refilled, 0);
    const fits = usedRequests + 1 <= rate;
    this.#buckets.set(id, { usedRequests: usedRequests + Number(fits), atMs: nowMs });
    if (fits) return undefined;
    const retryAfterS = Math.ceil(((usedRequests + 1 - rate) * MINUTE_MS) / rate / 1000);
    const message = `This key may make ${rate} requests a minute. Try again in ${retryAfterS} s.`;
    return new CorralError("rate_limited", message, { retryAfterS });
  }

  /** Refusals that no rate bounds are recorded once a second, or they could fill the database. */
  shouldRecord(keyId: string, nowMs: number): boolean {
    if (Math.abs(nowMs - (this.#recordedAtMs.get(keyId) ?? 0)) < RECORD_EVERY_MS) return false;
    this.#recordedAtMs.set(keyId, nowMs);
    return true;
  }

  /** A bucket is empty again after a minute, and payers' keys come and go. */
  #forgetIdle(nowMs: number): void {
    if (Math.abs(nowMs - this.#sweptAtMs) < MINUTE_MS) return;
    this.#sweptAtMs = nowMs;
    for (const [id, { atMs }] of this.#buckets) if (nowMs - atMs >= MINUTE_MS) this.#buckets.delete(id);
    for (const [id, atMs] of this.#recordedAtMs) if (nowMs - atMs >= MINUTE_MS) this.#recordedAtMs.delete(id);
  }
}
