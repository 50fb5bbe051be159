import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { addAbortSignal } from "node:stream";

/** A socket's path has at most 108 bytes, which a deep home would exceed. So it is reached through its open folder. */
export async function connectIn(dir: string, name: string, signal?: AbortSignal): Promise<Socket> {
  signal?.throwIfAborted();
  const folder = openSync(dir, "r");
  try {
    const socket = connect(`/proc/self/fd/${folder}/${name}`);
    await once(signal ? addAbortSignal(signal, socket) : socket, "connect");
    return socket;
  } finally {
    closeSync(folder);
  }
}
