import { z } from "zod";
import { encoding, guestPath, isBase64, timestamp, userName } from "./fields.ts";
import { LIMITS } from "./limits.ts";

export const fileMode = z.int().min(0).max(0o7777).describe("Permission bits as a decimal number: 493 is 0o755.");

export const InlineFile = z
  .strictObject({ path: guestPath, content: z.string(), encoding: encoding.optional(), mode: fileMode.optional() })
  .refine((file) => file.encoding !== "base64" || isBase64(file.content), {
    path: ["content"],
    error: "is not valid base64",
  })
  .meta({ id: "InlineFile" });
export type InlineFile = z.infer<typeof InlineFile>;

export const InlineFiles = z
  .union([
    z.array(InlineFile).max(LIMITS.inlineFiles),
    z
      .record(guestPath, z.string())
      .refine((files) => Object.keys(files).length <= LIMITS.inlineFiles, `at most ${LIMITS.inlineFiles} files`),
  ])
  .describe("Files to write first: a list, or an object from path to text.");
export type InlineFiles = z.infer<typeof InlineFiles>;

export const OutputFile = z
  .union([
    z.object({ path: z.string(), content: z.string(), encoding, size_bytes: z.int() }),
    z.object({ path: z.string(), error: z.string(), message: z.string() }),
  ])
  .meta({ id: "OutputFile" });
export type OutputFile = z.infer<typeof OutputFile>;

export const FileEntry = z
  .object({
    name: z.string(),
    path: z.string().describe("Absolute."),
    type: z.enum(["file", "directory", "symlink", "other"]),
    size_bytes: z.int(),
    mode: fileMode,
    uid: z.int(),
    gid: z.int(),
    modified_at: timestamp,
    link_target: z.string().optional(),
  })
  .meta({ id: "FileEntry" });
export type FileEntry = z.infer<typeof FileEntry>;

export const FileList = z.object({ entries: z.array(FileEntry) });
export type FileList = z.infer<typeof FileList>;

export const ArchiveSummary = z.object({ entries: z.int(), size_bytes: z.int() });
export type ArchiveSummary = z.infer<typeof ArchiveSummary>;

export const FileTarget = z.strictObject({ path: guestPath, user: userName.optional() });
export type FileTarget = z.infer<typeof FileTarget>;

export const MoveRequest = z.strictObject({ from: guestPath, to: guestPath, user: userName.optional() });
export type MoveRequest = z.infer<typeof MoveRequest>;

export const WatchEvent = z
  .union([
    z.object({ type: z.literal("ready") }).describe("Changes from here on are reported."),
    z.object({ type: z.enum(["create", "write", "remove", "chmod"]), path: z.string() }),
    z.object({ type: z.literal("overflow") }).describe("Some changes were missed; list the folder again."),
  ])
  .meta({ id: "WatchEvent" });
export type WatchEvent = z.infer<typeof WatchEvent>;
