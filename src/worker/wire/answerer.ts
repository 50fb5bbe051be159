/** A worker's end of the wire. */
import { createSecureServer, type Http2SecureServer, type ServerHttp2Stream } from "node:http2";
import { CorralError } from "../../contract/errors.ts";
import type { Logger } from "../../contract/logger.ts";
import {
  decode,
  encode,
  errorOf,
  type FromCaller,
  type Outcome,
  outcomeOf,
  resultOf,
  SESSION_OPTIONS,
  SESSION_WINDOW_BYTES,
  send,
} from "./messages.ts";

/** A replica asks for a report twice a second, so one that is silent this long has gone. */
const SILENCE_MS = 30_000;

/** In PEM. */
export type Identity = Record<"ca" | "cert" | "key", string>;
export type Dispatch = (method: string, args: unknown[]) => unknown;

const isAsyncIterable = (value: unknown): value is AsyncIterable<unknown> =>
  typeof value === "object" && value !== null && Symbol.asyncIterator in value;

class Conversation {
  readonly #stream: ServerHttp2Stream;
  readonly #stop = new AbortController();
  readonly #chunks: Uint8Array[] = [];
  readonly #answers = new Map<number, Outcome>();
  #uploaded: Outcome | undefined;
  #callbacks = 0;
  #isOver = false;
  #waiters: (() => void)[] = [];

  constructor(stream: ServerHttp2Stream) {
    this.#stream = stream;
  }

  /** It always reads, since what a caller may send is bounded. */
  async listen(invoke: (args: unknown[]) => unknown, log: Logger): Promise<void> {
    const specials = { signal: this.#stop.signal, upload: this.#upload(), callback: this.#callBack.bind(this) };
    try {
      for await (const message of decode<FromCaller>(this.#stream)) {
        if (message.type === "call") {
          const args = message.args.map((each) => ("special" in each ? specials[each.special] : each.value));
          this.#answer(() => invoke(args)).catch((err: unknown) => {
            log.error({ err }, "cannot answer a replica");
            this.#stream.destroy();
          });
        } else if (message.type === "chunk") this.#chunks.push(message.bytes);
        else if (message.type === "uploaded") this.#uploaded = message.outcome;
        else if (message.type === "answer") this.#answers.set(message.number, message.outcome);
        else this.#stop.abort(errorOf(message.fault));
        this.#wake();
      }
    } catch {
      // The caller has gone, which is all that there is to know.
    }
    this.#isOver = true;
    this.#stop.abort(new CorralError("aborted", "The caller went away."));
    this.#wake();
  }

  async #answer(invoke: () => unknown): Promise<void> {
    const stream = this.#stream;
    const outcome = await outcomeOf(async () => {
      const result = await invoke();
      if (!isAsyncIterable(result)) return result;
      for await (const value of result) {
        await send(stream, { type: "item", value });
        if (!stream.writable) break;
      }
      return undefined;
    });
    if (stream.writable) stream.end(encode({ type: "end", outcome }));
  }

  async *#upload(): AsyncGenerator<Uint8Array> {
    for (;;) {
      await this.#until(() => this.#chunks.length > 0 || this.#uploaded !== undefined);
      const chunk = this.#chunks.shift();
      if (!chunk) return void resultOf(this.#uploaded as Outcome);
      void send(this.#stream, { type: "credit", sizeBytes: chunk.length });
      yield chunk;
    }
  }

  async #callBack(...args: unknown[]): Promise<unknown> {
    const number = this.#callbacks++;
    await send(this.#stream, { type: "callback", number, args });
    await this.#until(() => this.#answers.has(number));
    const outcome = this.#answers.get(number) as Outcome;
    this.#answers.delete(number);
    return resultOf(outcome);
  }

  async #until(hasCome: () => boolean): Promise<void> {
    while (!hasCome()) {
      if (this.#isOver) throw new CorralError("upload_incomplete", "The caller went away midway. Send it again.");
      await new Promise<void>((resolve) => this.#waiters.push(resolve));
    }
  }

  #wake(): void {
    for (const waiter of this.#waiters.splice(0)) waiter();
  }
}

/** It answers only those whose certificate the authority has signed for a client. */
export function createAnswerer(identity: Identity, dispatch: Dispatch, log: Logger): Http2SecureServer {
  const server = createSecureServer({
    ...{ ...identity, ...SESSION_OPTIONS, minVersion: "TLSv1.3", handshakeTimeout: 10_000 },
    ...{ requestCert: true, rejectUnauthorized: true, noDelay: true },
    // Every call ends with a reset, and only replicas get this far.
    ...{ streamResetBurst: 2 ** 30, streamResetRate: 2 ** 30 },
  });
  server.on("session", (session) => {
    session.on("error", () => {}).setLocalWindowSize(SESSION_WINDOW_BYTES);
    // Not the session's own timeout, which what is written to a dead peer would keep putting off.
    const silence = setTimeout(() => session.destroy(), SILENCE_MS).unref();
    session.on("stream", () => silence.refresh()).once("close", () => clearTimeout(silence));
  });
  return server.on("stream", (stream: ServerHttp2Stream, headers) => {
    stream.on("error", () => {});
    if (stream.destroyed) return;
    stream.respond({ ":status": 200 });
    const method = headers[":path"]?.slice(1) ?? "";
    void new Conversation(stream).listen((args) => dispatch(method, args), log);
  });
}
