import { isUtf8 } from "node:buffer";
import type { Files } from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import type { Outcome } from "../../contract/mcp.ts";
import type { ToolArguments } from "../../contract/mcp-tools.ts";
import type { Caller } from "./caller.ts";
import { wholeCharacters } from "./excerpt.ts";

const ENTRIES_ON_A_PAGE = 200;

type Reading = ToolArguments<"read_file">;

async function readPart(files: Files, { path, offset, max_bytes }: Reading, signal: AbortSignal) {
  const endOffset = offset + max_bytes;
  const pieces: Buffer[] = [];
  let readBytes = 0;
  for await (const piece of files.read({ path })) {
    if (signal.aborted) throw new CorralError("aborted", "The caller went away before the file was read.");
    if (readBytes + piece.length > offset) pieces.push(piece.subarray(Math.max(offset - readBytes, 0)));
    readBytes += piece.length;
    if (readBytes > endOffset) break;
  }
  const hasMore = readBytes > endOffset;
  const part = Buffer.concat(pieces).subarray(0, max_bytes);
  const text = hasMore ? wholeCharacters(part) : part;
  const [encoding, bytes] = isUtf8(text) && !text.includes(0) ? (["utf8", text] as const) : (["base64", part] as const);
  return { content: bytes.toString(encoding), encoding, next_offset: hasMore ? offset + bytes.length : null };
}

async function listPart(files: Files, { path, offset }: Reading) {
  const all = await files.list({ path }, 1);
  const endOffset = offset + ENTRIES_ON_A_PAGE;
  const entries = all.slice(offset, endOffset).map(({ name, type, size_bytes }) => ({ name, type, size_bytes }));
  return { entries, next_offset: all.length > endOffset ? endOffset : null };
}

export async function readFile({ gateway, key, signal }: Caller, reading: Reading): Promise<Outcome> {
  const operation = { sandboxId: reading.sandbox_id, action: "file-read", detail: reading.path };
  const data = await gateway.operate(key, operation, ({ files }) =>
    // Only reading tells what a link leads to.
    readPart(files, reading, signal).catch((error: unknown) => {
      if (hasCode(error, "is_a_directory")) return listPart(files, reading);
      throw error;
    }),
  );
  return { data };
}

export async function writeFile({ gateway, key }: Caller, file: ToolArguments<"write_file">): Promise<Outcome> {
  const operation = { sandboxId: file.sandbox_id, action: "file-write", detail: file.path };
  const { path, size_bytes } = await gateway.operate(key, operation, ({ files }) =>
    files.write({ path: file.path }, [Buffer.from(file.content, file.encoding)]),
  );
  return { data: { path, size_bytes } };
}
