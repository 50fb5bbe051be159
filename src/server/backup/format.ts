/**
 * A backup of an installation is a gzipped tar like a snapshot's: `installation.json`, then each part in pieces named
 * `PART/OFFSET`, then `SHA256SUMS`. A part is itself a tar of GNU's, which keeps holes, owners, links and attributes.
 */
import { z } from "zod";
import { CorralError } from "../../contract/errors.ts";
import { CREDENTIALS_FILE } from "../../contract/local.ts";
import { AUTHORITY_FILE } from "../../gate/intercept/authority.ts";
import { damaged, parseManifestAs } from "../../worker/backup/format.ts";
import { IDENTITY_FILE } from "../home-files.ts";
import { rootlessUid } from "../rootless.ts";

export const FORMAT = 1;
export const MANIFEST_ENTRY = "installation.json";
export const HOME_PART = "home.tar";
export const partOfAsset = (name: string): string => `${name}.tar`;

/** Those of the home's own files that belong to the installation, and not to one run of it or to this machine's clients. */
export const HOME_FILES = [
  "config.toml",
  "prices.toml",
  "sellers.toml",
  AUTHORITY_FILE,
  CREDENTIALS_FILE,
  IDENTITY_FILE,
];

const absolutePath = z.string().startsWith("/");

const Asset = z.object({
  name: z.string().regex(/^\w[\w.-]*-[0-9a-f]{12}$/),
  fingerprint: z.hash("sha256"),
  is_included: z.boolean(),
});
export type Asset = z.infer<typeof Asset>;

const Manifest = z.object({
  format: z.literal(FORMAT),
  corral_version: z.string(),
  created_at: z.iso.datetime(),
  /** Where these were. Records in the backup name paths under them. */
  home: absolutePath,
  assets_dir: absolutePath,
  /** Its files' owners are then a user namespace's. */
  is_rootless: z.boolean(),
  assets: z.array(Asset),
});
export type Manifest = z.infer<typeof Manifest>;

export const isRootless = (): boolean => rootlessUid() !== undefined;

export function parseManifest(name: string | undefined, content: Buffer | undefined): Manifest {
  if (name === "backup.json") {
    throw new CorralError("invalid_backup", "That file is one snapshot. Import it with `corral snapshots import`.");
  }
  if (name !== MANIFEST_ENTRY) throw damaged(`it does not start with ${MANIFEST_ENTRY}`);
  return parseManifestAs(Manifest, String(content), { entry: MANIFEST_ENTRY, format: FORMAT, verb: "restore" });
}
