/** A connection to a guest's port, as one call: what is written is its upload, and its items are what is read. */
import { Duplex, PassThrough } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { Bytes, Ports } from "../../contract/computer.ts";

/** The first item says that it is open, and null that the guest has sent all. The call lasts until both ways have ended. */
export async function* bridgePort(ports: Ports, port: number, written: Bytes, signal: AbortSignal) {
  const connection = await ports.connect(port, signal);
  try {
    // A failure destroys the connection, and so is read.
    const writing = pipeline(written, connection);
    writing.catch(() => {});
    yield "open";
    yield* connection.iterator({ destroyOnReturn: false });
    yield null;
    await writing;
  } finally {
    connection.destroy();
  }
}

export async function portOver(
  call: (written: Bytes, signal: AbortSignal) => AsyncIterable<unknown>,
  signal: AbortSignal,
): Promise<Duplex> {
  const written = new PassThrough().on("error", () => {});
  const items = call(written, signal)[Symbol.asyncIterator]();
  await items.next().catch((error: unknown) => {
    written.destroy();
    throw error;
  });
  let ending: Promise<unknown> | undefined;
  const connection = new Duplex({
    // Nothing is read ahead, so that a failure comes only after the bytes before it have been taken.
    readableHighWaterMark: 0,
    read() {
      const fail = (error: Error) => void connection.destroy(error);
      items.next().then(({ value = null }) => {
        connection.push(value);
        if (value === null) ending = items.next().catch(fail);
      }, fail);
    },
    write: (chunk, _encoding, done) => void written.write(chunk, done),
    final: (done) => void written.end(done),
    destroy(error, done) {
      // What has been written may still be on its way.
      const delivered = connection.writableFinished && !error ? ending : undefined;
      void Promise.resolve(delivered).then(() => {
        written.destroy();
        return items.return?.().catch(() => {});
      });
      done(error);
    },
  });
  // It may fail between two owners. The error is kept in `errored`.
  return connection.on("error", () => {});
}
