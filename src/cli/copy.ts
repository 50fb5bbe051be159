/** Where a copy lands, by the rules of `cp -r`: inside a folder that exists or ends in a slash, else at the name. */
import { stat } from "node:fs/promises";
import { basename, join, posix, sep } from "node:path";
import { type Files, hasCode, type TransferOptions, type TransferSummary } from "../sdk/node.ts";
import { note, printable } from "./output.ts";

const SKIPS_SHOWN = 10;

/** `folder/.` and its like have no name of their own, so their contents are copied. */
const ownName = (name: string) => ([".", "..", "~"].includes(name) ? "" : name);

/** A link to a folder counts as one. */
async function isGuestFolder(files: Files, path: string, options: TransferOptions): Promise<boolean> {
  try {
    const { type } = await files.stat(path, options);
    if (type === "symlink") await files.list(path, options);
    return type === "directory" || type === "symlink";
  } catch (error) {
    if (hasCode(error, "file_not_found", "not_a_directory")) return false;
    throw error;
  }
}

export async function copyIn(files: Files, from: string, to: string, options: TransferOptions) {
  const name = ownName(basename(from));
  const inside = name !== "" && (to.endsWith("/") || (await isGuestFolder(files, to, options)));
  return files.upload(from, inside ? `${to.replace(/\/+$/, "")}/${name}` : to, options);
}

export async function copyOut(files: Files, from: string, to: string, options: TransferOptions) {
  // The name comes from the user's argument, never from the sandbox.
  const name = ownName(posix.basename(from));
  const inside = to.endsWith("/") || to.endsWith(sep) || (await stat(to).catch(() => undefined))?.isDirectory();
  const summary = await files.download(from, inside ? join(to, name) : to, options);
  reportSkipped(summary);
  return summary;
}

function reportSkipped({ skipped }: TransferSummary): void {
  for (const { path, reason } of skipped.slice(0, SKIPS_SHOWN)) note(`skipped ${printable(path)}: ${reason}`);
  if (skipped.length > SKIPS_SHOWN) note(`skipped ${skipped.length - SKIPS_SHOWN} more`);
}
