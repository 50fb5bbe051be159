/** Conversions between the API's shapes and the SDK's that take more than renaming keys. */
import type * as commands from "../contract/commands.ts";
import { CorralError } from "../contract/errors.ts";
import type { InlineFile } from "../contract/files.ts";
import type { Receipt } from "../contract/purchase.ts";
import type * as sandboxes from "../contract/sandboxes.ts";
import { type Content, toBase64, toBytes } from "./bytes.ts";
import { camelKeys } from "./casing.ts";
import { checkOptions } from "./options.ts";
import type { ProcessInfo } from "./types/guest.ts";
import type { Charge } from "./types/money.ts";
import type { SandboxInfo } from "./types/sandboxes.ts";

export interface InputFile {
  path: string;
  content: Content;
  /** Permission bits, such as `0o755`. */
  mode?: number;
}

/** Files to write first: an object from path to content, or a list. */
export type InputFiles = Record<string, Content> | readonly InputFile[];

export function listFiles(files: InputFiles = []): InputFile[] {
  if (typeof files !== "object" || files === null) {
    throw new CorralError("invalid_request", "files must be an object from path to content, or a list.");
  }
  if (!Array.isArray(files)) return Object.entries(files).map(([path, content]) => ({ path, content }));
  for (const file of files) checkOptions<InputFile>("A file", file, ["path", "content", "mode"]);
  return files;
}

export function inlineFiles(files: InputFiles | undefined): InlineFile[] | undefined {
  if (files === undefined) return undefined;
  return listFiles(files).map(({ path, content, mode }) =>
    typeof content === "string"
      ? { path, content, mode }
      : { path, content: toBase64(toBytes(content)), encoding: "base64", mode },
  );
}

export function chargeOf(receipt: Receipt<unknown>): Charge {
  return { chargedCents: receipt.charged_cents, transactionId: receipt.transaction_id };
}

export function processInfoOf(info: commands.ProcessInfo): ProcessInfo {
  return { ...camelKeys(info), exit: info.exit && camelKeys(info.exit) };
}

export function sandboxInfoOf(info: sandboxes.SandboxInfo): SandboxInfo {
  return { ...camelKeys(info), volumes: info.volumes.map((mount) => ({ ...mount, readOnly: mount.read_only })) };
}
