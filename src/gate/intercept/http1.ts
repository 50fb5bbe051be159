/** Carries a guest's HTTP/1 requests, one at a time, over one connection of the gate's own. */
import { Agent, type ClientRequest, createServer, type IncomingMessage, request, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import { proxyHeaders } from "../proxy.ts";
import { Refused, refuse } from "../refusals.ts";
import { checkDestination, type Errand, type Exchange, type Header, pairsOf, valuesOf } from "./exchange.ts";

const MAX_PIPELINED = 32;
const MAX_HEADER_BYTES = 64 * 1024;
const MISDIRECTED = 421;
const BAD_GATEWAY = 502;

class OneConnection extends Agent {
  constructor(readonly connect: () => Promise<Socket>) {
    super({ keepAlive: true, maxSockets: 1 });
  }

  override createConnection(_options: unknown, done: (error: Error | null, socket: Duplex) => void): undefined {
    this.connect().then(
      (socket) => done(null, Object.assign(socket, { allowHalfOpen: false })),
      (error) => done(error, undefined as never),
    );
  }
}

class Forwarder {
  readonly #agent: Agent;
  #underWay = 0;
  /** Pipelined requests wait here, so that each gets the secrets of the moment when it is sent. */
  #lastReply: Promise<unknown> = Promise.resolve();

  constructor(
    readonly guest: Socket,
    readonly errand: Errand,
    readonly proxy: URL | undefined,
  ) {
    this.#agent = new OneConnection(errand.connect);
    guest.once("close", () => this.#agent.destroy());
  }

  onRequest(incoming: IncomingMessage, outgoing: ServerResponse): void {
    if (++this.#underWay > MAX_PIPELINED) this.cutOff(refuse.malformed("too many requests without waiting"));
    const replied = new Promise((resolve) => outgoing.once("close", resolve)).then(() => this.#underWay--);
    void this.#lastReply.then(() => this.guest.destroyed || this.#forward(incoming, outgoing, []));
    this.#lastReply = replied;
  }

  onUpgrade(incoming: IncomingMessage, head: Buffer): void {
    if (this.#underWay > 0) this.cutOff(refuse.malformed("an upgrade while a reply was due"));
    if (this.guest.destroyed) return;
    // An upgrade may be declined with an ordinary reply, which is then the connection's last.
    const outgoing = new ServerResponse(incoming);
    outgoing.shouldKeepAlive = false;
    outgoing.assignSocket(this.guest);
    outgoing.once("finish", () => this.guest.destroySoon());
    const sent = this.#forward(incoming, outgoing, [["connection", "upgrade"]]);
    sent?.asking.once("upgrade", (reply, upstream, upstreamHead) => {
      outgoing.detachSocket(this.guest);
      const lines = sent.exchange.scrubHeaders(pairsOf(reply.rawHeaders)).map(([name, value]) => `${name}: ${value}`);
      this.guest.write(["HTTP/1.1 101 Switching Protocols", ...lines, "", ""].join("\r\n"), "latin1");
      upstream.unshift(upstreamHead);
      this.guest.unshift(head);
      pipeline(upstream, sent.exchange.scrubber.stream(), this.guest, upstream, () => upstream.destroy());
    });
  }

  cutOff(error: unknown): void {
    this.errand.fail(error);
    this.guest.destroy();
  }

  #forward(incoming: IncomingMessage, outgoing: ServerResponse, extra: Header[]) {
    const giveUp = (error: unknown) => this.#giveUp(outgoing, error);
    try {
      const exchange = this.errand.begin();
      const asking = this.#send(incoming, exchange, extra).on("error", giveUp);
      asking.on("continue", () => outgoing.writeContinue());
      asking.once("response", (reply) => {
        try {
          this.#relayReply(exchange, asking.method, reply, outgoing);
        } catch (error) {
          giveUp(error);
        }
      });
      outgoing.once("close", () => (outgoing.writableFinished && incoming.complete) || asking.destroy());
      incoming.pipe(asking);
      return { asking, exchange };
    } catch (error) {
      return void giveUp(error);
    }
  }

  #send({ method = "GET", url = "", rawHeaders, headers }: IncomingMessage, exchange: Exchange, extra: Header[]) {
    const { target } = this.errand;
    const received = pairsOf(rawHeaders);
    checkDestination(target, valuesOf(received, "host"), url);
    if (extra.length > 0 && !exchange.scrubber.isIdle && headers.upgrade?.toLowerCase() !== "websocket") {
      throw refuse.uninspectable("an upgrade to anything but a WebSocket");
    }
    // Node would otherwise send these as an empty chunked body, which some servers refuse.
    const lacksLength = /^P/.test(method) && !headers["content-length"] && !headers["transfer-encoding"];
    const sent: Header[] = [
      ...exchange.requestHeaders(received),
      ...extra,
      ...(lacksLength ? [["content-length", "0"] satisfies Header] : []),
      ...Object.entries(this.proxy ? proxyHeaders(this.proxy) : {}),
    ];
    const path = this.proxy ? `http://${target.host}${url.replace(/^\*$/, "")}` : url;
    const options = { agent: this.#agent, method, path, headers: sent.flat(), maxHeaderSize: MAX_HEADER_BYTES };
    const asking: ClientRequest = request(options);
    asking.flushHeaders();
    return asking;
  }

  #relayReply(exchange: Exchange, method: string, reply: IncomingMessage, outgoing: ServerResponse): void {
    const status = reply.statusCode ?? BAD_GATEWAY;
    const { headers, filters } = exchange.reply(method, status, pairsOf(reply.rawHeaders));
    outgoing.sendDate = false;
    outgoing.writeHead(status, exchange.scrubber.text(reply.statusMessage ?? ""), headers.flat()).flushHeaders();
    reply.once("end", () => outgoing.addTrailers(exchange.scrubHeaders(pairsOf(reply.rawTrailers))));
    // A reply that breaks off must break off for the guest too, and never look whole.
    pipeline([reply, ...filters, outgoing], (error) => error && this.guest.destroy());
  }

  #giveUp(outgoing: ServerResponse, error: unknown): void {
    if (this.guest.destroyed || outgoing.headersSent) return;
    // The server closed a kept connection just as it was reused. Clients know to repeat a request after that.
    if (/^(ECONNRESET|EPIPE)$/.test((error as NodeJS.ErrnoException).code ?? "")) return void this.guest.destroy();
    const status = error instanceof Refused && error.rule === "host-header" ? MISDIRECTED : BAD_GATEWAY;
    outgoing.writeHead(status, { "content-type": "text/plain", connection: "close" }).end(this.errand.fail(error));
  }
}

/** With `proxy`, the connection leads to it, and requests are written as a proxy wants them. */
export function serveHttp1(guest: Socket, errand: Errand, proxy?: URL): void {
  const forwarder = new Forwarder(guest, errand, proxy);
  const onRequest = (incoming: IncomingMessage, outgoing: ServerResponse) => forwarder.onRequest(incoming, outgoing);
  const server = createServer({ maxHeaderSize: MAX_HEADER_BYTES, requireHostHeader: false }, onRequest);
  server.keepAliveTimeout = 0;
  server.on("checkContinue", onRequest).on("checkExpectation", onRequest);
  server.on("upgrade", (incoming, _socket, head) => forwarder.onUpgrade(incoming, head));
  server.on("connect", () => forwarder.cutOff(refuse.hostHeader()));
  server.on("clientError", (error: NodeJS.ErrnoException) => {
    const isMalformed = error.code?.startsWith("HPE_") && error.code !== "HPE_INVALID_EOF_STATE";
    if (isMalformed) forwarder.cutOff(refuse.malformed("a request that is not HTTP"));
    else guest.destroy();
  });
  server.emit("connection", guest);
  guest.resume();
}
