import { CorralError } from "../../contract/errors.ts";
import { MIB } from "../../contract/units.ts";
import { concatBytes, decodeText } from "../bytes.ts";

const NEWLINE = 0x0a;

/** Yields the lines that end in a newline. An unfinished last line was cut off in transit and is dropped. */
export async function* splitLines(chunks: AsyncIterable<Uint8Array>, maxLineBytes = 32 * MIB): AsyncGenerator<string> {
  let parts: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of chunks) {
    for (let start = 0; start < chunk.length; ) {
      const newline = chunk.indexOf(NEWLINE, start);
      const end = newline === -1 ? chunk.length : newline;
      parts.push(chunk.subarray(start, end));
      size += end - start;
      if (size > maxLineBytes) {
        throw new CorralError("internal", `The server sent an event of more than ${maxLineBytes} bytes.`);
      }
      if (newline === -1) break;
      if (size > 0) yield decodeText(concatBytes(parts));
      parts = [];
      size = 0;
      start = newline + 1;
    }
  }
}
