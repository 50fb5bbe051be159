import { MIB } from "../contract/units.ts";
import { abortable } from "./abort.ts";
import { concatBytes } from "./bytes.ts";

const BATCH_BYTES = MIB;

/**
 * Sends a source as a series of requests, each with all that arrived during the one before. A source that stays
 * silent then holds no connection, which a proxy could time out or a server restart could cut.
 */
export async function sendInBatches(
  source: AsyncIterable<Uint8Array>,
  send: (batch: Uint8Array) => Promise<void>,
  signal: AbortSignal | undefined,
): Promise<void> {
  let waiting: Uint8Array[] = [];
  let waitingBytes = 0;
  let sending: Promise<void> | undefined;
  let fail: (error: unknown) => void;

  const flush = async () => {
    while (waiting.length > 0) {
      const batch = concatBytes(waiting);
      waiting = [];
      waitingBytes = 0;
      await send(batch);
    }
    sending = undefined;
  };

  let stopped = false;
  const pump = async () => {
    for await (const chunk of source) {
      if (stopped) return;
      // A source may reuse its buffer once it is asked for more.
      waiting.push(new Uint8Array(chunk));
      waitingBytes += chunk.length;
      if (!sending) {
        sending = flush();
        // A failure must be reported even while the source is silent.
        sending.catch(fail);
      }
      if (waitingBytes >= BATCH_BYTES) await sending;
    }
    await sending;
  };

  const done = new Promise<void>((resolve, reject) => {
    fail = reject;
    pump().then(resolve, reject);
  });
  try {
    await abortable(done, signal);
  } finally {
    stopped = true;
  }
}
