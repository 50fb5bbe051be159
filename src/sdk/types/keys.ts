/** API keys and what they may do. */
import type { Network } from "./network.ts";
import type { Isolation } from "./sandboxes.ts";

/** What a key may do. Null is no limit, and `"*"` in a list is everything. */
export interface KeyPolicy {
  categories: string[];
  services: string[];
  /** The most that one call may cost, and the cap of each of its sessions. */
  maxCallCents: number | null;
  dailyLimitCents: number | null;
  monthlyLimitCents: number | null;
  maxSandboxes: number | null;
  /** Of its sandboxes together, as are memory and storage. */
  maxVcpus: number | null;
  maxMemoryMib: number | null;
  maxStorageMib: number | null;
  maxLifetimeMs: number | null;
  maxRequestsPerMinute: number | null;
  /** The weakest that it may ask for. */
  isolation: Isolation;
  /** The widest that it may ask for. */
  network: Network;
  /** Whether its sandboxes may have public ports. With `auto`, only if it may open the whole internet. */
  publicPreviews: "auto" | "allow" | "deny";
  secrets: string[];
  expiresAt: string | null;
}

export interface Account {
  keyName: string;
  owner: boolean;
  state: "active" | "revoked" | "expired";
  createdAt: string;
  /** The UTC month that the totals are for, such as `2026-12`. */
  month: string;
  spentCents: number;
  heldCents: number;
  spentTodayCents: number;
  monthlyLimitCents: number | null;
  dailyLimitCents: number | null;
  /** What a prepaid key has left. */
  balanceCents: number | null;
  /** What can still be held under the tightest limit. Null with no limit. */
  remainingCents: number | null;
  policy: KeyPolicy;
}

export interface IssuedKey extends Account {
  /** The secret, which is shown only this once. */
  key: string;
}
