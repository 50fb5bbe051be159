/** Streams of lifecycle events. Each reads the database at its reader's pace, so a slow one holds one page and no more. */

import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import type { Key } from "../billing/index.ts";
import { CorralError, shuttingDown } from "../contract/errors.ts";
import type { EventMark, SandboxEvent } from "../contract/events.ts";
import { LOCAL } from "../contract/hosted.ts";
import { eventBounds, findSandbox, readEvents, recordCrashes } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { type Scope, scopeOf } from "./lookup.ts";
import { keepPace, refreshCaller } from "./path.ts";
import { Tally } from "./tally.ts";

export const MAX_STREAMS_PER_KEY = 32;
const PAGE = 500;
const POLL_MS = 100;
/** A quiet stream is ended within this many polls of its key's being revoked. */
const QUIET_POLLS = 50;

export interface EventQuery extends Scope {
  cursor?: string | undefined;
  sandbox_id?: string | undefined;
  follow: boolean;
}

export class Events {
  readonly #context: Context;
  readonly #streamsByKey = new Tally();
  #poll: Promise<number> | undefined;
  #hasEnded = false;
  #seenCrashes = new Map<string, number>();

  constructor(context: Context) {
    this.#context = context;
  }

  async *stream(caller: Key, query: EventQuery, signal: AbortSignal): AsyncGenerator<SandboxEvent | EventMark> {
    const context = this.#context;
    const { db } = context.store;
    await keepPace(context, caller);
    // As in the history, the owner who names a sandbox gets its events, whoever's it is.
    const keyId = caller.is_owner && query.sandbox_id && !query.key ? undefined : await scopeOf(context, caller, query);
    using _place = this.#takePlace(caller);
    const first = await eventBounds(db);
    const asked = Number(query.cursor ?? first.newest);
    if (asked > first.newest) {
      const message = `This server has no event ${asked}: the cursor is another's, or newer than the backup that it was restored from. Start again from 0, or with none.`;
      throw new CorralError("invalid_request", message);
    }
    let after = asked || Math.max(first.oldest - 1, 0);
    yield { type: "position", cursor: String(after) };
    while (!signal.aborted && (query.follow || after < first.newest)) {
      if (this.#hasEnded) throw shuttingDown();
      await refreshCaller(context, caller);
      // At one moment, or retention could delete a page between the two.
      const page = await context.store.read(async (tx) => {
        const { oldest, newest } = await eventBounds(tx);
        const from = Math.max(after, oldest - 1);
        const through = Math.min(from + PAGE, newest);
        const events = await readEvents(tx, { after: from, through, keyId, sandboxId: query.sandbox_id });
        return { from, through, events, isLast: through === newest };
      });
      if (page.from > after) yield { type: "gap", cursor: String(page.from) };
      yield* page.events;
      after = page.through;
      await (page.isLast && query.follow ? this.#awaitMore(after, signal) : setImmediate());
    }
  }

  /** Ends every stream, with an error that tells its reader to come back. */
  end(): void {
    this.#hasEnded = true;
  }

  /** A crash happens outside the database, so it is looked for. */
  async noticeCrashes(): Promise<void> {
    const { store, nowMs } = this.#context;
    const { provider } = serviceOf(this.#context, LOCAL);
    const counts = new Map(provider.crashCounts?.());
    for (const [id, crashes] of counts) {
      const condition = crashes !== this.#seenCrashes.get(id) && (await provider.condition(id));
      if (!condition) continue;
      await store.transact(async (tx) => {
        const sandbox = await findSandbox(tx, id);
        if (sandbox && sandbox.state !== "ended") await recordCrashes(tx, sandbox, condition, nowMs());
      });
      counts.set(id, condition.crashes);
    }
    this.#seenCrashes = counts;
  }

  /** All the waiting streams share one query, and those that write events need tell nobody. */
  async #awaitMore(after: number, signal: AbortSignal): Promise<void> {
    for (let polls = 0; polls < QUIET_POLLS && !signal.aborted && !this.#hasEnded; polls++) {
      this.#poll ??= sleep(POLL_MS)
        .then(async () => (this.#hasEnded ? 0 : (await eventBounds(this.#context.store.db)).newest))
        .finally(() => {
          this.#poll = undefined;
        });
      if ((await this.#poll) > after) return;
    }
  }

  #takePlace({ id }: Key): Disposable {
    if (this.#streamsByKey.of(id) >= MAX_STREAMS_PER_KEY) {
      const message = `A key may have ${MAX_STREAMS_PER_KEY} streams of events open at once. Close one.`;
      throw new CorralError("too_many_operations", message);
    }
    return this.#streamsByKey.add(id);
  }
}
