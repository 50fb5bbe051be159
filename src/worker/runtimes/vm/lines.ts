/** A conversation in lines with a monitor or a guest, either of which may say anything, or nothing. */
import type { Duplex } from "node:stream";
import { KIB } from "../../../contract/units.ts";
import { connectIn } from "../../unix-socket.ts";

export const MAX_LINE_BYTES = 16 * KIB;
/** Lines that answer nothing are passed over, but not for ever. */
const MAX_STRAY_LINES = 256;

export class Lines implements Disposable {
  readonly #stream: Duplex;
  readonly #chunks: AsyncIterator<Buffer>;
  #unread: Buffer = Buffer.alloc(0);

  constructor(stream: Duplex) {
    // Errors surface at the next read.
    this.#stream = stream.on("error", () => {});
    this.#chunks = stream[Symbol.asyncIterator]();
  }

  static async connect(dir: string, socketPath: string, signal: AbortSignal): Promise<Lines> {
    return new Lines(await connectIn(dir, socketPath, signal));
  }

  [Symbol.dispose](): void {
    this.#stream.destroy();
  }

  /** Resolves to what `read` makes of the first line that it takes for the answer. */
  async ask<Answer>(line: string, read: (line: string) => Answer | undefined): Promise<Answer> {
    this.#stream.write(`${line}\n`);
    for (let strays = 0; strays <= MAX_STRAY_LINES; strays++) {
      const answer = read(await this.#next());
      if (answer !== undefined) return answer;
    }
    throw new Error("the machine talks but does not answer");
  }

  async #next(): Promise<string> {
    for (;;) {
      const end = this.#unread.indexOf("\n");
      if ((end < 0 ? this.#unread.length : end) > MAX_LINE_BYTES) throw new Error("the machine's answer is too long");
      if (end >= 0) {
        const line = this.#unread.toString("utf8", 0, end);
        this.#unread = this.#unread.subarray(end + 1);
        return line;
      }
      const chunk = await this.#chunks.next().catch(() => undefined);
      if (!chunk || chunk.done) throw new Error("the machine did not answer");
      this.#unread = Buffer.concat([this.#unread, chunk.value]);
    }
  }
}
