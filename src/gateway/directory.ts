/** Sandboxes as their records alone describe them, for edges that filter them or that keep annotations. */

import type { Key } from "../billing/index.ts";
import { LOCAL } from "../contract/hosted.ts";
import type { Network } from "../contract/network.ts";
import type { PreviewSettings } from "../contract/previews.ts";
import type { SandboxInfo } from "../contract/sandboxes.ts";
import {
  annotationsOf,
  attachmentsOf,
  type Habits,
  habitsOf,
  isAsleep,
  isHeld,
  listSandboxes,
  pausesOnTimeout,
  previewsOf,
  type Sandbox,
  type SandboxQuery,
  shownState,
} from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { ownSandbox } from "./lookup.ts";
import { keepPace } from "./path.ts";
import { isPorter } from "./porters.ts";

const PAGE = 200;

export interface Profile extends Pick<SandboxInfo, "template" | "vcpus" | "memory_mib" | "disk_mib" | "metadata"> {
  id: string;
  /** One that is only asleep is running, and one whose time is up is as its timeout will leave it. */
  state: SandboxInfo["state"];
  /** Only a caller's resume brings it back, and meanwhile its retention runs. */
  isResting: boolean;
  network: Network;
  previews: PreviewSettings;
  volumes: { name: string; path: string }[];
  createdAtMs: number;
  expiresAtMs: number;
  habits: Habits;
  annotations: Record<string, unknown>;
}

export type Ending = "close" | "pause";

function stateAt(sandbox: Sandbox, nowMs: number): Profile["state"] {
  const { state, expires_at_ms } = sandbox;
  if (state === "creating" || state === "ended") return state;
  if (nowMs >= expires_at_ms) return pausesOnTimeout(sandbox) ? "paused" : "ended";
  return isAsleep(sandbox) ? "running" : shownState(sandbox);
}

function profileOf(sandbox: Sandbox, nowMs: number): Profile {
  const { id, template, vcpus, memory_mib, disk_mib } = sandbox;
  return {
    ...{ id, template, vcpus, memory_mib, disk_mib },
    state: stateAt(sandbox, nowMs),
    isResting: isHeld(sandbox) && sandbox.left_ms !== null,
    metadata: JSON.parse(sandbox.metadata),
    network: JSON.parse(sandbox.network),
    previews: previewsOf(sandbox),
    volumes: attachmentsOf(sandbox).map(({ name, path }) => ({ name, path })),
    createdAtMs: sandbox.created_at_ms,
    expiresAtMs: sandbox.expires_at_ms,
    habits: habitsOf(sandbox),
    annotations: annotationsOf(sandbox),
  };
}

export class Directory {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  /** The longest that this server lets a sandbox of its own run, and rest. */
  get limits(): { maxLifetimeMs: number; maxRetentionMs: number } {
    return serviceOf(this.#context, LOCAL).provider.capabilities;
  }

  /** No rate refuses an ending, so none refuses the look that comes `before` one, unless there is nothing to end. */
  async profile(key: Key, sandboxId: string, before?: Ending): Promise<Profile> {
    if (!before) await keepPace(this.#context, key);
    const profile = profileOf(await ownSandbox(this.#context, key, sandboxId), this.#context.nowMs());
    if (before && (profile.state === "ended" || (before === "pause" && profile.isResting)))
      await keepPace(this.#context, key);
    return profile;
  }

  /** The key's live ones but for porters, read a page at a time so that other requests get their turn. */
  async *profiles(key: Key, { order, cursor }: Pick<SandboxQuery, "order" | "cursor">): AsyncGenerator<Profile> {
    await keepPace(this.#context, key);
    for (; ; await new Promise(setImmediate)) {
      const page = await listSandboxes(this.#context.store.db, key.id, { state: "live", order, cursor, limit: PAGE });
      for (const sandbox of page)
        if (!isPorter(annotationsOf(sandbox))) yield profileOf(sandbox, this.#context.nowMs());
      if (page.length < PAGE) return;
      cursor = page.at(-1)?.id;
    }
  }
}
