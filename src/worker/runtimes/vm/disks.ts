/** What a virtual machine has for disks. The host makes them as files, and never mounts or reads one. */
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { CorralError, messageOf } from "../../../contract/errors.ts";
import { KIB, MIB } from "../../../contract/units.ts";
import { DISK_FILE, formatCommand } from "../../disk.ts";
import type { Step } from "../../keeper.ts";
import { bytesOnDisk } from "../../space/du.ts";
import { isOutOfSpace, runTool } from "../../state/tools.ts";
import { commandIn, IN_ROOT, KIT, type Kit } from "./kit.ts";
import type { Drive } from "./monitor.ts";

/**
 * One sparse file, with ext4 after a gap that the guest cannot reach. So there is no file system where the host would
 * look for one, even if the file is passed off as another tier's.
 */
export const VM_DISK_FORMAT = "ext4-vm-1";
const GAP_BYTES = 128 * KIB;
export const OWN_DRIVE: Drive = { path: DISK_FILE, offsetBytes: GAP_BYTES, isWritable: true };

/** It lies beside the folder that it is an image of, and goes with it. */
const LAYER_IMAGE = "vm-1.erofs";
const MAX_HOLES_MIB = 256;

export function formatStep(diskMib: number): Step {
  const command = formatCommand().map((word, index, all) =>
    all[index - 1] === "-E" ? `${word},offset=${GAP_BYTES}` : word,
  );
  return ["run", ...command, DISK_FILE, `${(diskMib * MIB - GAP_BYTES) / KIB}k`];
}

/** Under a lock, since other servers may share the folder. */
const MAKE_ONCE =
  'image=$0; [ -e "$image" ] || { "$@" && sync "$image.new" && mv "$image.new" "$image"; } || { rm -f "$image.new"; false; }';
const underWay = new Map<string, Promise<void>>();

async function makeLayerImage(kit: Kit, layerDir: string, path: string, requireDisk: (bytes: number) => void) {
  const bytes = (await bytesOnDisk([layerDir])).get(layerDir) ?? 0;
  // An image has no holes, and the tenant has paid for none of their room.
  const holeBytes = Number.parseInt(await runTool("du", ["--summarize", "--bytes", "--", layerDir]), 10) - bytes;
  if (holeBytes > MAX_HOLES_MIB * MIB) {
    const message = `A VM cannot start from an image or a layer whose sparse files have over ${MAX_HOLES_MIB} MiB of holes.`;
    throw new CorralError("unsupported", `${message} Make those files in the sandbox, or use gvisor isolation.`);
  }
  requireDisk(bytes + Math.max(holeBytes, 0));
  // Whiteouts and the overlay's attributes are copied as they are, and links are never followed.
  const mkfs = [...commandIn(join(kit.dir, KIT.root), IN_ROOT.mkfs), "--quiet", "-b4096", `${path}.new`, layerDir];
  try {
    await runTool("flock", [dirname(path), "sh", "-c", MAKE_ONCE, path, ...mkfs]);
  } catch (cause) {
    const code = isOutOfSpace(cause) ? "disk_full" : "sandbox_unavailable";
    const message = `The image could not be made into a VM's disk (${messageOf(cause).slice(-200)}).`;
    throw new CorralError(code, `${message} Check the host's free space, or use gvisor isolation.`, { cause });
  }
}

export const hasLayerImage = (layerDir: string): boolean => existsSync(join(dirname(layerDir), LAYER_IMAGE));

/** A read-only file system with the files of an image or of one layer. It is made at its first use. */
export async function layerImage(kit: Kit, layerDir: string, requireDisk: (bytes: number) => void): Promise<string> {
  const path = join(dirname(layerDir), LAYER_IMAGE);
  if (existsSync(path)) return path;
  const making =
    underWay.get(path) ?? makeLayerImage(kit, layerDir, path, requireDisk).finally(() => underWay.delete(path));
  underWay.set(path, making);
  await making;
  return path;
}
