import { CorralError, type ErrorBody, messageOf } from "../../contract/errors.ts";
import { PING_INTERVAL_MS } from "../../contract/limits.ts";
import type { StreamNotice } from "../../contract/purchase.ts";
import { abortError } from "../abort.ts";
import { collectBytes, decodeText } from "../bytes.ts";
import { splitLines } from "./ndjson.ts";
import type { HttpResponse } from "./transport.ts";

/** An event stream that misses this many pings has lost its connection without being told. */
const SILENCE_MS = 4 * PING_INTERVAL_MS;

/** Names a transport's failure for what it means to the caller. */
export function networkError(error: unknown, what: string, advice: string, signal?: AbortSignal): CorralError {
  if (signal?.aborted) return abortError(signal);
  let root = error;
  while (root instanceof Error && !(root instanceof CorralError) && root.cause instanceof Error) root = root.cause;
  // fetch wraps a failure of the body's source, which is already ours.
  if (root instanceof CorralError) return root;
  const detail = messageOf(root) || (root instanceof Error && "code" in root ? String(root.code) : "no reason given");
  return new CorralError("connection_failed", `${what} (${detail}). ${advice}`, { cause: error });
}

function isErrorBody(value: unknown): value is ErrorBody {
  const body = value as Partial<ErrorBody> | null;
  return body?.ok === false && typeof body.error === "string" && typeof body.message === "string";
}

const errorFrom = (body: ErrorBody) => new CorralError(body.error, body.message, { priceCents: body.price_cents });

/** The error in this text, if it is the JSON of one. */
export function parseError(text: string): CorralError | undefined {
  try {
    const body: unknown = JSON.parse(text);
    return isErrorBody(body) ? errorFrom(body) : undefined;
  } catch {
    return undefined;
  }
}

/** A reply whose body is read once, in one of these ways. */
export class Reply {
  readonly #response: HttpResponse;
  readonly #url: string;
  readonly #signal: AbortSignal | undefined;

  constructor(response: HttpResponse, url: string, signal: AbortSignal | undefined) {
    this.#response = response;
    this.#url = url;
    this.#signal = signal;
  }

  cancel(): void {
    this.#response.cancel();
  }

  async *chunks(): AsyncGenerator<Uint8Array> {
    try {
      yield* this.#response.body;
    } catch (error) {
      const what = `The reply from ${this.#url} was cut short`;
      throw networkError(error, what, "Check the connection and the sandbox, then try again.", this.#signal);
    }
  }

  async json<T>(): Promise<T> {
    return this.#parse(decodeText(await collectBytes(this.chunks())));
  }

  async error(): Promise<CorralError> {
    // A refusal may come in mid-upload, and the rest is then not wanted.
    const body = await collectBytes(this.chunks()).finally(() => this.cancel());
    return parseError(decodeText(body)) ?? this.#foreign();
  }

  /** Drops pings, and throws the error that a stream ends with. `onAlive` hears of every other line, pings too. */
  async *events<Event extends { type: string }>(onAlive?: () => void): AsyncGenerator<Event> {
    const watch = () => setTimeout(() => this.cancel(), SILENCE_MS);
    let watchdog = watch();
    try {
      for await (const line of splitLines(this.chunks())) {
        // Time that the caller spends on an event is not the server's silence.
        clearTimeout(watchdog);
        if (this.#signal?.aborted) throw abortError(this.#signal);
        const event = this.#parse<Event | StreamNotice>(line);
        if (isErrorBody(event)) throw errorFrom(event);
        onAlive?.();
        if (event.type !== "ping") yield event as Event;
        watchdog = watch();
      }
    } finally {
      clearTimeout(watchdog);
    }
  }

  #parse<T>(text: string): T {
    let value: unknown;
    try {
      value = JSON.parse(text);
    } catch (cause) {
      throw this.#foreign(cause);
    }
    if (typeof value !== "object" || value === null) throw this.#foreign();
    return value as T;
  }

  #foreign(cause?: unknown): CorralError {
    return new CorralError(
      "connection_failed",
      `${this.#url} answered with HTTP ${this.#response.status}, but not as a Corral server does. ` +
        "Check the URL and any proxy in between.",
      { cause },
    );
  }
}
