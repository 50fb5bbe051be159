/** Bytes from one socket to another, ending as they ended: a close stays a close, and a reset a reset. */
import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";

const CHECK_MS = 5000;
const HALF_CLOSED_PROBE_MS = 30_000;

/** `writer` is the TLS on top of the socket, if there is any. */
export function reset(socket: Socket, writer = socket): void {
  // Once its close is under way, a reset fails and leaves the socket open.
  const isClosing = writer.writableEnded && writer.writableLength === 0;
  if (isClosing || socket instanceof TLSSocket || socket.destroyed || socket.connecting) socket.destroy();
  else socket.resetAndDestroy();
}

/** Writing nothing makes a dead socket fail. One that has writes waiting will fail by those. */
function probe(socket: Socket, ifAlive: () => void): void {
  if (!socket.writable || socket.writableLength > 0) ifAlive();
  else socket.write("", (error) => error || ifAlive());
}

export function pour(from: Socket, to: Socket): void {
  // Node reports a reset as an end if it comes together with the last bytes.
  const passEnd = () => probe(from, () => to.end());
  from.on("error", ({ code }: NodeJS.ErrnoException) => {
    const hadClosed = from.readableEnded && code === "EPIPE";
    if (hadClosed) to.destroySoon();
    else reset(to);
  });
  if (from.readableEnded) passEnd();
  else from.once("end", passEnd).pipe(to, { end: false });
}

/** Asks the system each time, which `remoteAddress` does only once. */
function hasNoPeer(socket: Socket): boolean {
  const { _handle } = socket as { _handle?: { getpeername(into: object): number } | null };
  return Boolean(_handle?.getpeername({}));
}

/**
 * Destroys the socket once it is dead. Node misses that on one that has ended or is held back, and on an HTTP/2
 * connection that is reset during a write.
 */
export function watchForDeath(socket: Socket): void {
  const timer = setInterval(() => {
    // A peer that has finished sending may also have gone, and only a probe can tell.
    if (socket.readableEnded) socket.setKeepAlive(true, HALF_CLOSED_PROBE_MS);
    if (!socket.writableEnded && hasNoPeer(socket)) socket.destroy();
  }, CHECK_MS);
  socket.once("close", () => clearInterval(timer));
}
