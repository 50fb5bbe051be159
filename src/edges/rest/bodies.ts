/** Reading request bodies, within bounds. */
import type { IncomingMessage } from "node:http";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { LIMITS } from "../../contract/limits.ts";
import { MIB } from "../../contract/units.ts";
import { bodyOf } from "../requests.ts";

const MAX_DEPTH = 16;
const MAX_VALUES = 50_000;
// It also drops a byte order mark.
const utf8 = new TextDecoder("utf-8", { fatal: true });

export async function* readBytes(incoming: IncomingMessage): AsyncGenerator<Buffer> {
  const coding = incoming.headers["content-encoding"];
  if (coding && coding !== "identity") {
    throw new CorralError("unsupported", "Request bodies cannot be compressed. Send it without Content-Encoding.");
  }
  yield* bodyOf(incoming);
}

/** Validation takes time and memory for each value, so their number is checked first. */
function checkSize(root: unknown): void {
  let values = 0;
  const visit = (value: unknown, depth: number): void => {
    if (++values > MAX_VALUES || depth > MAX_DEPTH) {
      const message = `The JSON may have at most ${MAX_VALUES} values, nested ${MAX_DEPTH} deep. Send less in one call.`;
      throw new CorralError("invalid_request", message);
    }
    if (typeof value !== "object" || value === null) return;
    for (const inner of Array.isArray(value) ? value : Object.values(value)) visit(inner, depth + 1);
  };
  visit(root, 0);
}

export function parseJson(bytes: Uint8Array): unknown {
  let value: unknown;
  try {
    value = bytes.length === 0 ? {} : JSON.parse(utf8.decode(bytes));
  } catch (error) {
    // The parser may quote the body, which may hold a secret.
    const fault = messageOf(error).replace(/^Unexpected token .*|^".*/s, "an unexpected character");
    throw new CorralError("invalid_json", `The body is not JSON in UTF-8 (${fault}). Fix it and send it again.`);
  }
  checkSize(value);
  return value;
}

/** Whatever the content type says, since `curl -d` says something else. An empty body is an empty object. */
export async function readJson(incoming: IncomingMessage, maxBytes: number = LIMITS.jsonBodyBytes): Promise<unknown> {
  const tooLarge = () =>
    new CorralError(
      "body_too_large",
      `A JSON body may be at most ${maxBytes / MIB} MiB. Upload large data through the file routes.`,
    );
  if (Number(incoming.headers["content-length"]) > maxBytes) throw tooLarge();
  const pieces: Buffer[] = [];
  let sizeBytes = 0;
  for await (const piece of readBytes(incoming)) {
    sizeBytes += piece.length;
    if (sizeBytes > maxBytes) throw tooLarge();
    pieces.push(piece);
  }
  return parseJson(Buffer.concat(pieces));
}
