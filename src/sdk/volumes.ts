import type { Receipt } from "../contract/purchase.ts";
import type * as wire from "../contract/volumes.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, checkName, checkOptions, REPEAT_OPTIONS, type RepeatOptions } from "./options.ts";

export interface VolumeMount {
  name: string;
  /** `/mnt/NAME` by default. */
  path?: string;
  readOnly?: boolean;
}

export interface VolumeInfo {
  volumeId: string;
  name: string;
  keyName: string;
  sizeMib: number;
  /** The ids of the sandboxes that have it. */
  mountedBy: string[];
  createdAt: string;
  /** For its storage so far. */
  costCents: number;
  unbilledCents: number;
}

export interface CreateVolumeOptions extends RepeatOptions {
  /** All of it is reserved, and billed until the volume is removed. */
  sizeMib: number;
}

export interface ListVolumesOptions extends CallOptions {
  /** For the owner: another key's name, or `"*"` for all. */
  key?: string;
}

/** What is not a list of objects is passed on as it is, for the server to name the fault. */
export const wireMounts = (mounts: unknown): unknown =>
  Array.isArray(mounts) ? mounts.map((mount) => (mount instanceof Object ? snakeKeys(mount) : mount)) : mounts;

/** Disks that outlive sandboxes. `Sandbox.create({ volumes })` mounts them. */
export class Volumes {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  async create(name: string, options: CreateVolumeOptions): Promise<VolumeInfo> {
    checkOptions("volumes.create", options, ["sizeMib", ...REPEAT_OPTIONS]);
    const { signal, ...fields } = options;
    const call = { json: { name, ...snakeKeys(fields) }, signal };
    return camelKeys((await this.#api.json<Receipt<wire.VolumeInfo>>("POST", "/volumes", call)).data);
  }

  async list(options: ListVolumesOptions = {}): Promise<VolumeInfo[]> {
    checkOptions("volumes.list", options, ["key", "signal"]);
    const call = { query: { key: options.key }, signal: options.signal };
    return (await this.#api.json<wire.VolumeList>("GET", "/volumes", call)).volumes.map(camelKeys);
  }

  /** Deletes it and its files, by name or id. No sandbox may have it. */
  async remove(volume: string, options: CallOptions = {}): Promise<VolumeInfo> {
    checkOptions("volumes.remove", options, ["signal"]);
    const route = `/volumes/${checkName("volume", volume)}`;
    return camelKeys((await this.#api.json<Receipt<wire.VolumeInfo>>("DELETE", route, options)).data);
  }
}
