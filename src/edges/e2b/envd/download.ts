/** GET /files. */
import { posix } from "node:path";
import { pipeline } from "node:stream";
import { createGzip } from "node:zlib";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { CorralError } from "../../../contract/errors.ts";
import { guestPath } from "../../../contract/fields.ts";
import { NEVER_RENDERED, send } from "../../streaming.ts";
import { parse } from "../errors.ts";
import { headerOf } from "../http.ts";
import { inSandbox, type Visit } from "./visit.ts";

export function headersFor(path: string): Record<string, string> {
  const name = Buffer.from(posix.basename(path))
    .toString("hex")
    .replace(/../g, (hex) => {
      const character = String.fromCharCode(Number.parseInt(hex, 16));
      return /[\w.-]/.test(character) ? character : `%${hex}`;
    });
  return {
    "content-type": "application/octet-stream",
    "content-disposition": `attachment; filename*=UTF-8''${name}`,
    ...NEVER_RENDERED,
    "accept-ranges": "bytes",
  };
}

const ONE_RANGE = /^bytes=(?:(\d+)-(\d*)|-(\d+))$/i;

/** From the first byte to just after the last, which is empty if it cannot be met. Undefined means the whole file. */
export function parseRange(header: string, sizeBytes: number): [start: number, end: number] | undefined {
  const [, first, last, suffix] = ONE_RANGE.exec(header) ?? [];
  if (suffix) return [Math.max(sizeBytes - Number(suffix), 0), sizeBytes];
  if (!first || (last && Number(last) < Number(first))) return undefined;
  return [Math.min(Number(first), sizeBytes), last ? Math.min(Number(last) + 1, sizeBytes) : sizeBytes];
}

async function* firstBytes(bytes: AsyncIterable<Buffer>, wantedBytes: number): AsyncGenerator<Buffer> {
  let leftBytes = wantedBytes;
  for await (const piece of bytes) {
    yield piece.subarray(0, leftBytes);
    leftBytes -= piece.length;
    if (leftBytes <= 0) return;
  }
  throw new CorralError("file_error", "The file shrank while it was being read. Read it again.");
}

export function download(visit: Visit, givenPath: string | undefined): Promise<Response> {
  const { incoming, user } = visit;
  const target = { path: parse(guestPath, givenPath, "path"), user };
  const headers = headersFor(target.path);
  // Nothing is sent that an If-Range could match.
  const rangeHeader = headerOf(incoming, "if-range") ? undefined : headerOf(incoming, "range");
  const isHead = incoming.method === "HEAD";

  return inSandbox(visit, isHead ? [] : ["file-read", target.path], async ({ files }) => {
    const entry = isHead || rangeHeader ? await files.stat(target, true) : undefined;
    if (entry?.type === "directory") throw new CorralError("is_a_directory", `${entry.path} is a folder. Name a file.`);
    const sizeBytes = entry?.size_bytes ?? 0;
    if (isHead) return new Response(null, { headers: { ...headers, "content-length": `${sizeBytes}` } });

    const range = rangeHeader ? parseRange(rangeHeader, sizeBytes) : undefined;
    if (range) {
      const [start, end] = range;
      if (start === end)
        return new Response(null, { status: 416, headers: { "content-range": `bytes */${sizeBytes}` } });
      const part = { "content-range": `bytes ${start}-${end - 1}/${sizeBytes}`, "content-length": end - start };
      await send(visit, 206, { ...headers, ...part }, firstBytes(files.read(target, start), end - start));
    } else if (headerOf(incoming, "accept-encoding")?.toLowerCase() === "gzip") {
      // Only as the clients' `gzip` option asks for it: every HTTP client lists it among others, and it is slower nearby.
      await send(
        visit,
        200,
        { ...headers, "content-encoding": "gzip" },
        pipeline(files.read(target), createGzip(), () => {}),
      );
    } else {
      await send(visit, 200, headers, files.read(target));
    }
    return RESPONSE_ALREADY_SENT;
  });
}
