/** Volumes on this machine: a folder each. */
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../contract/errors.ts";
import { MIB } from "../contract/units.ts";
import type { Attachment, VolumeStore } from "../contract/volumes.ts";
import { DISK_MOUNT, HOME_MOUNT, ROOT_MOUNT } from "./disk.ts";
import { USER_ID } from "./guest/access.ts";
import type { Step } from "./keeper.ts";
import { removeTree } from "./space/drafts.ts";
import { MEMORY_DIR } from "./state/memory-image.ts";
import { isOutOfSpace, syncToDisk } from "./state/tools.ts";
import { formatAt, type VolumeFormat } from "./volume-formats.ts";

const KEPT = "kept";
const HOME = "/home/user/";

export type MountedVolume = Pick<Attachment, "path" | "readOnly"> & { file: string };

/** In the sandbox's folder. */
export const volumeSource = (index: number): string => `volume-${index}/data`;

/**
 * Renames a file or link that the guest has put on the way to a mount point. A file would fail every boot, and a link
 * could put the volume over the system. This runs as the host's root while no guest does, and never follows a link.
 * The image's own files are left, and so is a link that a saved memory may know of. With an owner, it also makes the
 * folders that are missing, which gVisor would give to root.
 */
const CLEAR_THE_WAY = `set -f
seen=$0 own=$1 IFS=/
for part in $2; do
  seen=$seen/$part own=$own/$part
  if [ ! -L "$seen" ] && [ -d "$seen" ]; then continue; fi
  if [ -L "$seen" ] && [ -d ${MEMORY_DIR} ]; then break; fi
  if [ -L "$own" ] || [ -e "$own" ]; then mv -T --backup=numbered "$seen" "$seen.moved" 2>/dev/null; fi
  [ -n "$3" ] && mkdir "$seen" 2>/dev/null && chown -h "$3" "$seen" || break
done; true`;

function clearTheWay(path: string): Step {
  const walk = path.startsWith(HOME)
    ? [HOME_MOUNT, HOME_MOUNT, path.slice(HOME.length), `${USER_ID}:${USER_ID}`]
    : [ROOT_MOUNT, `${DISK_MOUNT}/upper`, path.slice(1)];
  return ["run", "sh", "-c", CLEAR_THE_WAY, ...walk];
}

/** The caller's mistake, if that is what a failed boot's log tells of. */
export function findBlockedMount(volumes: MountedVolume[], bootLog: string): CorralError | undefined {
  const lines = bootLog.split("\n").filter((line) => /not a directory/i.test(line));
  const blocked = volumes.find(({ path }) => lines.some((line) => line.includes(`${path}\\"`)));
  if (!blocked) return undefined;
  const message = `A volume cannot be mounted at ${blocked.path}: the image has a file there, or on the way. Choose another path.`;
  return new CorralError("invalid_request", message);
}

export function volumeSteps(volumes: MountedVolume[]): Step[] {
  return volumes.flatMap(({ file, path, readOnly }, index) => [
    clearTheWay(path),
    ["mkdir", `volume-${index}`],
    ...formatAt(file).mountSteps(file, `volume-${index}`, readOnly),
  ]);
}

export class Volumes implements VolumeStore {
  readonly #parent: string;
  readonly #format: VolumeFormat;
  readonly #requireDisk: (bytes: number) => void;

  constructor(parent: string, format: VolumeFormat, requireDisk: (bytes: number) => void) {
    this.#format = format;
    this.#parent = parent;
    this.#requireDisk = requireDisk;
    mkdirSync(parent, { recursive: true, mode: 0o700 });
  }

  mountOf({ id, name, path, readOnly }: Attachment): MountedVolume {
    const file = join(this.#parent, id, this.#format.name);
    if (!existsSync(file)) {
      const message = `The files of the volume ${name} are no longer on the server. Delete it, and create it again.`;
      throw new CorralError("volume_not_found", message);
    }
    return { file, path, readOnly };
  }

  ids(): string[] {
    return readdirSync(this.#parent);
  }

  async make(id: string, sizeMib: number): Promise<void> {
    const dir = join(this.#parent, id);
    const file = join(dir, this.#format.name);
    this.#requireDisk(sizeMib * MIB);
    try {
      await this.#format.make(file, sizeMib);
      await syncToDisk(file, dir, this.#parent);
    } catch (cause) {
      await this.remove(id);
      if (!isOutOfSpace(cause)) throw cause;
      throw new CorralError("disk_full", "The host's disk has no room for the volume. Ask for a smaller one.", {
        cause,
      });
    }
  }

  keep(id: string): void {
    if (!this.isKept(id) && existsSync(join(this.#parent, id))) writeFileSync(join(this.#parent, id, KEPT), "");
  }

  isKept(id: string): boolean {
    return existsSync(join(this.#parent, id, KEPT));
  }

  async remove(id: string): Promise<void> {
    // First, so that the sweep finishes a removal that was cut short.
    rmSync(join(this.#parent, id, KEPT), { force: true });
    await removeTree(join(this.#parent, id));
  }
}
