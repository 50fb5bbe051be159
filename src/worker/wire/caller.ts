/** A replica's end of the wire: one connection to one worker, made again when it is next needed. */
import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from "node:http2";
import { connect as connectTcp, type Socket } from "node:net";
import { connect as connectTls, type SecureContext } from "node:tls";
import type { Bytes } from "../../contract/computer.ts";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { WORKER_NAME } from "../../contract/nodes.ts";
import { pullFrom } from "../../contract/pull.ts";
import { inChunks } from "../guest/chunks.ts";
import {
  type Argument,
  decode,
  type FromWorker,
  faultOf,
  type Outcome,
  outcomeOf,
  resultOf,
  SESSION_OPTIONS,
  SESSION_WINDOW_BYTES,
  send,
  UPLOAD_WINDOW_BYTES,
} from "./messages.ts";

/** Marks the argument that is streamed. A call has at most one, one signal and one callback. */
export class Upload {
  constructor(readonly bytes: Bytes) {}
}

/** The worker may or may not have carried the call out. */
export class Unreachable extends CorralError {
  constructor(cause?: unknown) {
    const message = "The node that has this is out of reach. Try again shortly; a sandbox's status says more.";
    super("sandbox_unavailable", message, { cause, retryAfterS: 2 });
  }
}

function describe(argument: unknown): Argument {
  if (argument instanceof AbortSignal) return { special: "signal" };
  if (argument instanceof Upload) return { special: "upload" };
  return typeof argument === "function" ? { special: "callback" } : { value: argument };
}

/** Returns how to give it credit. */
function beginUpload(stream: ClientHttp2Stream, { bytes }: Upload): (sizeBytes: number) => void {
  let [creditBytes, wake] = [UPLOAD_WINDOW_BYTES, () => {}];
  stream.once("close", () => wake());
  void outcomeOf(async () => {
    for await (const chunk of inChunks(bytes)) {
      while (creditBytes <= 0 && !stream.destroyed) await new Promise<void>((resolve) => (wake = resolve));
      if (stream.destroyed) return;
      creditBytes -= chunk.length;
      await send(stream, { type: "chunk", bytes: chunk });
    }
  }).then((outcome) => send(stream, { type: "uploaded", outcome }));
  return (sizeBytes) => {
    creditBytes += sizeBytes;
    wake();
  };
}

async function converse(stream: ClientHttp2Stream, args: unknown[], emit: (item: unknown) => unknown) {
  const signal = args.find((each) => each instanceof AbortSignal);
  const upload = args.find((each) => each instanceof Upload);
  const callback = args.find((each) => typeof each === "function");
  const abort = () => void send(stream, { type: "abort", fault: faultOf(signal?.reason) });
  let outcome: Outcome | undefined;
  try {
    await send(stream, { type: "call", args: args.map(describe) });
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    const giveCredit = upload && beginUpload(stream, upload);
    for await (const message of decode<FromWorker>(stream)) {
      if (message.type === "item") await emit(message.value);
      else if (message.type === "credit") giveCredit?.(message.sizeBytes);
      else if (message.type === "callback") {
        const answer = await outcomeOf(() => callback?.(...message.args));
        await send(stream, { type: "answer", number: message.number, outcome: answer });
      } else {
        outcome = message.outcome;
        break;
      }
    }
  } catch (cause) {
    throw new Unreachable(cause);
  } finally {
    signal?.removeEventListener("abort", abort);
    stream.destroy();
  }
  if (!outcome) throw new Unreachable();
  return resultOf(outcome);
}

export class Caller {
  readonly #address: string;
  readonly #identity: SecureContext;
  #link: { socket: Socket; session: ClientHttp2Session } | undefined;
  /** Why the last connection ended. */
  failure = "";

  constructor(address: string, identity: SecureContext) {
    this.#address = address;
    this.#identity = identity;
  }

  async call(method: string, args: unknown[]): Promise<unknown> {
    return converse(this.#open(method), args, () => {});
  }

  /** For a method that yields. Leaving the loop aborts it. */
  stream(method: string, args: unknown[]): AsyncIterableIterator<unknown> {
    const END = Symbol();
    let stream: ClientHttp2Stream | undefined;
    const close = () => stream?.close(constants.NGHTTP2_CANCEL);
    const pulled = pullFrom<unknown>(async (emit) => {
      stream = this.#open(method);
      return converse(stream, args, emit).then(() => END);
    });
    const iterator: AsyncIterableIterator<unknown> = {
      [Symbol.asyncIterator]: () => iterator,
      next: () => pulled.next().then((next) => (next.value === END ? pulled.return(undefined) : next)),
      // A generator would wait for the next item before it let go.
      return() {
        close();
        return pulled.return(undefined);
      },
    };
    return iterator;
  }

  /** Fails all that is under way. A reset, or the kernel would deliver what it still holds whenever the worker is back. */
  hangUp(): void {
    const link = this.#link;
    this.#link = undefined;
    if (link && !link.socket.connecting && !link.socket.destroyed) link.socket.resetAndDestroy();
    link?.socket.destroy();
    link?.session.destroy();
  }

  #open(method: string): ClientHttp2Stream {
    if (!this.#link || this.#link.session.closed || this.#link.session.destroyed) this.#link = this.#connect();
    return this.#link.session.request({ ":method": "POST", ":path": `/${method}` }).on("error", () => {});
  }

  #connect() {
    const { hostname, port } = new URL(`tcp://${this.#address}`);
    const socket = connectTcp({ host: hostname.replace(/^\[|\]$/g, ""), port: Number(port), noDelay: true });
    const options = { socket, secureContext: this.#identity, servername: WORKER_NAME, ALPNProtocols: ["h2"] };
    const session = connect(`https://${WORKER_NAME}`, {
      ...SESSION_OPTIONS,
      createConnection: () => connectTls(options),
    });
    session.once("connect", () => session.setLocalWindowSize(SESSION_WINDOW_BYTES));
    for (const emitter of [socket, session]) emitter.on("error", (error) => (this.failure = messageOf(error)));
    return { socket, session };
  }
}
