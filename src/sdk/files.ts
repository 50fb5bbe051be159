import { hasCode } from "../contract/errors.ts";
import type * as wire from "../contract/files.ts";
import { chunksOf, collectBytes, type Data, decodeText, isContent, toBytes, toWebStream } from "./bytes.ts";
import { camelKeys } from "./casing.ts";
import type { Api, Call } from "./http/api.ts";
import { type CallOptions, checkOptions } from "./options.ts";
import { platform } from "./platform.ts";
import type { ArchiveSummary, FileEntry } from "./types/guest.ts";
import { Watcher } from "./watcher.ts";

export interface FileOptions extends CallOptions {
  /** Who does it, and owns what is created: `user` by default, or `root`, or any account in the sandbox. */
  user?: string;
}

export interface WriteOptions extends FileOptions {
  /** Permission bits, such as `0o755`. */
  mode?: number;
}

export interface ListOptions extends FileOptions {
  /** How many levels of folders to list. 1 by default. */
  depth?: number;
}

export interface RecursiveOptions extends FileOptions {
  /** Include all that is below the folder. */
  recursive?: boolean;
}

export type TransferOptions = FileOptions;

export interface TransferSummary extends ArchiveSummary {
  /** Entries of a downloaded folder that were not safe to create here, such as links that lead out of it. */
  skipped: { path: string; reason: string }[];
}

function callFor<T extends FileOptions>(name: string, path: string, options: T, ...more: (keyof T & string)[]): Call {
  checkOptions(`files.${name}`, options, [...more, "user", "signal"]);
  const { signal, ...fields } = options;
  return { query: { path, ...(fields as Call["query"]) }, signal };
}

const bodyOf = (data: Data) => (isContent(data) ? toBytes(data) : chunksOf(data));

/** A sandbox's files. Relative paths and `~` start at the user's home. */
export class Files {
  readonly #api: Api;
  readonly #route: string;

  /** @internal Use `sandbox.files`. */
  constructor(api: Api, sandboxRoute: string) {
    this.#api = api;
    this.#route = `${sandboxRoute}/files`;
  }

  /** The whole file, in memory. */
  async read(path: string, options: FileOptions = {}): Promise<Uint8Array> {
    const reply = await this.#api.open("GET", `${this.#route}/content`, callFor("read", path, options));
    return collectBytes(reply.chunks());
  }

  /** The whole file, decoded as UTF-8. */
  async readText(path: string, options: FileOptions = {}): Promise<string> {
    return decodeText(await this.read(path, options));
  }

  /** A file of any size. Read the stream to its end, or cancel it. */
  async readStream(path: string, options: FileOptions = {}): Promise<ReadableStream<Uint8Array>> {
    return this.#stream("content", callFor("readStream", path, options));
  }

  /** Creates or replaces a file, and creates its parent folders. Streams may be of any size. */
  async write(path: string, data: Data, options: WriteOptions = {}): Promise<FileEntry> {
    return this.#entry("PUT", "content", { ...callFor("write", path, options, "mode"), body: bodyOf(data) });
  }

  /** Describes a link itself, not what it leads to. */
  async stat(path: string, options: FileOptions = {}): Promise<FileEntry> {
    return this.#entry("GET", "stat", callFor("stat", path, options));
  }

  async exists(path: string, options: FileOptions = {}): Promise<boolean> {
    try {
      await this.stat(path, options);
      return true;
    } catch (error) {
      if (hasCode(error, "file_not_found", "not_a_directory")) return false;
      throw error;
    }
  }

  async list(path = ".", options: ListOptions = {}): Promise<FileEntry[]> {
    const call = callFor("list", path, options, "depth");
    return (await this.#api.json<wire.FileList>("GET", `${this.#route}/list`, call)).entries.map(camelKeys);
  }

  /** Creates a folder and its parents. */
  async mkdir(path: string, options: FileOptions = {}): Promise<FileEntry> {
    const { query, signal } = callFor("mkdir", path, options);
    return this.#entry("POST", "mkdir", { json: query, signal });
  }

  async move(from: string, to: string, options: FileOptions = {}): Promise<FileEntry> {
    checkOptions("files.move", options, ["user", "signal"]);
    return this.#entry("POST", "move", { json: { from, to, user: options.user }, signal: options.signal });
  }

  /** A folder that is not empty needs `recursive`. */
  async remove(path: string, options: RecursiveOptions = {}): Promise<void> {
    await this.#api.json("DELETE", this.#route, callFor("remove", path, options, "recursive"));
  }

  /**
   * Resolves once the watch is in place, so no later change is missed.
   *
   * @example
   * await using watcher = await sandbox.files.watch("out", { recursive: true });
   * for await (const change of watcher) console.log(change);
   */
  async watch(path: string, options: RecursiveOptions = {}): Promise<Watcher> {
    const call = callFor("watch", path, options, "recursive");
    return Watcher.open(await this.#api.open("GET", `${this.#route}/watch`, call));
  }

  /** A folder's contents as a plain tar. It is the sandbox's word: unpack it with `download`, or with care. */
  async readArchive(path: string, options: FileOptions = {}): Promise<ReadableStream<Uint8Array>> {
    return this.#stream("archive", callFor("readArchive", path, options));
  }

  /** Unpacks a plain tar into a folder, which is created. */
  async writeArchive(path: string, tar: Data, options: FileOptions = {}): Promise<ArchiveSummary> {
    const call = { ...callFor("writeArchive", path, options), body: bodyOf(tar) };
    return camelKeys(await this.#api.json<wire.ArchiveSummary>("PUT", `${this.#route}/archive`, call));
  }

  /** Node only. Copies a local file to `path`, or a local folder's contents into the folder `path`. */
  async upload(localPath: string, path: string, options: TransferOptions = {}): Promise<TransferSummary> {
    checkOptions("files.upload", options, ["user", "signal"]);
    return (await platform.localDisk()).upload(this, localPath, path, options);
  }

  /**
   * Node only. Copies a file to `localPath`, or a folder's contents into the folder `localPath`. Nothing is written
   * outside it or through a link, and owners and set-uid bits are dropped.
   */
  async download(path: string, localPath: string, options: TransferOptions = {}): Promise<TransferSummary> {
    checkOptions("files.download", options, ["user", "signal"]);
    return (await platform.localDisk()).download(this, path, localPath, options);
  }

  async #entry(method: string, leaf: string, call: Call): Promise<FileEntry> {
    return camelKeys(await this.#api.json<wire.FileEntry>(method, `${this.#route}/${leaf}`, call));
  }

  async #stream(leaf: string, call: Call): Promise<ReadableStream<Uint8Array>> {
    const reply = await this.#api.open("GET", `${this.#route}/${leaf}`, call);
    return toWebStream(reply.chunks(), () => reply.cancel());
  }
}
