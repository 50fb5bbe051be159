/** Bytes from one socket to another, ending as they ended: a close stays a close, and a reset a reset. */
import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";

const PROBE_MS = 30_000;

/** `writer` is the TLS on top of the socket, if there is any. */
export function reset(socket: Socket, writer = socket): void {
  // Once its close is under way, a reset fails and leaves the socket open.
  const isClosing = writer.writableEnded && writer.writableLength === 0;
  if (isClosing || socket instanceof TLSSocket || socket.destroyed || socket.connecting) socket.destroy();
  else socket.resetAndDestroy();
}

/** Writing nothing makes a dead socket fail. One that has writes waiting will fail by those. */
function probe(socket: Socket, ifAlive = () => {}): void {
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

/** Node does not watch a socket that has ended or is held back, so nothing else would tell that the guest has gone. */
export function watchForDeparture(guest: Socket): void {
  const timer = setInterval(() => {
    if (guest.readableEnded) guest.setKeepAlive(true, PROBE_MS);
    probe(guest);
  }, PROBE_MS);
  guest.once("close", () => clearInterval(timer));
}
