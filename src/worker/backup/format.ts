/**
 * A backup is a gzipped tar of `backup.json`, then each file's data in pieces named `FILE/OFFSET`, then `SHA256SUMS`,
 * which covers all before it. What no piece covers is zeroes, so a disk's holes take no room and no time.
 */
import { z } from "zod";
import { BackupLabel } from "../../contract/backups.ts";
import { CorralError } from "../../contract/errors.ts";
import { PRESETS } from "../../contract/network.ts";
import { KeptService, MAX_SANDBOX_SERVICES } from "../../contract/sandbox-services.ts";
import { KIB, MIB } from "../../contract/units.ts";
import { DISK_FILE } from "../disk.ts";
import { FOLDERS_ARCHIVE, FOLDERS_FORMAT } from "../folder-disk.ts";

export const FORMAT = 1;
export const MANIFEST_ENTRY = "backup.json";
export const SUMS_ENTRY = "SHA256SUMS";
export const MAX_MANIFEST_BYTES = 16 * MIB;
export const PIECE_BYTES = 4 * MIB;
const BLOCK_BYTES = 4 * KIB;
const MAX_FILES = 32;

/** These are the only names that are ever made into paths. */
const fileName = z.string().regex(/^(disk\.(img|tar)|stand-ins|memory\/(?!manifest\.json$)\w[\w.-]{0,63})$/);
const bytes = z.int().min(0);
/** Null where the thing had gone by the time of the export. */
const fingerprint = z.hash("sha256").nullable();

const Manifest = z
  .object({
    format: z.literal(FORMAT),
    snapshot: BackupLabel,
    disk: z.string().max(32),
    image_sha256: fingerprint,
    configured: z.array(z.enum(PRESETS)),
    needs_system_reset: z.boolean(),
    services: z.array(KeptService).max(MAX_SANDBOX_SERVICES),
    memory: z
      .object({ runsc_crc32: z.int(), init_sha256: fingerprint, token: z.string().regex(/^[0-9a-f]{32}$/) })
      .nullable(),
    files: z.array(z.object({ name: fileName, size_bytes: bytes, crc32: z.int().optional() })).max(MAX_FILES),
    /** The most room that the pieces take once they are unpacked. */
    data_bytes: bytes,
  })
  .refine(({ files }) => new Set(files.map(({ name }) => name)).size === files.length, { path: ["files"] })
  .refine(({ files, memory }) => memory || files.every(({ name }) => !name.includes("/")), { path: ["memory"] })
  .refine(
    ({ files, snapshot, disk }) =>
      files.some(({ name, size_bytes }) =>
        disk === FOLDERS_FORMAT
          ? name === FOLDERS_ARCHIVE
          : name === DISK_FILE && size_bytes === snapshot.heritage.disk_mib * MIB,
      ),
    { path: ["files"] },
  );
export type Manifest = z.infer<typeof Manifest>;

export const roomFor = (sizeBytes: number): number => Math.ceil(sizeBytes / BLOCK_BYTES) * BLOCK_BYTES;

/** As `sha256sum` writes it. */
export const sumLine = (sha256: string, entryName: string): string => `${sha256}  ${entryName}\n`;

export function damaged(because: string, cause?: unknown): CorralError {
  const message = `The file is not a whole Corral backup: ${because}. Nothing was imported. Copy or export it again.`;
  return new CorralError("invalid_backup", message, { cause });
}

/** Refuses to write what an import would refuse to read. */
export function encodeManifest(manifest: Manifest): Buffer {
  const encoded = Buffer.from(JSON.stringify(manifest));
  if (encoded.length <= MAX_MANIFEST_BYTES) return encoded;
  const message = `A backup holds ${MAX_MANIFEST_BYTES / MIB} MiB of services' commands and variables, and this snapshot has more. Remove a service and take another.`;
  throw new CorralError("unsupported", message);
}

/** `verb` is what the user was doing with the backup. */
export function parseManifestAs<Shape>(
  schema: z.ZodType<Shape>,
  text: string,
  { entry, format, verb }: { entry: string; format: number; verb: string },
): Shape {
  let value: { format?: unknown } | null;
  try {
    value = JSON.parse(text);
  } catch (cause) {
    throw damaged(`its ${entry} is not JSON`, cause);
  }
  if (typeof value?.format === "number" && value.format > format) {
    const message = `The backup has format ${value.format}, and this Corral reads only format ${format}. Upgrade Corral, then ${verb} it.`;
    throw new CorralError("unsupported", message);
  }
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw damaged(`its ${entry} is not valid at "${result.error.issues[0]?.path.join(".").slice(0, 100)}"`);
}

export const parseManifest = (text: string): Manifest =>
  parseManifestAs(Manifest, text, { entry: MANIFEST_ENTRY, format: FORMAT, verb: "import" });
