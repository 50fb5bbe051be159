/** Carries HTTP/2, for clients that speak nothing else, as gRPC's do. */
import {
  type ClientHttp2Session,
  connect,
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { pipeline } from "node:stream";
import { checkDestination, type Errand, type Header, valuesOf } from "./exchange.ts";

const MAX_STREAMS = 100;
const SESSION_MEMORY_MB = 4;
const BAD_GATEWAY = 502;

function toPairs(headers: IncomingHttpHeaders): Header[] {
  return Object.entries(headers).flatMap(([name, values = []]) =>
    name.startsWith(":") ? [] : [values].flat().map((value): Header => [name, value]),
  );
}

function toObject(headers: Header[]): OutgoingHttpHeaders {
  return Object.fromEntries(headers.map(([name]) => [name, valuesOf(headers, name)]));
}

const ignore = () => {};

async function forward(
  stream: ServerHttp2Stream,
  headers: IncomingHttpHeaders,
  errand: Errand,
  session: () => Promise<ClientHttp2Session>,
): Promise<void> {
  const { ":method": method = "", ":path": path = "", ":authority": authority } = headers;
  const received = toPairs(headers);
  checkDestination(errand.target, [...(authority ? [authority] : []), ...valuesOf(received, "host")], path);
  const upstream = await session();
  const exchange = errand.begin();
  const line = { ":method": method, ":path": path, ":scheme": "https", ":authority": authority };
  const asking = upstream.request(
    { ...line, ...toObject(exchange.requestHeaders(received)) },
    { endStream: stream.endAfterHeaders },
  );
  stream.once("close", () => asking.close(constants.NGHTTP2_CANCEL));
  if (!stream.endAfterHeaders) stream.pipe(asking);

  const [reply, flags] = await new Promise<[IncomingHttpHeaders, number]>((resolve, reject) => {
    asking.once("response", (...response) => resolve(response));
    asking.on("error", reject).once("close", () => reject(new Error("the server dropped the request")));
  });
  const status = Number(reply[":status"]);
  const passed = exchange.reply(method, status, toPairs(reply));
  const endStream = Boolean(flags & constants.NGHTTP2_FLAG_END_STREAM);
  stream.respond({ ":status": status, ...toObject(passed.headers) }, { endStream, waitForTrailers: !endStream });
  if (stream.writableEnded) return void asking.resume();

  let trailers: Header[] = [];
  asking.once("trailers", (fields) => {
    trailers = exchange.scrubHeaders(toPairs(fields));
  });
  stream.once("wantTrailers", () => {
    // Node ends a stream that was cancelled as if it were whole.
    if (asking.rstCode) stream.destroy(new Error("the server cancelled the reply"));
    else stream.sendTrailers(toObject(trailers));
  });
  pipeline([asking, ...passed.filters, stream], ignore);
}

export function serveHttp2(guest: Socket, errand: Errand): void {
  const limits = { maxSessionMemory: SESSION_MEMORY_MB };
  // Node clears this only for sockets that a tls.Server made, and its HTTP/2 waits for that.
  Object.assign(guest, { secureConnecting: false });
  const served = performServerHandshake(guest, { ...limits, settings: { maxConcurrentStreams: MAX_STREAMS } });
  let upstream: Promise<ClientHttp2Session> | undefined;
  const session = () => {
    upstream ??= errand.connect().then((socket) => {
      const options = { ...limits, createConnection: () => socket, settings: { enablePush: false } };
      const opened = connect(`https://${errand.target.host}`, options).on("error", ignore);
      served.once("close", () => opened.destroy());
      return opened.once("goaway", () => served.close()).once("close", () => served.close());
    });
    return upstream;
  };
  served.on("error", ignore).on("stream", (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => {
    forward(stream.on("error", ignore), headers, errand, session).catch((error: unknown) => {
      if (stream.destroyed || stream.closed || stream.headersSent) return void stream.destroy();
      stream.respond({ ":status": BAD_GATEWAY, "content-type": "text/plain" });
      stream.end(errand.fail(error));
      served.close();
    });
  });
}
