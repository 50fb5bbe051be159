/** POST /files: one file's bytes, or a multipart form of any number. */
import type { IncomingMessage } from "node:http";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { CorralError, messageOf } from "../../../contract/errors.ts";
import { guestPath } from "../../../contract/fields.ts";
import { bodyOf } from "../../requests.ts";
import { parse } from "../errors.ts";
import { headerOf } from "../http.ts";
import { FileMetadata, type Metadata } from "./file-metadata.ts";
import { readFileParts, type TakeFile } from "./multipart.ts";
import { inSandbox, type Visit } from "./visit.ts";

const METADATA_PREFIX = "x-metadata-";
const MAX_FILES = 10_000;

async function* unzipped(body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    for await (const piece of pipeline(body, createGunzip(), () => {})) yield piece;
  } catch (cause) {
    if (cause instanceof CorralError) throw cause;
    throw new CorralError("invalid_request", `The body is not whole gzip (${messageOf(cause)}). Send it again.`, {
      cause,
    });
  }
}

function decodedBody(incoming: IncomingMessage): AsyncIterable<Buffer> {
  const coding = headerOf(incoming, "content-encoding")?.toLowerCase() ?? "identity";
  if (coding === "identity") return bodyOf(incoming);
  if (coding === "gzip") return unzipped(bodyOf(incoming));
  throw new CorralError("unsupported", "That Content-Encoding is not supported. Send gzip, or the bytes as they are.");
}

function metadataOf({ headers }: IncomingMessage): Metadata {
  const given = Object.entries(headers).filter(([name]) => name.startsWith(METADATA_PREFIX));
  return Object.fromEntries(given.map(([name, value]) => [name.slice(METADATA_PREFIX.length), String(value)]));
}

export async function upload(visit: Visit, givenPath: string | undefined) {
  const { incoming, user } = visit;
  const metadata = metadataOf(incoming);
  const written: { name: string; path: string; type: "file"; metadata: Metadata }[] = [];

  const store: TakeFile = async (filename, content) => {
    if (written.length === (givenPath ? 1 : MAX_FILES)) {
      throw new CorralError(
        "invalid_request",
        `An upload has one file if it names a path, and at most ${MAX_FILES} if not. Send the rest in another.`,
      );
    }
    const target = { path: parse(guestPath, givenPath || filename, "path"), user };
    await visit.readmit();
    await inSandbox(visit, ["file-write", target.path], async ({ files }) => {
      const { name, path } = await files.write(target, content);
      await new FileMetadata(files, user).replace(path, metadata);
      written.push({ name, path, type: "file", metadata });
    });
  };

  const type = headerOf(incoming, "content-type") ?? "";
  const body = decodedBody(incoming);
  await (/^multipart\//i.test(type) ? readFileParts(type, body, store) : store("", body));
  if (written.length > 0) return written;
  throw new CorralError("invalid_request", 'The form has no file. Send each in a part named "file".');
}
