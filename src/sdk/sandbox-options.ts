import { CorralError } from "../contract/errors.ts";
import { apiOf, Corral } from "./client.ts";
import type { CommandOptions } from "./exec.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, PURCHASE_OPTIONS, type PurchaseOptions, type RepeatOptions } from "./options.ts";
import type { Offsets } from "./process-output.ts";
import type { Command, TerminalSize } from "./types/guest.ts";
import type { Connection, Network } from "./types/network.ts";
import type { Billing, GitSource, Isolation, PreviewSettings } from "./types/sandboxes.ts";
import type { VolumeMount } from "./volumes.ts";
import type { InputFiles } from "./wire.ts";

export interface ConnectOptions extends CallOptions {
  /** `CORRAL_URL` by default. With neither, under Node, the local server, which is started if need be. */
  url?: string;
  /** `CORRAL_API_KEY` by default. With neither, the local server's `default` key. */
  apiKey?: string;
  /** In place of `url` and `apiKey`. */
  client?: Corral;
}

export const CONNECT_OPTIONS = ["url", "apiKey", "client", "signal"] as const;

export function apiFor({ client, url, apiKey }: ConnectOptions): Api {
  if (client && (url !== undefined || apiKey !== undefined)) {
    throw new CorralError("invalid_request", "Pass either `client`, or `url` and `apiKey`, but not both.");
  }
  return apiOf(client ?? new Corral({ url, apiKey }));
}

export interface CreateOptions extends ConnectOptions, PurchaseOptions, Partial<PreviewSettings> {
  /** Caps the whole session, which is paused when it gets there. By default only the key's limit applies. */
  maxCostCents?: number;
  /** `"local"` by default; a hosted one such as `"modal"`; or `"auto"` for the cheapest that will do. */
  service?: string;
  /** What the service must offer. `"local"` keeps the data on this machine. */
  needs?: readonly ("local" | "pause" | "stop" | "snapshot")[];
  /** `"session"` by default. */
  billing?: Billing;
  /** `base` by default; a shipped one such as `browser`; or one of this key's, as `name` or `name:tag`. */
  template?: string;
  /** An OCI image, such as `python:3.12`. It is pulled if this key does not have it. */
  image?: string;
  /** A stored secret that holds `USER:PASSWORD` for its registry. */
  imageSecret?: string;
  /** `"gvisor"` by default. */
  isolation?: Isolation;
  /** 2 by default. */
  vcpus?: number;
  /** 4096 by default. */
  memoryMib?: number;
  /** 10240 by default. */
  diskMib?: number;
  /** At a hosted service: `H100`, or `H100:2`. It needs `maxCostCents`. */
  gpu?: string;
  /** The sandbox ends itself after this. By default an hour for a session and 5 minutes for a one-off. */
  lifetimeMs?: number;
  /** What the end of a session's lifetime does. `"kill"` by default. */
  onTimeout?: "kill" | "pause";
  /** A session with nothing happening for this long is paused until its next request. A minute by default; 0 is never. */
  autoSleepMs?: number;
  /** How long it is kept once it has been paused or stopped. 7 days by default. */
  retentionMs?: number;
  /** Start from this snapshot, by id or name, whose settings become the defaults. */
  snapshot?: string;
  volumes?: readonly VolumeMount[];
  /** Take only the snapshot's files. */
  filesOnly?: boolean;
  /** Variables for every command. */
  env?: Record<string, string>;
  /** Your own labels, returned by `info` and `list`. */
  metadata?: Record<string, string>;
  /** Names of stored secrets. Each becomes a variable that holds a placeholder, which the gate swaps on the way out. */
  secrets?: string[];
  /** A repository to clone first. */
  source?: GitSource;
  /** Files to write first, about 10 MiB in all. Use `sandbox.files` for more. */
  files?: InputFiles;
  /** `"none"` by default. */
  network?: Network;
}

export const PREVIEW_SETTINGS = ["publicPorts", "previewHost", "httpsPorts"] as const;

export const CREATE_OPTIONS = [
  ...["billing", "template", "image", "imageSecret", "isolation", "vcpus", "memoryMib", "diskMib", "gpu", "lifetimeMs"],
  ...["env", "metadata", "secrets", "source", "files", "network", "url", "apiKey", "client"],
  ...["onTimeout", "autoSleepMs", "retentionMs", "snapshot", "filesOnly", "volumes", "service", "needs"],
  ...PREVIEW_SETTINGS,
  ...PURCHASE_OPTIONS,
] as const;

export interface ListSandboxesOptions extends ConnectOptions {
  /** `"all"` includes those that have ended. `"live"` by default. */
  state?: "live" | "all";
  /** For the owner: another key's name, or `"*"` for all. */
  key?: string;
  /** At most this many. All by default. */
  limit?: number;
}

export interface UpdateOptions extends RepeatOptions, Partial<PreviewSettings> {
  /** The session's new cap. Raising it resumes a session that was paused for budget. */
  maxCostCents?: number;
  /** The session's remaining lifetime, counted from now. */
  lifetimeMs?: number;
  /** Replaces the policy, and closes the connections that it no longer allows. */
  network?: Network;
  autoSleepMs?: number;
}

export interface StopOptions extends RepeatOptions {
  /** How long it is kept from now. */
  retentionMs?: number;
}

export interface PauseOptions extends StopOptions {
  /** Save it to the disk before returning, rather than later. */
  toDisk?: boolean;
}

export interface ResumeOptions extends RepeatOptions, Pick<UpdateOptions, "maxCostCents" | "lifetimeMs"> {
  /** If its node is lost, go back to its last save. All since `savedAt` is lost. */
  restore?: boolean;
}

export interface RollbackOptions extends RepeatOptions {
  /** Leave processes, memory and `/tmp` out. */
  filesOnly?: boolean;
}

export interface SnapshotOptions extends StopOptions, RollbackOptions {
  name?: string;
}

export interface ForkOptions
  extends PurchaseOptions,
    Pick<CreateOptions, "lifetimeMs" | "metadata" | "network" | "publicPorts" | "filesOnly"> {
  /** 1 by default, and at most 100. Either all are made, or none. */
  count?: number;
}

export interface ConnectionsOptions extends CallOptions {
  verdict?: Connection["verdict"];
  /** Only those that were open at this time, in ISO 8601, or later. */
  since?: string;
  /** 100 by default, and at most 1000. */
  limit?: number;
  cursor?: string;
}

export interface StartOptions extends CommandOptions {
  /** Keep stdin open for `write`. A terminal's always is. */
  stdin?: boolean;
  /** Run on a terminal of this size. All output then comes as stdout. */
  terminal?: TerminalSize;
}

export interface TerminalOptions extends CommandOptions, Partial<TerminalSize> {
  /** A bash login shell by default. */
  command?: Command;
}

export interface AttachOptions extends CallOptions {
  /** Where to read the output from, as an earlier handle's `offsets` gave it. The start by default. */
  offsets?: Partial<Offsets>;
}
