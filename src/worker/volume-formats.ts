/** How a volume's files are kept. Either way they are in `data`, so the guest does not see what lies beside it. */
import { chownSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { MIB } from "../contract/units.ts";
import { formatCommand } from "./disk.ts";
import { USER_ID } from "./guest/access.ts";
import type { Step } from "./keeper.ts";
import { runTool, syncToDisk } from "./state/tools.ts";

const SIZE_FILE = "size";
/** A reader cannot replay the journal that a loss of power has left. If the lock is taken, there is none to replay. */
const REPLAY_JOURNAL = 'flock -n "$0" e2fsck -p -E journal_only "$0" >/dev/null; true';

export interface VolumeFormat {
  /** In the volume's folder. */
  name: string;
  make(path: string, sizeMib: number): Promise<void>;
  mountSteps(path: string, target: string, readOnly: boolean): Step[];
}

function makeData(parent: string): string {
  const data = join(parent, "data");
  mkdirSync(data, { recursive: true });
  chownSync(data, USER_ID, USER_ID);
  return data;
}

/** Its room is taken at once, so that no write to it can later find the host's disk full. */
export const ext4Volume: VolumeFormat = {
  name: "ext4-volume-1.img",
  async make(file, sizeMib) {
    const contents = join(dirname(file), "contents");
    makeData(contents);
    await runTool("fallocate", [`--length=${sizeMib * MIB}`, file]);
    const [program = "", ...flags] = formatCommand();
    await runTool(program, [...flags, "-d", contents, file]);
    rmSync(contents, { recursive: true });
  },
  mountSteps(file, target, readOnly) {
    return [
      ...(readOnly ? [["run", "sh", "-c", REPLAY_JOURNAL, file]] : []),
      [readOnly ? "read-only-disk" : "disk", file, target, "noinit_itable,errors=remount-ro"],
    ];
  },
};

/** For a server without root. The keeper holds it to the bytes in its file `size`. */
export const folderVolume: VolumeFormat = {
  name: "folder-volume-1",
  async make(folder, sizeMib) {
    await syncToDisk(makeData(folder));
    writeFileSync(join(folder, SIZE_FILE), String(sizeMib * MIB), { flush: true });
  },
  mountSteps(folder, target, readOnly) {
    if (readOnly) return [["read-only-folder", folder, target]];
    return [
      ["folder", folder, target],
      ["quota", target, readFileSync(join(folder, SIZE_FILE), "utf8")],
    ];
  },
};

export const formatAt = (path: string): VolumeFormat =>
  basename(path) === folderVolume.name ? folderVolume : ext4Volume;
