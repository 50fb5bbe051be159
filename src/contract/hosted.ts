/** Services that someone else runs: what each declares, and what Corral records of their sandboxes. */
import { z } from "zod";
import type { Shape } from "./computer.ts";
import { plainText } from "./fields.ts";
import type { Peers } from "./peers.ts";

export const LOCAL = "local";
/** In place of a service: the cheapest that will do. */
export const AUTO = "auto";

export const serviceRef = z.string().trim().toLowerCase().max(100);

export const Need = z.enum(["local", "pause", "stop", "snapshot"]);
export type Need = z.infer<typeof Need>;

export const Abilities = z
  .object({
    gpus: z.array(z.string()),
    images: z.boolean().describe("It starts from OCI images."),
    network: z
      .array(z.enum(["none", "names", "ranges", "deny", "changes"]))
      .describe("Besides `public`: no network; allowed names; allowed ranges; denied ranges; a change while it runs."),
    pause: z.boolean().describe("With its memory."),
    stop: z.boolean().describe("With its files."),
    snapshots: z.enum(["memory", "files", "none"]),
    deadline: z
      .enum(["pauses", "movable", "fixed", "each_run", "none"])
      .describe(
        "What stops it if Corral is down: a deadline that can be moved and pauses it, or that can be moved and ends " +
          "it; one that is fixed at the create, or that starts again at each start; or nothing.",
      ),
  })
  .meta({ id: "Abilities" });
export type Abilities = z.infer<typeof Abilities>;

/** A network policy as providers take it. Names may start with `*.`, and ranges are in CIDR form. */
export type HostedNetwork =
  { kind: "none" } | { kind: "public"; deniedRanges: string[] } | { kind: "list"; names: string[]; ranges: string[] };

export const Routing = z
  .object({
    why: z.string(),
    passed_over: z.array(z.object({ service: z.string(), because: z.string() })),
  })
  .meta({ id: "Routing" });
export type Routing = z.infer<typeof Routing>;

export const Login = z.strictObject({
  token: plainText(8192)
    .trim()
    .regex(/^[!-~]+$/, "must be the token alone, on one line"),
  settings: z.record(z.string().max(50), plainText(2000).trim()).optional(),
});
export type Login = z.infer<typeof Login>;

/** A sandbox or a snapshot at a provider. It is written before the provider is asked for anything. */
export interface Remote {
  /** Corral's own, which the provider is given as a name, a label and an idempotency key. */
  id: string;
  service: string;
  kind: "sandbox" | "snapshot";
  /** The provider's. Null until it is known. */
  remoteId: string | null;
  wanted: "running" | "paused" | "stopped" | "gone";
  /** As the provider last confirmed it. */
  state: "unknown" | "running" | "paused" | "stopped" | "gone";
  /** The provider's own, as last set. Null where there is none. */
  deadlineMs: number | null;
  /** JSON, as last applied. */
  network: string;
  /** The provider's list price, and how long it has run for until `runningSinceMs`. */
  hourMicros: number;
  ranMs: number;
  runningSinceMs: number | null;
  createdAtMs: number;
}

/** With what a lone server keeps in its memory. */
export interface SharedRemote extends Remote {
  /** Until when it has been paid for. */
  leaseUntilMs: number;
  /** Attempts in a row that have not brought it to the state that is wanted. */
  failures: number;
  /** Goes up at each change, so that a copy can be told from an older one. */
  revision: number;
}

/** Where several servers share the records, each one's memory is only a copy of them. */
export interface SharedBook {
  readonly peers: Peers;
  open(service: string): Promise<SharedRemote[]>;
  find(id: string): Promise<SharedRemote | undefined>;
  /** Changes only those fields, and brings back nothing that is gone or wanted gone. Returns it as it then is. */
  change(id: string, changes: Partial<SharedRemote>): Promise<SharedRemote | undefined>;
}

export interface RemoteBook {
  readonly shared?: SharedBook | undefined;
  /** Those that are not yet confirmed gone. */
  open(service: string): Promise<Remote[]>;
  save(remote: Remote): Promise<void>;
}

/** What the gateway can ask of a hosted provider, besides what it asks of any. */
export interface Hosting {
  readonly title: string;
  readonly isConnected: boolean;
  /** What it will give for this, which may be more. Throws if it cannot. */
  shapeFor(asked: Partial<Shape>): Shape;
  /** Throws if the login is malformed or the SDK is missing, or if it is seen to be of another account than open sandboxes. */
  check(login: Login): Promise<void>;
  connect(login: Login | undefined): void;
  /** The sandbox is meant to run, and the provider has failed to start it again. */
  isStranded(id: string): boolean;
  /** Brings the next two up to date with what other servers have done. */
  refresh(): Promise<void>;
  /** Its sandboxes and snapshots that are not yet confirmed gone. */
  readonly openCount: number;
  /** One of them is wanted gone. */
  readonly isEnding: boolean;
}
