import { createHash } from "node:crypto";
import { isJSONRPCNotification, isJSONRPCRequest } from "@modelcontextprotocol/server";
import type { Relay } from "../../gateway/relay.ts";

const TOPIC = "cancel an MCP request";

/**
 * A 2026-07-28 client cancels by hanging up. A 2025-11-25 one stays on the line and sends a notification in a request
 * of its own, which has to find the first, on whichever server that is.
 */
export class Cancellations {
  readonly #underWay = new Map<string, AbortController>();
  readonly #relay: Relay;

  constructor(relay: Relay) {
    this.#relay = relay;
    relay.serve(TOPIC, (name: string) => this.#underWay.get(name)?.abort());
  }

  /** Carries out a cancellation, or makes a request cancellable until the returned function is called. */
  notice(client: string, message: unknown, controller: AbortController): () => void {
    const nameOf = (requestId: unknown) =>
      createHash("sha256")
        .update(JSON.stringify([client, requestId]))
        .digest("hex");
    if (isJSONRPCNotification(message) && message.method === "notifications/cancelled") {
      const name = nameOf(message.params?.requestId);
      if (this.#underWay.has(name)) this.#underWay.get(name)?.abort();
      else this.#relay.announce(TOPIC, name);
    }
    if (!isJSONRPCRequest(message) || controller.signal.aborted) return () => {};
    const name = nameOf(message.id);
    this.#underWay.set(name, controller);
    return () => {
      if (this.#underWay.get(name) === controller) this.#underWay.delete(name);
    };
  }
}
