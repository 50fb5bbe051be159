import { z } from "zod";
import type { Bytes } from "./computer.ts";
import { CorralError } from "./errors.ts";
import { timestamp } from "./fields.ts";
import type { Network } from "./network.ts";
import { secretName } from "./secrets.ts";

export const imageName = z.string().max(500).describe("An OCI image, such as python:3.12 or example.com/team/app:1.");
export const imageSecret = secretName.describe("A stored secret that holds USER:PASSWORD for the image's registry.");

export const PullRequest = z.strictObject({ image: imageName, secret: imageSecret.optional() });
export type PullRequest = z.infer<typeof PullRequest>;

export const ImageInfo = z
  .object({
    name: z.string().describe("In full, with its registry."),
    image_id: z.string().describe("The digest of its configuration."),
    size_bytes: z.int().describe("What it counts for against its key's storage and the server's limit."),
    in_use: z.boolean().describe("A sandbox or a snapshot rests on it."),
    created_at: timestamp.describe("When it was pulled or loaded."),
  })
  .meta({ id: "Image" });
export type ImageInfo = z.infer<typeof ImageInfo>;

export const ImageList = z.object({ images: z.array(ImageInfo) });
export type ImageList = z.infer<typeof ImageList>;

/** `USER:PASSWORD`, and the rules for where it may be sent. */
export interface Login {
  value: string;
  hosts: string[];
}

/** Who is to have an image, and how much more it may store. Null is no limit. */
export interface Recipient {
  tenant: string;
  roomMib: number | null;
}

export interface Pull extends Recipient {
  name: string;
  /** All that may be dialled. */
  network: Network;
  login: Login | undefined;
  /** Goes without a login that is for another registry, as where a build names several images. */
  mayOmitLogin: boolean;
  /** Leaves the registry alone if the tenant has an image of this name. */
  onlyIfMissing: boolean;
}

/** A provider's images. Each tenant has names of its own; where the tenant is undefined, all of them are meant. */
export interface Images {
  pull(pull: Pull, signal: AbortSignal): Promise<ImageInfo>;
  load(recipient: Recipient, name: string | undefined, archive: Bytes, signal: AbortSignal): Promise<ImageInfo>;
  list(tenant: string | undefined): Promise<ImageInfo[]>;
  remove(tenant: string | undefined, name: string): Promise<ImageInfo>;
}

export const noSuchImage = (name: string) =>
  new CorralError(
    "image_not_found",
    `This key has no image ${name}. Pull or load it; \`corral images list\` shows the rest.`,
  );
