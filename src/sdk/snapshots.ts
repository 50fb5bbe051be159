import { CorralError } from "../contract/errors.ts";
import type { Receipt } from "../contract/purchase.ts";
import type * as wire from "../contract/state.ts";
import { camelKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, checkOptions } from "./options.ts";
import type { SnapshotInfo } from "./types.ts";

export interface ListSnapshotsOptions extends CallOptions {
  /** Only those taken from this sandbox. */
  sandboxId?: string;
  /** For the owner: another key's name, or `"*"` for all. */
  key?: string;
}

function routeOf(snapshot: string): string {
  if (typeof snapshot === "string" && /^\s*[a-z0-9][\w.-]*\s*$/i.test(snapshot)) return `/snapshots/${snapshot.trim()}`;
  throw new CorralError("invalid_request", `"${String(snapshot)}" is not a snapshot's id or name.`);
}

/** Those that `sandbox.snapshot()` took, by id or by name. `Sandbox.create({ snapshot })` starts from one. */
export class Snapshots {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Newest first. */
  async list(options: ListSnapshotsOptions = {}): Promise<SnapshotInfo[]> {
    checkOptions("snapshots.list", options, ["sandboxId", "key", "signal"]);
    const { sandboxId: sandbox_id, key, signal } = options;
    const found: SnapshotInfo[] = [];
    let cursor: string | undefined;
    do {
      const page = await this.#api.json<wire.SnapshotList>("GET", "/snapshots", {
        query: { sandbox_id, key, cursor },
        signal,
      });
      found.push(...page.snapshots.map(camelKeys));
      cursor = page.next_cursor ?? undefined;
    } while (cursor !== undefined);
    return found;
  }

  async get(snapshot: string, options: CallOptions = {}): Promise<SnapshotInfo> {
    checkOptions("snapshots.get", options, ["signal"]);
    return camelKeys(await this.#api.json<wire.SnapshotInfo>("GET", routeOf(snapshot), options));
  }

  /** Sandboxes that were made from it are not touched. */
  async remove(snapshot: string, options: CallOptions = {}): Promise<SnapshotInfo> {
    checkOptions("snapshots.remove", options, ["signal"]);
    return camelKeys((await this.#api.json<Receipt<wire.SnapshotInfo>>("DELETE", routeOf(snapshot), options)).data);
  }
}
