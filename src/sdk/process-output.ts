import type * as wire from "../contract/commands.ts";
import { CorralError } from "../contract/errors.ts";
import { fromBase64 } from "./bytes.ts";
import { camelKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { Backoff, isPassing } from "./http/retry.ts";
import type { ExitStatus } from "./types/guest.ts";

export type StreamName = "stdout" | "stderr";

/** How many bytes of each stream have been read. */
export type Offsets = Record<StreamName, number>;

/** Output that the sandbox no longer keeps. The stream goes on after it. */
export interface OutputGap {
  type: "gap";
  stream: StreamName;
  offset: number;
  sizeBytes: number;
}

export type OutputEvent<Output = string> = { type: StreamName; data: Output } | OutputGap;

type RawEvent = OutputEvent<Uint8Array> | { type: "exit"; status: ExitStatus };

/** Reads a process's output from `offsets`, which it advances, to its exit. Reconnects with no byte lost or doubled. */
export async function* followOutput(
  api: Api,
  route: string,
  offsets: Offsets,
  signal: AbortSignal | undefined,
): AsyncGenerator<RawEvent> {
  const backoff = new Backoff(api.reconnectMs);
  for (;;) {
    try {
      const query = { stdout_offset: offsets.stdout, stderr_offset: offsets.stderr };
      const reply = await api.open("GET", `${route}/output`, { query, signal });
      for await (const event of reply.events<wire.OutputEvent>(() => backoff.reset())) {
        if (event.type === "exit") {
          const { type, ...status } = event;
          yield { type, status: camelKeys(status) };
          return;
        }
        if (event.type === "gap") {
          offsets[event.stream] = event.offset + event.size_bytes;
          yield camelKeys(event);
        } else if (event.type === "stdout" || event.type === "stderr") {
          const data = fromBase64(event.data);
          offsets[event.type] = event.offset + data.length;
          yield { type: event.type, data };
        }
      }
      throw new CorralError("connection_failed", "The output ended before the process did. Attach to it again.");
    } catch (error) {
      if (!isPassing(error)) throw error;
      await backoff.after(error, signal);
    }
  }
}
