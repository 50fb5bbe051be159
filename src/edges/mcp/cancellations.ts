import { isJSONRPCNotification, isJSONRPCRequest } from "@modelcontextprotocol/server";

/**
 * A 2026-07-28 client cancels by hanging up. A 2025-11-25 one stays on the line and sends a notification in a request
 * of its own, which has to find the first.
 */
export class Cancellations {
  readonly #underWay = new Map<string, AbortController>();

  /** Carries out a cancellation, or makes a request cancellable until the returned function is called. */
  notice(client: string, message: unknown, controller: AbortController): () => void {
    const nameOf = (requestId: unknown) => JSON.stringify([client, requestId]);
    if (isJSONRPCNotification(message) && message.method === "notifications/cancelled") {
      this.#underWay.get(nameOf(message.params?.requestId))?.abort();
    }
    if (!isJSONRPCRequest(message) || controller.signal.aborted) return () => {};
    const name = nameOf(message.id);
    this.#underWay.set(name, controller);
    return () => {
      if (this.#underWay.get(name) === controller) this.#underWay.delete(name);
    };
  }
}
