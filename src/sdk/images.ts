import type * as wire from "../contract/images.ts";
import type { Receipt } from "../contract/purchase.ts";
import { camelKeys } from "./casing.ts";
import type { Api, Call } from "./http/api.ts";
import { type CallOptions, checkOptions } from "./options.ts";

export interface ImageInfo {
  /** In full, with its registry. */
  name: string;
  /** The digest of its configuration. */
  imageId: string;
  sizeBytes: number;
  /** A sandbox or a snapshot rests on it. */
  inUse: boolean;
  createdAt: string;
}

/**
 * This key's OCI images. A create pulls the one that it lacks, so pulling here only does that ahead of time.
 *
 * @example
 * await new Corral().images.pull("python:3.12");
 */
export class Images {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Always asks the registry. `secret` names a stored secret that holds `USER:PASSWORD`. */
  async pull(image: string, options: CallOptions & { secret?: string } = {}): Promise<ImageInfo> {
    checkOptions("images.pull", options, ["secret", "signal"]);
    return this.#change("POST", { json: { image, secret: options.secret }, signal: options.signal });
  }

  /** Takes an OCI or Docker archive. `name` defaults to the one in it. */
  async load(
    archive: Uint8Array | AsyncIterable<Uint8Array>,
    options: CallOptions & { name?: string } = {},
  ): Promise<ImageInfo> {
    checkOptions("images.load", options, ["name", "signal"]);
    return this.#change("PUT", { body: archive, query: { name: options.name }, signal: options.signal });
  }

  async list(options: CallOptions = {}): Promise<ImageInfo[]> {
    checkOptions("images.list", options, ["signal"]);
    return (await this.#api.json<wire.ImageList>("GET", "/images", options)).images.map(camelKeys);
  }

  /** Removes the name. The files stay for as long as a sandbox or a snapshot rests on them. */
  async remove(name: string, options: CallOptions = {}): Promise<ImageInfo> {
    checkOptions("images.remove", options, ["signal"]);
    return this.#change("DELETE", { query: { name }, signal: options.signal });
  }

  async #change(method: string, call: Call): Promise<ImageInfo> {
    return camelKeys((await this.#api.json<Receipt<wire.ImageInfo>>(method, "/images", call)).data);
  }
}
