import type { Computer } from "../../contract/computer.ts";
import { beingMoved, hasCode } from "../../contract/errors.ts";
import { computerOver } from "../../worker/wire/service.ts";
import { ended } from "./movers.ts";
import type { Node } from "./node.ts";
import type { Parts } from "./parts.ts";

/** Not a generator, which would wait for the next item before it let go. */
function whenFound(
  nodeOf: () => Promise<Node>,
  method: string,
  args: unknown[],
  explain: (error: unknown) => Promise<unknown>,
): AsyncIterable<unknown> {
  let items: Promise<AsyncIterator<unknown>> | undefined;
  const iterator: AsyncIterableIterator<unknown> = {
    [Symbol.asyncIterator]: () => iterator,
    async next() {
      items ??= nodeOf().then((node) => node.stream(method, args)[Symbol.asyncIterator]());
      return (await items).next().catch(async (error: unknown) => Promise.reject(await explain(error)));
    },
    async return() {
      await (await items?.catch(() => undefined))?.return?.();
      return { done: true, value: undefined };
    },
  };
  return iterator;
}

/** Each call goes to the node that has the sandbox at that moment. */
export function findingComputer({ book, roster }: Parts, id: string): Computer {
  const nodeOf = async () => {
    const placement = await book.find(id);
    if (!placement) throw ended(id);
    if (placement.isSaved) throw beingMoved();
    return roster.require(placement.node);
  };
  // To a worker, a sandbox that is leaving it has paused or ended. A client must know to try again.
  async function explain(error: unknown): Promise<unknown> {
    if (hasCode(error, "sandbox_paused")) return (await book.isMoving(id)) ? beingMoved() : error;
    return hasCode(error, "sandbox_ended") && (await book.find(id)) ? beingMoved() : error;
  }
  const call = async (method: string, args: unknown[]) =>
    (await nodeOf()).call(method, args).catch(async (error: unknown) => Promise.reject(await explain(error)));
  return computerOver({ call, stream: (method, args) => whenFound(nodeOf, method, args, explain) }, id);
}
