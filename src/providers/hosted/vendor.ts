/** What each provider's adapter supplies. All else, from retries to running a command, is the same for all of them. */
import type { z } from "zod";
import type { Shape } from "../../contract/computer.ts";
import type { Gpu } from "../../contract/gpus.ts";
import type { Abilities, HostedNetwork } from "../../contract/hosted.ts";
import type { Isolation } from "../../contract/sandboxes.ts";

export interface RemoteOrder {
  /** `PREFIX-ID`, of lower-case letters, digits and dashes: its name, label and idempotency key at the provider. */
  name: string;
  shape: Shape;
  /** In the catalogue's spelling. */
  gpu: Gpu | undefined;
  /** In full, with its registry. With neither this nor a snapshot, the adapter's usual system. */
  image: string | undefined;
  snapshotId: string | undefined;
  network: HostedNetwork;
  /** From now, and at least a second. The provider's own deadline must be no later, so round down. */
  deadlineInMs: number;
  /** For a provider whose deadline `pauses`: false if it is to end the sandbox instead. */
  pausesAtDeadline: boolean;
}

/**
 * Each method makes one attempt, with the SDK's own retries off, and throws a RemoteError where it knows what went
 * wrong. None but `resume` may wake a sandbox. Those that are optional go with the abilities that it declares.
 */
export interface Adapter {
  /** Returns the provider's id as soon as there is one. */
  create(order: RemoteOrder): Promise<string>;
  /** Waits until it runs as ordered. It is safe to repeat, and is also called for one that a search has found. */
  ready(remoteId: string, order: RemoteOrder): Promise<void>;
  /** Through every page, and in any state but gone: those whose name starts with this installation's prefix. */
  list(): AsyncIterable<{ remoteId: string; name: string }>;
  /** `gone` only when the provider says that it has ended or does not exist. One on its way there is `running`. */
  status(remoteId: string): Promise<"running" | "paused" | "stopped" | "gone">;
  /** In any state, with whatever it left that would be billed. */
  terminate(remoteId: string): Promise<void>;
  /**
   * Runs `sh -c script` as the provider's usual user, and returns its stdout whatever its exit code. A script is under
   * 32 KiB, ends within 20 s and prints one line; stop reading at MAX_REPLY_BYTES, since the guest may lie.
   */
  exec(remoteId: string, script: string): Promise<string>;
  /** Paths are absolute. One that is written lies directly in /tmp, and has at most 8 MiB. */
  writeFile(remoteId: string, path: string, content: Buffer): Promise<void>;
  readFile(remoteId: string, path: string): AsyncIterable<Uint8Array>;

  /** From now; round down. One that finishes the job later must then ask `isCurrent`, since servers may be several. */
  setDeadline?(remoteId: string, inMs: number, isCurrent?: () => Promise<boolean>): Promise<void>;
  setNetwork?(remoteId: string, network: HostedNetwork): Promise<void>;
  /** These three resolve once it is in that state. */
  pause?(remoteId: string): Promise<void>;
  stop?(remoteId: string): Promise<void>;
  resume?(remoteId: string, deadlineInMs: number, isCurrent?: () => Promise<boolean>): Promise<void>;
  /** Returns the provider's id for it. The sandbox must go on running. */
  snapshot?(remoteId: string, snapshot: { name: string; withMemory: boolean }): Promise<string>;
  removeSnapshot?(snapshotId: string): Promise<void>;
  /** It has gone, or another server has paused or resumed it, so whatever is remembered of it is stale. */
  forget?(remoteId: string): void;
  /** Lets go of its connections. */
  close?(): Promise<void> | void;
}

export const MAX_REPLY_BYTES = 2 * 1024 * 1024;

export interface Account<Settings> {
  token: string;
  settings: Settings;
  /** `corral-` and twelve characters that tell this installation from any other in the same account. */
  prefix: string;
}

/** Importing one must not load its SDK. */
export interface Vendor<Settings = unknown> {
  /** Also its row in the price catalogue. */
  name: string;
  title: string;
  /** The packages that `connect` imports, as `name@version`. */
  packages: string[];
  isolation: Isolation;
  abilities: Abilities;
  maxShape: Shape;
  maxLifetimeMs: number;
  /** Its shortest deadline, where that is over a second. */
  minLifetimeMs?: number;
  /** It refuses or replays a second create of one name, so one whose outcome is unknown can be sent again. */
  guardsNames: boolean;
  /** What the operator gives besides the token, all as text. Each has `url`, in place of the provider's own address. */
  settings: z.ZodType<Settings>;
  /** The least that it sells which is no smaller, or its usual for what is left out. Undefined if it has none. */
  shapeFor(asked: Partial<Shape>, settings: Settings | undefined): Shape | undefined;
  /** Loads the SDK, and asks the provider nothing. Reads no variable and no file. */
  connect(account: Account<Settings>): Promise<Adapter>;
}

/** `busy` and `refused` mean that nothing was done. Any other error leaves the outcome unknown. */
export class RemoteError extends Error {
  constructor(
    readonly kind: "busy" | "refused" | "unauthorized" | "gone" | "unclear",
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** A conflict is unclear, since it may be with an earlier attempt of our own. */
  static fromStatus(status: number | undefined, cause: unknown): RemoteError {
    const kinds = { 401: "unauthorized", 403: "unauthorized", 404: "gone", 410: "gone", 429: "busy" } as const;
    const isRefusal = status !== undefined && status >= 400 && status < 500 && status !== 408 && status !== 409;
    const kind = kinds[status as keyof typeof kinds] ?? (isRefusal ? "refused" : "unclear");
    return new RemoteError(kind, cause instanceof Error ? cause.message : String(cause), { cause });
  }
}

export const kindOf = (error: unknown): RemoteError["kind"] => (error instanceof RemoteError ? error.kind : "unclear");
