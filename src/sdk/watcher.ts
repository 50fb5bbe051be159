import { CorralError } from "../contract/errors.ts";
import type { WatchEvent } from "../contract/files.ts";
import type { Reply } from "./http/reply.ts";

/** After an `overflow`, some changes were missed: list the folder again. */
export type FileChange = { type: "create" | "write" | "remove" | "chmod"; path: string } | { type: "overflow" };

const cutOff = () => new CorralError("connection_failed", "The server ended the watch. Start it again.");

/** Changes in a folder, in order. Leaving the loop closes the watch. */
export class Watcher implements AsyncIterable<FileChange>, AsyncDisposable {
  readonly #reply: Reply;
  readonly #events: AsyncGenerator<WatchEvent>;
  #closed = false;

  private constructor(reply: Reply) {
    this.#reply = reply;
    this.#events = reply.events<WatchEvent>();
  }

  /** @internal Use `sandbox.files.watch`. */
  static async open(reply: Reply): Promise<Watcher> {
    const watcher = new Watcher(reply);
    const ready = await watcher.#events.next();
    if (ready.done) throw cutOff();
    return watcher;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<FileChange> {
    try {
      for await (const event of this.#events) {
        if (this.#closed) return;
        if (event.type !== "ready") yield event;
      }
      throw cutOff();
    } catch (error) {
      if (!this.#closed) throw error;
    } finally {
      this.close();
    }
  }

  /** Ends the watch, and any loop over it. */
  close(): void {
    this.#closed = true;
    this.#reply.cancel();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }
}
