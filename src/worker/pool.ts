import type { Logger } from "../contract/logger.ts";
import type { Box } from "./box.ts";
import type { BoxSpec } from "./box-spec.ts";
import { Demand } from "./demand.ts";

/** A boot would compete with the first command of the sandbox that was just taken. */
const REFILL_DELAY_MS = 150;
const RETRY_DELAY_MS = 5000;
const TRIM_MS = 5000;
const MAX_KINDS = 100;
/** Each sandbox has a copy of its template's home, so the pool's disk has a budget too: this many times its memory's. */
const DISK_PER_MEMORY = 4;

export interface PoolOptions {
  /** The kind that is kept ready whatever the demand, and how many of it. */
  usual: BoxSpec;
  size: number;
  /** Of any one kind. */
  maxSize: number;
  /** For all kinds together. */
  memoryBytes: number;
  /** How long a create counts as demand. */
  rememberMs: number;
  /** Resolves to undefined when the machine has better things to do. */
  make(spec: BoxSpec): Promise<Box | undefined>;
  discard(box: Box): void;
  log: Logger;
}

/** Sandboxes that are alike in all that is fixed at boot. */
interface Kind {
  spec: BoxSpec;
  demand: Demand;
  ready: Box[];
  /** What the last one that was made holds. */
  eachBytes: number;
}

const keyOf = (spec: BoxSpec) => JSON.stringify(spec);

/** Booted, frozen sandboxes of the kinds that have lately been asked for. None has ever had a caller. */
export class Pool {
  readonly #options: PoolOptions;
  /** The one that was asked for last is last. */
  readonly #kinds = new Map<string, Kind>();
  readonly #usual: Kind;
  #trimming: NodeJS.Timeout | undefined;
  #timer: NodeJS.Timeout | undefined;
  #filling: Promise<void> | undefined;
  #isStopped = false;

  constructor(options: PoolOptions) {
    this.#options = options;
    this.#usual = this.#kindOf(options.usual);
  }

  get ready(): Box[] {
    return [...this.#kinds.values()].flatMap(({ ready }) => ready);
  }

  /** `isWorthOne` says that a single create of this kind is reason enough to keep one ready. */
  noteDemand(spec: BoxSpec, isWorthOne: boolean): void {
    this.#kindOf(spec).demand.note(Date.now(), isWorthOne);
    this.#fillAfter(REFILL_DELAY_MS);
  }

  take(spec: BoxSpec): Box | undefined {
    const kind = this.#kinds.get(keyOf(spec));
    if (!kind) return undefined;
    for (const box of kind.ready) if (!box.isAlive) this.#options.discard(box);
    kind.ready = kind.ready.filter((box) => box.isAlive);
    this.#fillAfter(REFILL_DELAY_MS);
    return kind.ready.shift();
  }

  /** For kinds whose files are about to go. */
  forget(isGoing: (spec: BoxSpec) => boolean): void {
    for (const kind of this.#kinds.values()) if (isGoing(kind.spec)) this.#drop(kind);
  }

  /** Not before the last server's leftovers are gone, or a new sandbox would be taken for one of them. */
  start(): void {
    this.#trimming = setInterval(() => this.#fillAfter(0), TRIM_MS).unref();
    this.#fillAfter(0);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    clearInterval(this.#trimming);
    await this.#filling;
    for (const kind of this.#kinds.values()) this.#shrink(kind, 0);
  }

  #fillAfter(delayMs: number): void {
    if (this.#isStopped || this.#timer || this.#filling) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#filling = this.#addOne().then((nextMs) => {
        this.#filling = undefined;
        if (nextMs !== undefined) this.#fillAfter(nextMs);
      });
    }, delayMs).unref();
  }

  #kindOf(spec: BoxSpec): Kind {
    const key = keyOf(spec);
    const kind = this.#kinds.get(key) ?? {
      spec,
      demand: new Demand(this.#options.rememberMs),
      ready: [],
      eachBytes: 0,
    };
    this.#kinds.delete(key);
    this.#kinds.set(key, kind);
    for (const stale of [...this.#kinds.values()].slice(0, -MAX_KINDS)) this.#drop(stale);
    return kind;
  }

  #drop(kind: Kind): void {
    if (kind === this.#usual) return;
    this.#shrink(kind, 0);
    this.#kinds.delete(keyOf(kind.spec));
  }

  #shrink(kind: Kind, size: number): void {
    for (const box of kind.ready.splice(size)) this.#options.discard(box);
  }

  /** Memory is dealt out a sandbox at a time, the latest kind first, so that no one kind takes it all. */
  #sizes(): Map<Kind, number> {
    const { size, maxSize, memoryBytes } = this.#options;
    const kinds = [...this.#kinds.values()].reverse();
    const wanted = kinds.map((kind) =>
      Math.max(Math.min(kind.demand.wanted(Date.now()), maxSize), kind === this.#usual ? size : 0),
    );
    const sizes = new Map(kinds.map((kind) => [kind, 0]));
    let leftBytes = memoryBytes;
    for (let round = 1; round <= Math.max(...wanted); round++) {
      for (const [index, kind] of kinds.entries()) {
        if (round > (wanted[index] ?? 0) || kind.eachBytes >= leftBytes) continue;
        leftBytes -= kind.eachBytes;
        sizes.set(kind, round);
      }
    }
    return sizes;
  }

  /** Returns when to go on, if there may be more to do. */
  async #addOne(): Promise<number | undefined> {
    const { make, discard, log } = this.#options;
    const sizes = [...this.#sizes()];
    for (const [kind, size] of sizes) this.#shrink(kind, size);
    const short = sizes.flatMap(([kind, size]) => (kind.ready.length < size ? kind : []));
    const [kind] = short.sort((a, b) => a.ready.length - b.ready.length);
    if (!kind) return undefined;
    try {
      const box = await make(kind.spec);
      if (!box) return REFILL_DELAY_MS;
      kind.eachBytes = Math.max(box.body.cgroup.heldMemoryBytes(), box.diskBytes() / DISK_PER_MEMORY);
      if (this.#kinds.get(keyOf(kind.spec)) === kind) kind.ready.push(box);
      else discard(box);
      return 0;
    } catch (err) {
      if (this.#kinds.has(keyOf(kind.spec))) log.error({ err }, "cannot boot a sandbox for the pool");
      this.#drop(kind);
      return RETRY_DELAY_MS;
    }
  }
}
