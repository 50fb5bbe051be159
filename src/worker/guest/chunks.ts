import type { Bytes } from "../../contract/computer.ts";
import { CHUNK_BYTES } from "../link/frames.ts";

/** The same bytes, in pieces that each fit a frame. */
export async function* inChunks(bytes: Bytes): AsyncGenerator<Uint8Array> {
  for await (const piece of bytes) {
    for (let at = 0; at < piece.length; at += CHUNK_BYTES) yield piece.subarray(at, at + CHUNK_BYTES);
  }
}
