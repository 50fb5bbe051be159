/** The workers that there are. Kubernetes, or the operator's list, says which; nothing here votes on it. */
import type { SecureContext } from "node:tls";
import { CorralError, messageOf } from "../../contract/errors.ts";
import type { Logger } from "../../contract/logger.ts";
import type { NodeService } from "../../contract/nodes.ts";
import { Unreachable } from "../../worker/wire/caller.ts";
import { Node } from "./node.ts";

const DISCOVER_MS = 2000;

export type Discover = () => Promise<{ addresses: string[]; cordoned: string[] }>;

export class Roster {
  readonly #discover: Discover;
  readonly #identity: SecureContext;
  readonly #log: Logger;
  readonly #byAddress = new Map<string, Node>();
  #cordoned = new Set<string>();
  #timer: NodeJS.Timeout | undefined;
  #failure: string | undefined;
  #isClosed = false;

  constructor(discover: Discover, identity: SecureContext, log: Logger) {
    this.#discover = discover;
    this.#identity = identity;
    this.#log = log;
  }

  /** Fails if it cannot find out, since a replica that knew of no workers would take every sandbox for lost. */
  async start(): Promise<void> {
    await Promise.all(await this.#refresh());
    this.#refreshLater();
  }

  get all(): Node[] {
    return [...this.#byAddress.values()];
  }

  /** Of two that answer to one name neither counts, or each would be taken to have lost the other's sandboxes. */
  get reachable(): Node[] {
    const answering = this.all.filter((node) => node.isReachable);
    const counts = new Map<string, number>();
    for (const { name } of answering) counts.set(name, (counts.get(name) ?? 0) + 1);
    return answering.filter(({ name }) => counts.get(name) === 1);
  }

  /** Those that may be given more. */
  get open(): Node[] {
    return this.reachable.filter(
      (node) => !node.report?.isLeaving && !this.#cordoned.has(node.name) && !node.hasWrongClock,
    );
  }

  /** A cordon or a wrong clock stops nothing that has nowhere to go. */
  isEmptying(node: Node): boolean {
    return (
      node.report?.isLeaving === true || ((this.#cordoned.has(node.name) || node.hasWrongClock) && this.open.length > 0)
    );
  }

  find(name: string | null): Node | undefined {
    const [node, twin] = this.all.filter((each) => each.name === name && each.isReachable);
    return twin ? undefined : node;
  }

  require(name: string | null): Node {
    const node = this.find(name);
    if (node) return node;
    throw new Unreachable();
  }

  /** For work on the bucket, which any can do. */
  any(): NodeService {
    const [node] = this.open.length > 0 ? this.open : this.reachable;
    if (node) return node.service;
    throw new CorralError("at_capacity", "No worker is in reach. Try again shortly.", { retryAfterS: 2 });
  }

  /** What those answer that do. */
  async askAll<Answer>(ask: (node: Node) => Promise<Answer>): Promise<Answer[]> {
    const answers = this.reachable.map(async (node) => {
      try {
        return [await ask(node)];
      } catch (err) {
        if (!(err instanceof Unreachable)) this.#log.error({ err, node: node.name }, "a worker failed");
        return [];
      }
    });
    return (await Promise.all(answers)).flat();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    for (const node of this.all) node.close();
  }

  /** Returns the first reports of the new ones. */
  async #refresh(): Promise<Promise<void>[]> {
    const { addresses, cordoned } = await this.#discover();
    if (this.#isClosed) return [];
    this.#cordoned = new Set(cordoned);
    const listed = new Set(addresses);
    for (const node of this.all) {
      // One that still answers may have sandboxes to hand over.
      if (listed.has(node.address) || node.isReachable) continue;
      node.close();
      this.#byAddress.delete(node.address);
    }
    return [...listed]
      .filter((address) => !this.#byAddress.has(address))
      .map((address) => {
        const node = new Node(address, this.#identity, this.#log);
        this.#byAddress.set(address, node);
        return node.watch();
      });
  }

  #refreshLater(): void {
    const refresh = async () => {
      const cause = await this.#refresh().then(() => undefined, messageOf);
      if (cause && cause !== this.#failure) this.#log.warn({ cause }, "cannot list the workers; keeping the last list");
      this.#failure = cause;
      if (!this.#isClosed) this.#refreshLater();
    };
    this.#timer = setTimeout(refresh, DISCOVER_MS).unref();
  }
}
