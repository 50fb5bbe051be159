/** Network rules, the audit and secrets. */

/**
 * A rule is a name, a `*.wildcard`, an address or a range, with optional ports, or a preset: `npm`, `pypi`, `apt`,
 * `github`. `allow` is `["public"]` by default, and `deny` always wins.
 */
export type Network = "none" | "public" | { allow?: string[]; deny?: string[] };

export interface Refusal {
  host: string;
  /** Null for a name that was refused at its lookup. */
  port: number | null;
  /** The rule that decided: one of the policy's own, or a reason such as `not-allowed`. */
  rule: string;
  /** Why, and what to do. */
  message: string | null;
}

export interface Connection extends Refusal {
  connectionId: string;
  startedAt: string;
  /** So far, if it is still open. */
  durationMs: number;
  /** What the gate dialled. */
  address: string | null;
  /** `failed` was allowed, but the host could not be reached. */
  verdict: "allowed" | "refused" | "failed";
  /** How many alike connections the entry stands for. */
  count: number;
  sentBytes: number;
  receivedBytes: number;
  /** The names of those that were sent on it. */
  secrets: string[];
}

export interface ConnectionPage {
  /** Newest first. */
  connections: Connection[];
  nextCursor: string | null;
}

export interface SecretInfo {
  name: string;
  hosts: string[];
  /** What a sandbox sees in the variable of that name. */
  placeholder: string;
  createdAt: string;
  updatedAt: string;
}
