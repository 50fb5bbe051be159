/** Writes HTTP/1 messages as they were read, where Node by itself would not. */
import type { ClientRequest, IncomingMessage, OutgoingMessage } from "node:http";
import { refuse } from "../refusals.ts";
import { type Header, valuesOf, without } from "./exchange.ts";

/** Node gives any other method an empty chunked body, which some servers refuse. */
const BODILESS = ["GET", "HEAD", "DELETE", "OPTIONS", "TRACE"];

export const headOf = (firstLine: string, headers: Header[]): string =>
  [firstLine, ...headers.map((header) => header.join(": ")), "", ""].join("\r\n");

/** Node re-encodes a Content-Disposition that follows the length. */
export function lengthLast(headers: Header[]): Header[] {
  const lengths = valuesOf(headers, "content-length").map((value): Header => ["Content-Length", value]);
  return [...without(headers, ["content-length"]), ...lengths];
}

/** If the server saw another end of the body than the gate, it could store the next request, secret and all. */
export function framedLike({ method = "", headers: received }: IncomingMessage, headers: Header[]): Header[] {
  const { "transfer-encoding": coding, "content-length": length } = received;
  if (coding !== undefined && (coding.toLowerCase() !== "chunked" || length !== undefined)) {
    throw refuse.malformed("a request with a Transfer-Encoding that is not plainly chunked");
  }
  const lacksLength = coding === undefined && length === undefined && !BODILESS.includes(method);
  return lengthLast(lacksLength ? [...headers, ["content-length", "0"]] : headers);
}

/** `flushHeaders` would turn each byte above 127 into two. */
export function sendHead<Message extends OutgoingMessage>(message: Message): Message {
  message.write(Buffer.alloc(0));
  return message;
}

/**
 * Not a pipe, which stalls once a reply has come early. What the server no longer takes is dropped, since many
 * clients read no reply before they have sent everything.
 */
export function upload(incoming: IncomingMessage, asking: ClientRequest): void {
  const resume = () => incoming.resume();
  asking.once("close", resume);
  incoming.on("data", (piece) => asking.destroyed || asking.write(piece, resume) || incoming.pause());
  incoming.once("end", () => asking.end());
}
