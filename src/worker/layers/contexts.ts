import {
  createReadStream,
  existsSync,
  mkdirSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
} from "node:fs";
import { rm } from "node:fs/promises";
import { basename, join } from "node:path";
import type { Bytes } from "../../contract/computer.ts";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { ContextStore } from "../../contract/layers.ts";
import { TEMPLATE_LIMITS } from "../../contract/templates.ts";
import { DAY_MS, MIB } from "../../contract/units.ts";
import { decompressed, saveBytes } from "../images/streams.ts";
import type { BoxSettings } from "../settings.ts";

export const CONTEXTS_FOLDER = "contexts";
/** The host's free space is asked for this far ahead. */
const DISK_STEP_BYTES = 16 * MIB;
/** What a file counts for at least, so that their number is bounded too. */
export const LEAST_BYTES = MIB;

export class Contexts implements ContextStore {
  readonly #dir: string;
  readonly #requireDisk: BoxSettings["requireDisk"];

  constructor({ home, requireDisk }: BoxSettings) {
    this.#dir = join(home, CONTEXTS_FOLDER);
    this.#requireDisk = requireDisk;
    mkdirSync(this.#dir, { recursive: true, mode: 0o700 });
    for (const { path } of this.#files("")) if (basename(path).includes(".draft")) rmSync(path);
  }

  async put(tenant: string, givenId: string | undefined, archive: Bytes): Promise<{ id: string; sizeBytes: number }> {
    const draft = this.#pathOf(tenant, newId("draft"));
    let [sizeBytes, clearedBytes] = [0, 0];
    const spend = (bytes: number) => {
      sizeBytes += bytes;
      if (sizeBytes > TEMPLATE_LIMITS.contextBytes) {
        const message = `A build's context may be at most ${TEMPLATE_LIMITS.contextBytes / MIB} MiB, unpacked.`;
        throw new CorralError("body_too_large", `${message} Leave files out with .dockerignore.`);
      }
      if (sizeBytes <= clearedBytes) return;
      this.#makeRoom(tenant);
      this.#requireDisk(DISK_STEP_BYTES);
      clearedBytes = sizeBytes + DISK_STEP_BYTES;
    };
    try {
      const digest = await saveBytes(decompressed(archive), draft, spend);
      const id = givenId ?? digest.replace("sha256:", "");
      renameSync(draft, this.#pathOf(tenant, id));
      return { id, sizeBytes };
    } catch (cause) {
      if (!(cause as NodeJS.ErrnoException).code?.startsWith("Z_")) throw cause;
      throw new CorralError("invalid_request", `The context is damaged (${messageOf(cause)}). Send it again.`);
    } finally {
      rmSync(draft, { force: true });
    }
  }

  async has(tenant: string, id: string): Promise<boolean> {
    if (!existsSync(this.#pathOf(tenant, id))) return false;
    utimesSync(this.#pathOf(tenant, id), new Date(), new Date());
    return true;
  }

  async *read(tenant: string, id: string): AsyncGenerator<Uint8Array> {
    if (!(await this.has(tenant, id))) {
      throw new CorralError("invalid_request", `This key has no context ${id}. Upload it, then build again.`);
    }
    yield* createReadStream(this.#pathOf(tenant, id), { highWaterMark: MIB });
  }

  remove(tenant: string, id: string): Promise<void> {
    return rm(this.#pathOf(tenant, id), { force: true });
  }

  async sweep(): Promise<void> {
    for (const { path, usedAtMs } of this.#files("")) if (Date.now() - usedAtMs > DAY_MS) rmSync(path);
  }

  /** Those that were used longest ago go first. They can be uploaded again. */
  #makeRoom(tenant: string): void {
    let heldBytes = 0;
    for (const { path, sizeBytes } of this.#files(`${tenant}.`).sort((a, b) => b.usedAtMs - a.usedAtMs)) {
      heldBytes += Math.max(sizeBytes, LEAST_BYTES);
      if (heldBytes <= TEMPLATE_LIMITS.allContextsBytes) continue;
      if (!path.startsWith(this.#pathOf(tenant, "draft"))) rmSync(path);
      else
        throw new CorralError("quota_exceeded", "This key is uploading too much at once. Send one context at a time.");
    }
  }

  #files(prefix: string) {
    const names = readdirSync(this.#dir).filter((name) => name.startsWith(prefix));
    return names.flatMap((name) => {
      const stat = statSync(join(this.#dir, name), { throwIfNoEntry: false });
      return stat ? { path: join(this.#dir, name), sizeBytes: stat.size, usedAtMs: stat.mtimeMs } : [];
    });
  }

  #pathOf(tenant: string, id: string): string {
    return join(this.#dir, `${tenant}.${id}`);
  }
}
