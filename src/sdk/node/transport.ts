import { once } from "node:events";
import { Agent, type ClientRequest, type IncomingMessage, request } from "node:http";
import type { Socket } from "node:net";
import { type HttpRequest, type HttpResponse, isStreamed, type Transport } from "../http/transport.ts";

/** Node's own servers keep an idle connection this long; assumed of any server that does not say. */
const USUAL_IDLE_S = 5;
const LONGEST_IDLE_S = 30;
const IDLE_MARGIN_MS = 1500;

interface Scheme {
  agent: Agent;
  request: typeof request;
}

// An agent unrefs its idle sockets, so they never keep the process alive.
const AGENT_OPTIONS = { keepAlive: true, keepAliveMsecs: 30_000, noDelay: true };
const plain: Scheme = { agent: new Agent(AGENT_OPTIONS), request };
let secure: Promise<Scheme> | undefined;

function schemeFor(url: string): Scheme | Promise<Scheme> {
  if (!url.startsWith("https:")) return plain;
  secure ??= import("node:https").then((https) => ({ agent: new https.Agent(AGENT_OPTIONS), request: https.request }));
  return secure;
}

const reusableUntil = new WeakMap<Socket, number>();

function noteIdleLimit(response: IncomingMessage): void {
  const hint = /timeout=(\d+)/.exec(String(response.headers["keep-alive"]))?.[1];
  const idleS = Math.min(Number(hint ?? USUAL_IDLE_S), LONGEST_IDLE_S);
  reusableUntil.set(response.socket, Date.now() + idleS * 1000 - IDLE_MARGIN_MS);
}

/**
 * A request on a connection that the server has closed fails just like one that the server died running, and so
 * cannot be repeated. Such connections must be found beforehand, even if the caller has blocked the event loop.
 */
async function dropStaleSockets(agent: Agent): Promise<void> {
  if (Object.keys(agent.freeSockets).length === 0) return;
  // Two turns have a poll between them, which delivers any close that has arrived.
  await new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
  for (const socket of Object.values(agent.freeSockets).flatMap((sockets) => sockets ?? [])) {
    if (socket.readable && socket.writable && Date.now() < (reusableUntil.get(socket) ?? 0)) continue;
    socket.destroy();
    // Otherwise it stays in the pool until its close event.
    socket.emit("agentRemove");
  }
}

async function pump(body: AsyncIterable<Uint8Array>, outgoing: ClientRequest): Promise<void> {
  const closed = new AbortController();
  outgoing.once("close", () => closed.abort());
  // A refusal need not wait for a slow source.
  outgoing.flushHeaders();
  for await (const chunk of body) {
    if (outgoing.destroyed) return;
    if (!outgoing.write(chunk)) await once(outgoing, "drain", { signal: closed.signal });
  }
  outgoing.end();
}

function send(scheme: Scheme, call: HttpRequest, mayRepeat: boolean): Promise<HttpResponse> {
  const { method, url, headers, body, signal } = call;
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const outgoing = scheme.request(url, { method, headers, agent: scheme.agent });
    let incoming: IncomingMessage | undefined;
    // Destroying the request leaves a chunked body without its end, so the server cannot take it for complete.
    const fail = (error: Error) => (incoming ?? outgoing).destroy(error);
    const abort = () => fail(new Error("aborted"));
    const release = () => signal?.removeEventListener("abort", abort);
    signal?.addEventListener("abort", abort, { once: true });

    outgoing.on("error", (error) => {
      if (incoming) return;
      release();
      if (mayRepeat && outgoing.reusedSocket && !signal?.aborted) resolve(send(scheme, call, false));
      else reject(error);
    });
    outgoing.once("response", (response) => {
      incoming = response;
      noteIdleLimit(response);
      // Whoever reads the body gets its error. Until then it must not go unhandled.
      response.on("error", () => {});
      response.once("close", () => {
        release();
        // The server answered before the upload was over, and wants no more of it.
        if (!outgoing.writableEnded || outgoing.writableLength > 0) outgoing.destroy();
      });
      resolve({ status: response.statusCode ?? 0, body: response, cancel: () => void response.destroy() });
    });

    if (!isStreamed(body)) outgoing.end(body);
    else pump(body, outgoing).catch((error) => incoming ?? fail(error));
  });
}

/** Keeps connections open between calls, streams both ways in flat memory, and puts no time limit on a call. */
export const nodeTransport: Transport = async (call) => {
  const scheme = await schemeFor(call.url);
  await dropStaleSockets(scheme.agent);
  return send(scheme, call, call.method === "GET");
};
