/**
 * Lays a copy of a running home out in a folder, where nothing changes it. What never changes is hard-linked, and
 * disks are copied while their guests are held still. It knows folders, and no disk's format.
 */
import { copyFileSync, existsSync, mkdirSync, readdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { hasCode } from "../../contract/errors.ts";
import type { Box } from "../box.ts";
import { type BoxRecord, writeRecord } from "../box-record.ts";
import { LAYERS_FOLDER } from "../layers/store.ts";
import type { BoxSettings } from "../settings.ts";
import { DRAFT, removeTree } from "../space/drafts.ts";
import { bytesOnDisk } from "../space/du.ts";
import { runTool, syncFileSystem } from "../state/tools.ts";
import { volumeSource } from "../volumes.ts";

/** Named apart, since `-a` alone lets a failure to copy attributes pass, and they mark a layer's replaced folders. */
const EXACTLY = ["-a", "--preserve=xattr", "-T"];
const WHOLE_FOLDERS = [LAYERS_FOLDER, "images/roots", "trust"];
const IMAGE_NAMES = "images/names.json";
const VOLUME_TRIES = 3;

/** What the database has a record of. Anything else in those folders is unfinished, or on its way out. */
export type Recorded = Record<"sandboxes" | "snapshots" | "volumes", string[]>;

export class Staging {
  readonly #settings: BoxSettings;
  readonly #boxes: ReadonlyMap<string, Box>;
  readonly #dir: string;

  constructor(settings: BoxSettings, boxes: ReadonlyMap<string, Box>, dir: string) {
    this.#settings = settings;
    this.#boxes = boxes;
    this.#dir = dir;
  }

  /** Adds whatever it does not have yet. */
  async add(recorded: Recorded, signal: AbortSignal): Promise<void> {
    const { home } = this.#settings;
    const take = async (folder: string, names: string[], copy: (from: string, to: string) => Promise<unknown>) => {
      mkdirSync(join(this.#dir, folder), { recursive: true, mode: 0o700 });
      for (const name of names) {
        signal.throwIfAborted();
        const [from, to] = [join(home, folder, name), join(this.#dir, folder, name)];
        if (existsSync(to) || !existsSync(from)) continue;
        await copy(from, to).catch(async (error: unknown) => {
          await removeTree(to);
          // It was deleted meanwhile.
          if (existsSync(from) && !hasCode(error, "sandbox_ended")) throw error;
        });
      }
    };
    const link = (from: string, to: string) => runTool("cp", [...EXACTLY, "--link", "--", from, to]);
    await take("snapshots", recorded.snapshots, link);
    await take("sandboxes", recorded.sandboxes, (from, to) => this.#copyBox(basename(from), to));
    await take("volumes", recorded.volumes, (from, to) => this.#copyVolume(from, to));
    // Last, so that they cover all that the others rest on.
    for (const folder of WHOLE_FOLDERS.filter((each) => existsSync(join(home, each)))) {
      const names = readdirSync(join(home, folder)).filter((name) => !name.startsWith(DRAFT) && !name.endsWith(".new"));
      await take(folder, names, link);
    }
    if (existsSync(join(home, IMAGE_NAMES))) copyFileSync(join(home, IMAGE_NAMES), join(this.#dir, IMAGE_NAMES));
  }

  async #copyBox(id: string, to: string): Promise<void> {
    const box = this.#boxes.get(id);
    if (!box) return;
    const { body } = box;
    const copy = async (withMemory: boolean) => {
      await removeTree(to);
      mkdirSync(to, { mode: 0o700 });
      return body.copyInto(to, { withMemory, toKeep: true });
    };
    // Saving memory cuts a guest's connections, which only a paused one can spare. A volume is copied at another instant.
    const hasMemory =
      (!box.isAlive || box.pausedAtMs <= Date.now()) &&
      body.record.volumes.length === 0 &&
      box.condition.memory !== "none";
    const withoutMemory = (error: unknown) => (hasCode(error, "sandbox_ended") ? Promise.reject(error) : copy(false));
    const { cgroup: _, ...record } = await (hasMemory ? copy(true).catch(withoutMemory) : copy(false));
    // With no control group in its record, no restored copy can ever freeze or kill the original. See `rehome`.
    writeRecord(to, { ...record, booted: false, pastCpuUs: body.cpuUs() } as BoxRecord);
  }

  #writerOf(volumeDir: string): { box: Box; index: number } | undefined {
    for (const box of this.#boxes.values()) {
      const index = box.body.record.volumes.findIndex(
        ({ file, readOnly }) => basename(dirname(file)) === basename(volumeDir) && !readOnly,
      );
      if (index >= 0 && box.isAlive) return { box, index };
    }
    return undefined;
  }

  async #copyVolume(from: string, to: string): Promise<void> {
    this.#settings.requireDisk((await bytesOnDisk([from])).get(from) ?? 0);
    const copy = ["cp", ...EXACTLY, "--reflink=auto", "--sparse=always", "--", from, to];
    for (let tries = 1; ; tries++) {
      const writer = this.#writerOf(from);
      try {
        await removeTree(to);
        if (writer) {
          return await writer.box.body.withFilesStill(async (stage) => {
            await syncFileSystem(join(stage, dirname(volumeSource(writer.index))));
            await runTool("env", copy);
          });
        }
        // A sandbox that comes to write a disk waits for this lock, and one that is leaving it is waited for.
        const disk = readdirSync(from).find((name) => name.endsWith(".img"));
        await runTool("env", [...(disk ? ["flock", "--shared", "--timeout=10", join(from, disk)] : []), ...copy]);
        if (disk || !this.#writerOf(from)) return;
        throw new Error(`the volume ${basename(from)} was mounted while it was being copied`);
      } catch (error) {
        if (tries === VOLUME_TRIES || !existsSync(from)) throw error;
      }
    }
  }
}
