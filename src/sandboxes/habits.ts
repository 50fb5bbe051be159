/** How a session rests, and what it hands down to its forks and snapshots. */

import { CorralError } from "../contract/errors.ts";
import type { CommandDefaults, CreateParams, SessionExtras } from "../contract/sandboxes.ts";
import type { SandboxRow } from "../store/schema.ts";
import { previewsOf } from "./previews.ts";
import { templateForImage } from "./spec.ts";

export type Habits = Required<Pick<CreateParams, "lifetime_ms" | "on_timeout" | "retention_ms">> &
  Omit<SessionExtras, "annotations" | "header_rules">;

export const habitsOf = (sandbox: SandboxRow): Habits => JSON.parse(sandbox.habits);

export const RESTS = ["requested", "stopped", "timeout", "idle", "moving"] as const;

/** A pause that only a caller ends, unlike one for budget or for a key. */
export interface Rest {
  reason: (typeof RESTS)[number];
  expiresAtMs: number;
  leftMs: number | null;
}

export const isHeld = (sandbox: SandboxRow): boolean => RESTS.some((reason) => reason === sandbox.state_reason);

/** Paused by no wish of its caller's, and woken by any call. */
export const isAsleep = ({ state_reason }: Pick<SandboxRow, "state_reason">): boolean =>
  state_reason === "idle" || state_reason === "moving";

/** Whether passing `expires_at_ms` pauses it, rather than ending it. */
export const pausesOnTimeout = (sandbox: SandboxRow): boolean =>
  sandbox.left_ms === null && habitsOf(sandbox).on_timeout === "pause";

/** Whether a call inside it ends its pause. */
export function resumesOnCall(sandbox: SandboxRow, nowMs: number): boolean {
  if (!habitsOf(sandbox).auto_resume) return false;
  const isDue = pausesOnTimeout(sandbox) && nowMs >= sandbox.expires_at_ms;
  return isDue || sandbox.state_reason === "requested" || sandbox.state_reason === "timeout";
}

export type Heritage = Required<
  Pick<CreateParams, "template" | "isolation" | "vcpus" | "memory_mib" | "disk_mib" | "network" | "secrets" | "env">
> &
  Pick<CreateParams, "preview_host" | "https_ports"> & { defaults?: CommandDefaults | undefined };

/** Public ports are not handed down: a copy is private until someone says otherwise. */
export function heritageOf(sandbox: SandboxRow): Heritage {
  const { template, isolation, vcpus, memory_mib, disk_mib, network, secrets, env } = sandbox;
  const { preview_host, https_ports } = previewsOf(sandbox);
  const parsed = { network: JSON.parse(network), secrets: JSON.parse(secrets), env: JSON.parse(env) };
  return {
    template,
    isolation,
    vcpus,
    memory_mib,
    disk_mib,
    ...parsed,
    preview_host,
    https_ports,
    defaults: JSON.parse(sandbox.defaults),
  };
}

/** A disk fixes its image and its size, and a memory the rest of the shape. All else may be changed. */
export function inherit(
  { defaults: _, ...heritage }: Heritage,
  params: CreateParams,
  withMemory: boolean,
): CreateParams {
  const asked = { ...params, template: params.template ?? templateForImage(params.image), image: undefined };
  const fixed = [
    "template",
    "isolation",
    "disk_mib",
    ...(withMemory ? (["vcpus", "memory_mib"] as const) : []),
  ] as const;
  const changed = fixed.find((field) => (asked[field] ?? heritage[field]) !== heritage[field]);
  if (changed) {
    const way = changed === "vcpus" || changed === "memory_mib" ? ", or take only its files" : "";
    throw new CorralError("invalid_request", `The snapshot has ${changed} ${heritage[changed]}. Leave that out${way}.`);
  }
  const given = Object.entries(asked).filter(([, value]) => value !== undefined);
  return { ...heritage, ...Object.fromEntries(given), env: { ...heritage.env, ...params.env } };
}
