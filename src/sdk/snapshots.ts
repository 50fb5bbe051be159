import type * as backups from "../contract/backups.ts";
import type { Account } from "../contract/keys.ts";
import type { Receipt } from "../contract/purchase.ts";
import type * as wire from "../contract/state.ts";
import { chunksOf, type Data, toWebStream } from "./bytes.ts";
import { camelKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, checkName, checkOptions } from "./options.ts";
import { platform } from "./platform.ts";
import type { SnapshotInfo } from "./types/sandboxes.ts";

export interface ListSnapshotsOptions extends CallOptions {
  /** Only those taken from this sandbox. */
  sandboxId?: string;
  /** For the owner: another key's name, or `"*"` for all. */
  key?: string;
}

export interface ImportSnapshotOptions extends CallOptions {
  /** By default the name that it was exported under. */
  name?: string;
  /** The key that gets it and pays for it. By default this client's. */
  key?: string;
  retentionMs?: number;
}

export interface ImportedSnapshot extends SnapshotInfo {
  /** What could not be carried over as it was, and why. */
  warnings: string[];
}

const routeOf = (snapshot: string) => `/snapshots/${checkName("snapshot", snapshot)}`;

/** Those that `sandbox.snapshot()` took, by id or by name. `Sandbox.create({ snapshot })` starts from one. */
export class Snapshots {
  readonly #api: Api;
  readonly #asOwner: Api;

  constructor(api: Api, asOwner: Api) {
    this.#api = api;
    this.#asOwner = asOwner;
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

  /** Writes a backup to a file on this machine, which appears only once it is whole. */
  async export(snapshot: string, localPath: string, options: CallOptions = {}): Promise<{ sizeBytes: number }> {
    checkOptions("snapshots.export", options, ["signal"]);
    const disk = await platform.localDisk();
    return { sizeBytes: await disk.saveBackup(await this.exportStream(snapshot, options), localPath) };
  }

  /** A backup's bytes. The stream fails if they are cut short. */
  async exportStream(snapshot: string, options: CallOptions = {}): Promise<ReadableStream<Uint8Array>> {
    checkOptions("snapshots.exportStream", options, ["signal"]);
    const reply = await this.#api.open("GET", `${routeOf(snapshot)}/export`, options);
    return toWebStream(reply.chunks(), () => reply.cancel());
  }

  /** Makes a snapshot from a backup: the path of a file on this machine, or its bytes. For the owner. */
  async import(backup: Data, options: ImportSnapshotOptions = {}): Promise<ImportedSnapshot> {
    checkOptions("snapshots.import", options, ["name", "key", "retentionMs", "signal"]);
    if (typeof backup === "string") {
      return (await platform.localDisk()).withContent(backup, (content) => this.import(content, options));
    }
    const { name, retentionMs: retention_ms, signal } = options;
    // The local owner's key makes the call, but the snapshot is for the key that this client creates with.
    const key = options.key ?? (await this.#api.json<Account>("GET", "/account", { signal })).key_name;
    const call = { query: { name, key, retention_ms }, body: chunksOf(backup), signal };
    const receipt = await this.#asOwner.json<Receipt<backups.ImportedSnapshot>>("POST", "/snapshots/import", call);
    return camelKeys(receipt.data);
  }

  /** Sandboxes that were made from it are not touched. */
  async remove(snapshot: string, options: CallOptions = {}): Promise<SnapshotInfo> {
    checkOptions("snapshots.remove", options, ["signal"]);
    return camelKeys((await this.#api.json<Receipt<wire.SnapshotInfo>>("DELETE", routeOf(snapshot), options)).data);
  }
}
