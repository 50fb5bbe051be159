/** The images of one machine: who may use which, how much room they take, and when they go. */
import { rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import pLimit, { type LimitFunction } from "p-limit";
import type { Bytes } from "../../contract/computer.ts";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { isImageName, parseImageName } from "../../contract/image-names.ts";
import { type ImageInfo, type Images, noSuchImage, type Pull, type Recipient } from "../../contract/images.ts";
import { HOUR_MS, MIB } from "../../contract/units.ts";
import { Policy } from "../../gate/policy.ts";
import type { BoxSettings } from "../settings.ts";
import { openArchive } from "./archive.ts";
import { buildImage } from "./build.ts";
import type { ImageDefaults, Source } from "./documents.ts";
import { badImage, type Spend } from "./failures.ts";
import { Fetcher, pullFailure } from "./fetcher.ts";
import { readLogins } from "./logins.ts";
import { openRegistry } from "./registry.ts";
import { type Naming, Shelf } from "./shelf.ts";
import { digestOf } from "./streams.ts";

/** The host's free space is asked for this far ahead. */
const DISK_STEP_BYTES = 16 * MIB;
const MAX_NAMES = 1000;

type Open = (scratchDir: string, spend: Spend) => Promise<[name: string, source: Source]>;

/** It holds if the home is reached by another path. */
const idOf = (root: string) => basename(dirname(root));

/** Parsers and the file system report a malformed layer in words of their own, with the host's paths in them. */
function explain(error: unknown): unknown {
  const { code, syscall } = error as NodeJS.ErrnoException;
  if (error instanceof CorralError || ["EIO", "EMFILE", "EROFS", "ENOMEM"].includes(code ?? "")) return error;
  if (code === "ENOSPC") return new CorralError("disk_full", "The host's disk is full. Remove images or snapshots.");
  return badImage(`it cannot be unpacked (${syscall ? `${syscall}: ${code}` : messageOf(error).slice(0, 100)})`, error);
}

export class ImageStore implements Images {
  readonly shelf: Shelf;
  /** Goes into the ids of new images, where machines with different base images share them. */
  idSalt = "";
  readonly #settings: BoxSettings;
  /** Undefined stands for a user whose record cannot be read. */
  readonly #rootsInUse: () => (string | undefined)[];
  /** Has the pool give up what it made of images that have lost their last name. */
  readonly #onNameless: (isAmong: (root: string) => boolean) => void;
  readonly #pins = new Set<{ root: string }>();
  /** One import at a time for each tenant, so that a slow one holds up nobody else. */
  readonly #queues = new Map<string, LimitFunction>();
  #draftBytes = 0;

  constructor(
    settings: BoxSettings,
    rootsInUse: () => (string | undefined)[],
    onNameless: (isAmong: (root: string) => boolean) => void,
  ) {
    this.#onNameless = onNameless;
    this.#settings = settings;
    this.shelf = new Shelf(join(settings.home, "images"));
    this.#rootsInUse = rootsInUse;
  }

  async pull(pull: Pull, signal: AbortSignal): Promise<ImageInfo> {
    const { tenant, name, network, onlyIfMissing } = pull;
    const ceilingBytes = this.#ceilingBytes(pull);
    const { gates, oci } = this.#settings;
    const known = () => (onlyIfMissing ? this.#find(tenant, name)[0] : undefined);
    const fetch = async () => {
      const stop = new AbortController();
      const timer = setTimeout(() => stop.abort(pullFailure("it took over an hour. Try again.")), HOUR_MS);
      const limited = AbortSignal.any([signal, stop.signal]);
      const fetcher = new Fetcher(gates.dialer, new Policy(network, gates.presets), oci.plainHttp, limited);
      const open = () => openRegistry(fetcher, pull, readLogins(oci.authFile));
      try {
        return await this.#import(tenant, ceilingBytes, signal, async () => [name, await open()]);
      } finally {
        clearTimeout(timer);
        // Closes any reply that was left unread.
        stop.abort();
      }
    };
    return this.#describe(known() ?? (await this.#inTurn(tenant, async () => known() ?? fetch())));
  }

  async load(recipient: Recipient, name: string | undefined, archive: Bytes, signal: AbortSignal): Promise<ImageInfo> {
    const [{ tenant }, ceilingBytes] = [recipient, this.#ceilingBytes(recipient)];
    const open: Open = async (scratchDir, spend) => {
      const source = await openArchive(archive, scratchDir, spend);
      const written = name ?? source.name;
      // A digest in a name promises content that only a pull checks.
      if (written && !written.includes("@")) return [parseImageName(written.slice(0, 500)).text, source];
      throw new CorralError("invalid_request", "The image needs a name with a tag. Give one, such as app:1.");
    };
    return this.#describe(await this.#inTurn(tenant, () => this.#import(tenant, ceilingBytes, signal, open)));
  }

  async list(tenant: string | undefined): Promise<ImageInfo[]> {
    const used = this.#used();
    return this.shelf.namesOf(tenant).map((naming) => this.#describe(naming, used));
  }

  async remove(tenant: string | undefined, name: string): Promise<ImageInfo> {
    const found = this.#find(tenant, name);
    if (!found[0]) throw noSuchImage(name);
    const info = this.#describe(found[0]);
    this.shelf.rename(found, []);
    await this.sweep();
    return info;
  }

  /** A template's root filesystem, or that of the tenant's image. */
  rootOf(tenant: string, name: string): string {
    if (!isImageName(name)) {
      const root = this.#settings.images[name];
      if (root) return root;
      throw new CorralError("not_set_up", `The template ${name} is missing. Run \`corral setup\`.`);
    }
    const [naming] = this.#find(tenant, name);
    if (!naming) throw noSuchImage(name);
    return this.shelf.rootOf(naming.id);
  }

  /** Undefined for a template's root. */
  defaultsOf(root: string): ImageDefaults | undefined {
    return this.shelf.stored.get(idOf(root))?.defaults;
  }

  /** Of the tenant's images, and of those among these roots. */
  bytesOf(tenant: string, roots: Iterable<string> = []): number {
    return this.shelf.bytesOf([...this.shelf.namesOf(tenant).map(({ id }) => id), ...[...roots].map(idOf)]);
  }

  /** Keeps an image while something that will rest on it is being made. */
  pin(root: string): Disposable {
    const pin = { root };
    this.#pins.add(pin);
    return { [Symbol.dispose]: () => void this.#pins.delete(pin) };
  }

  /** Deletes the images that have no name and that nothing rests on. */
  async sweep(): Promise<void> {
    const named = new Set(this.shelf.namesOf(undefined).map(({ id }) => id));
    const nameless = [...this.shelf.stored.keys()].filter((id) => !named.has(id));
    if (nameless.length === 0) return;
    this.#onNameless((root) => nameless.includes(idOf(root)));
    if (this.#rootsInUse().includes(undefined)) return;
    const used = this.#used();
    await this.shelf.discard(nameless.filter((id) => !used.has(id)));
  }

  /** What its images may come to, which stays true while earlier imports in its queue use the room up. */
  #ceilingBytes({ tenant, roomMib }: Recipient): number {
    return roomMib === null ? Number.POSITIVE_INFINITY : roomMib * MIB + this.bytesOf(tenant);
  }

  #used(): Set<string> {
    const roots = [...this.#rootsInUse(), ...[...this.#pins].map(({ root }) => root)];
    return new Set(roots.flatMap((root) => (root ? idOf(root) : [])));
  }

  #find(tenant: string | undefined, name: string): Naming[] {
    return this.shelf.namesOf(tenant).filter((naming) => naming.name === name);
  }

  #describe({ name, id, createdAtMs }: Naming, used = this.#used()): ImageInfo {
    const stored = this.shelf.stored.get(id);
    if (!stored) throw noSuchImage(name);
    const created_at = new Date(createdAtMs).toISOString();
    return { name, image_id: stored.imageId, size_bytes: stored.sizeBytes, in_use: used.has(id), created_at };
  }

  #inTurn(tenant: string, work: () => Promise<Naming>): Promise<Naming> {
    const queue = this.#queues.get(tenant) ?? pLimit(1);
    this.#queues.set(tenant, queue);
    return queue(work);
  }

  /** Counts one draft against the limits, until it is disposed of. */
  #newAllowance(signal: AbortSignal, roomBytes = Number.POSITIVE_INFINITY) {
    const { oci, requireDisk } = this.#settings;
    const tooLarge = (what: string, setting: string) =>
      new CorralError("image_too_large", `${what}; the operator's setting is images.${setting}.`);
    let [spentBytes, clearedBytes] = [0, 0];
    const spend = (bytes: number) => {
      if (signal.aborted) throw new CorralError("aborted", "The caller went away before the image was ready.");
      spentBytes += bytes;
      this.#draftBytes += bytes;
      if (spentBytes > oci.maxImageMib * MIB) {
        throw tooLarge(`The image takes more than ${oci.maxImageMib} MiB. Use a smaller one`, "max_image_mib");
      }
      if (spentBytes > roomBytes) {
        const leftMib = Math.max(Math.floor(roomBytes / MIB), 0);
        const advice = "Give a smaller disk_mib, remove what is stored, or ask the owner to change the key";
        const message = `The image takes more than the ${leftMib} MiB left of the key's max_storage_mib. ${advice}.`;
        throw new CorralError("quota_exceeded", message);
      }
      if (this.shelf.bytesOf() + this.#draftBytes > oci.maxTotalMib * MIB) {
        throw tooLarge(`Images may take ${oci.maxTotalMib} MiB in all. Remove some`, "max_total_mib");
      }
      if (spentBytes <= clearedBytes) return;
      requireDisk(DISK_STEP_BYTES);
      clearedBytes = spentBytes + DISK_STEP_BYTES;
    };
    const release = () => {
      this.#draftBytes -= spentBytes;
    };
    return { spend, spentBytes: () => spentBytes, [Symbol.dispose]: release };
  }

  async #import(tenant: string, ceilingBytes: number, signal: AbortSignal, open: Open): Promise<Naming> {
    await this.sweep();
    const { shelf } = this;
    const draft = shelf.newDraft();
    try {
      using scratch = this.#newAllowance(signal);
      using allowance = this.#newAllowance(signal, ceilingBytes - this.bytesOf(tenant));
      const [name, source] = await open(draft, scratch.spend);
      const id = digestOf([source.config, ...source.layers].join() + this.idSalt).slice(-32);
      // Knowing a digest proves nothing, so a tenant is spared fetching only what it has fetched before.
      const own = shelf.namesOf(tenant).map((naming) => naming.id);
      if (own.length >= MAX_NAMES && this.#find(tenant, name).length === 0) {
        throw new CorralError("quota_exceeded", `A key keeps at most ${MAX_NAMES} names of images. Remove one.`);
      }
      if (!own.includes(id)) {
        const dir = join(draft, "image");
        const site = {
          dir,
          baseDir: this.#settings.images.base ?? "",
          neighbours: own.map((each) => shelf.dirOf(each)),
        };
        const defaults = await buildImage(source, { ...site, spend: allowance.spend });
        shelf.add(id, dir, { imageId: source.config, sizeBytes: allowance.spentBytes(), defaults });
      }
      const naming = { tenant, name, id, createdAtMs: Date.now() };
      shelf.rename(this.#find(tenant, name), [naming]);
      return naming;
    } catch (error) {
      throw explain(error);
    } finally {
      await rm(draft, { recursive: true, force: true });
      await this.sweep();
    }
  }
}
