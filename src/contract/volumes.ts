/** Disks that outlive sandboxes. */
import { z } from "zod";
import { cents, plainName, sandboxId, timestamp } from "./fields.ts";

export const volumeName = plainName;

const SYSTEM_PATH = /^\/((proc|sys|dev|tmp|etc|usr|bin|sbin|lib|lib64|\.corral)(\/|$)|home(\/user)?$)/;

export const VolumeMount = z.strictObject({
  name: volumeName,
  path: z
    .string()
    .max(200)
    .overwrite((path) => path.trim().replace(/\/+$/, ""))
    .regex(
      /^(\/(?!\.\.?(\/|$))[\w.@+-]+)+$/,
      "must be an absolute path of letters, digits, dots, dashes and underscores",
    )
    .refine((path) => !SYSTEM_PATH.test(path), "must not be the home itself or a folder of the system. Try /mnt/data")
    .optional()
    .describe("`/mnt/NAME` by default."),
  read_only: z.boolean().optional(),
});
export type VolumeMount = z.infer<typeof VolumeMount>;

export const VolumeRequest = z.strictObject({
  name: volumeName.describe("Unique among the key's volumes."),
  size_mib: z
    .int()
    .min(16)
    .max(2 ** 24)
    .describe("All of it is reserved on the host, and billed."),
});
export type VolumeRequest = z.infer<typeof VolumeRequest>;

export const VolumeInfo = z
  .object({
    volume_id: z.string(),
    name: z.string(),
    key_name: z.string(),
    size_mib: z.int(),
    mounted_by: z.array(sandboxId),
    created_at: timestamp,
    cost_cents: cents.describe("For its storage so far."),
    unbilled_cents: cents,
  })
  .meta({ id: "Volume" });
export type VolumeInfo = z.infer<typeof VolumeInfo>;

export const VolumeList = z.object({ volumes: z.array(VolumeInfo) });
export type VolumeList = z.infer<typeof VolumeList>;

/** A mount as a sandbox has it. */
export interface Attachment {
  id: string;
  name: string;
  path: string;
  readOnly: boolean;
}

export interface VolumeStore {
  /** It appears whole or not at all. */
  make(id: string, sizeMib: number): Promise<void>;
  /** Notes beside its files that it has been recorded, and so may hold data. */
  keep(id: string): void;
  isKept(id: string): boolean;
  remove(id: string): Promise<void>;
  /** Unfinished ones too. */
  ids(): string[] | Promise<string[]>;
}
