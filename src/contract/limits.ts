import { KIB, MIB } from "./units.ts";

export const UI_PATH = "/ui";
export const API_PREFIX = "/api/v1";

export const DEFAULT_SHAPE = { vcpus: 2, memoryMib: 4096, diskMib: 10_240 } as const;
export const DEFAULT_OUTPUT_BYTES = MIB;

/** Fixed limits of the API. The operator's own are in the configuration. */
export const LIMITS = {
  jsonBodyBytes: 16 * MIB,
  /** From a caller who has no key yet. */
  strangerBodyBytes: MIB,
  /** Per stream, for output that comes back inside a JSON reply. */
  outputBytes: 16 * MIB,
  /** For all the `outputs` of one command together. */
  outputFilesBytes: 16 * MIB,
  /** Linux's own limit on one argument or variable, less the closing NUL. */
  argumentBytes: 128 * KIB - 1,
  /** For a command's arguments and variables together. */
  commandBytes: MIB,
  /** For what an edge keeps with a command. It must fit one frame of the link. */
  noteBytes: 192 * KIB,
  /** Of a command or a cell: what a timer can count, less a margin. */
  timeoutMs: 2 ** 31 - 60_000,
  pathBytes: 4095,
  inlineFiles: 1000,
  listEntries: 100_000,
  /** Open at once, to the ports of one sandbox. */
  portConnections: 512,
} as const;

/** How often a quiet event stream carries a `ping`. */
export const PING_INTERVAL_MS = 15_000;
