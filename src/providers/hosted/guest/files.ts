/** Content goes through the provider's own file calls. All else is a script, so errors and paths mean the same anywhere. */
import { posix } from "node:path";
import type { Bytes, Files } from "../../../contract/computer.ts";
import { CorralError, type ErrorCode } from "../../../contract/errors.ts";
import type { ArchiveSummary, FileEntry, FileTarget, MoveRequest } from "../../../contract/files.ts";
import { MIB } from "../../../contract/units.ts";
import {
  ask,
  deliver,
  garbled,
  inPieces,
  pathWord,
  quote,
  type Reach,
  temporaryPath,
  unpacked,
  wholeNumber,
} from "./shell.ts";

const PIECE_BYTES = 8 * MIB;
const LISTING_BYTES = MIB;
const TYPES: Record<number, FileEntry["type"]> = { 4: "directory", 8: "file", 10: "symlink" };
const FAILURES: [RegExp, ErrorCode][] = [
  [/No such file/i, "file_not_found"],
  [/Permission denied|not permitted|Read-only/i, "permission_denied"],
  [/Is a directory/i, "is_a_directory"],
  [/Not a directory/i, "not_a_directory"],
  [/not empty/i, "directory_not_empty"],
  [/File exists/i, "already_exists"],
  [/No space left/i, "disk_full"],
];

/** `must` replies with a command's complaint if it fails. */
const TOOLS = `export LC_ALL=C
must() { said=$("$@" 2>&1) || reply failed $(printf %s "$said" | head -c 500 | packed); }
describe='for p; do printf "%s\\0%s\\0%s\\0" "$(stat -c "%f %s %u %g %Y" "$p")" "$p" "$(readlink "$p")"; done'
entry() { must stat "$1"; reply ok $(sh -c "$describe" sh "$1" | packed); }`;

function parseEntries(listing: Buffer): FileEntry[] {
  return [...listing.toString().matchAll(/([^\0]*)\0([^\0]*)\0([^\0]*)\0/gy)].flatMap(
    ([, status = "", named = "", link]) => {
      // It vanished between being found and being looked at.
      if (status === "") return [];
      const [rawMode = "", ...rest] = status.split(" ");
      const [size_bytes = 0, uid = 0, gid = 0, seconds = 0] = rest.map((word) =>
        wholeNumber(word.replace(/^-\d+$/, "0")),
      );
      if (!/^[0-9a-f]{1,4}$/.test(rawMode) || rest.length !== 4 || seconds > 1e12) throw garbled();
      const [mode, path] = [Number.parseInt(rawMode, 16), posix.resolve("/", named)];
      return {
        ...{
          name: posix.basename(path),
          path,
          type: TYPES[mode >> 12] ?? "other",
          size_bytes,
          mode: mode & 0o7777,
          uid,
          gid,
        },
        ...{ modified_at: new Date(seconds * 1000).toISOString(), ...(link && { link_target: link }) },
      };
    },
  );
}

export class HostedFiles implements Files {
  readonly #reach: Reach;

  constructor(reach: Reach) {
    this.#reach = reach;
  }

  stat(target: FileTarget, followLink = false): Promise<FileEntry> {
    return this.#entryAfter("look at", target, followLink ? 'must stat -L "$p"; p=$(readlink -f "$p")' : "");
  }

  async list(target: FileTarget, depth: number): Promise<FileEntry[]> {
    const find = `find "$p/." -mindepth 1 -maxdepth ${depth} -exec sh -c "$describe" sh {} +`;
    const [word] = await this.#ask(
      "list",
      target,
      `must ls "$p/."; reply ok $(${find} | head -c ${LISTING_BYTES + 1} | packed)`,
    );
    if (unpacked(word).length <= LISTING_BYTES)
      return parseEntries(unpacked(word)).sort((a, b) => (a.path < b.path ? -1 : 1));
    throw new CorralError("body_too_large", "The folder has too many entries to list. List less of it.");
  }

  async *read(target: FileTarget, fromByte = 0): AsyncGenerator<Buffer> {
    if (fromByte > 0)
      throw new CorralError("unsupported", `At ${this.#reach.title} a file is read whole. Ask for all of it.`);
    const script = `must sh -c 'head -c 1 "$1" > /dev/null' sh "$p"; reply ok $(readlink -f "$p" | packed)`;
    yield* this.#download(
      unpacked((await this.#ask("read", target, script))[0])
        .toString()
        .replace(/\n$/, ""),
    );
  }

  /** The old file stays as it was until the whole of the new one has arrived. */
  async write(target: FileTarget, content: Bytes, mode?: number): Promise<FileEntry> {
    const path = await this.#upload(content);
    const permit = mode === undefined ? "" : `must chmod ${mode.toString(8)} "$p"`;
    const copy = `must mkdir -p "$(dirname "$p")"; must sh -c 'cat "$1" > "$2"' sh ${path} "$p"`;
    return this.#entryAfter("write", target, `trap 'rm -f ${path}' EXIT; ${copy}; ${permit}`);
  }

  mkdir(target: FileTarget): Promise<FileEntry> {
    return this.#entryAfter("create the folder", target, 'must mkdir -p "$p"');
  }

  move({ from, to, user }: MoveRequest): Promise<FileEntry> {
    const script = `to=${pathWord(to)}; must stat "$p"; must mkdir -p "$(dirname "$to")"; must mv -T "$p" "$to"; p=$to`;
    return this.#entryAfter("move", { path: from, user }, script);
  }

  async remove(target: FileTarget, recursive: boolean): Promise<void> {
    const one = 'if [ -d "$p" ] && [ ! -h "$p" ]; then must rmdir "$p"; else must rm -f "$p"; fi';
    await this.#ask("remove", target, `must stat "$p"; ${recursive ? 'must rm -rf "$p"' : one}; reply ok`);
  }

  watch(): never {
    throw new CorralError(
      "unsupported",
      `A sandbox at ${this.#reach.title} cannot watch files. List them, or use local.`,
    );
  }

  async *readArchive(target: FileTarget): AsyncGenerator<Buffer> {
    const path = temporaryPath();
    try {
      await this.#ask("read the folder", target, `must ls "$p/."; must tar -cf ${path} -C "$p" .; reply ok`);
      yield* this.#download(path);
    } finally {
      await ask(this.#reach, "remove a file", `rm -f ${path}; reply ok`).catch(() => {});
    }
  }

  async writeArchive(target: FileTarget, tar: Bytes): Promise<ArchiveSummary> {
    const path = await this.#upload(tar);
    const script = `trap 'rm -f ${path}' EXIT; must mkdir -p "$p"; must tar -xof ${path} -C "$p"
      reply ok $(tar -tf ${path} | wc -l) $(tar -xOf ${path} | wc -c)`;
    const [entries, sizeBytes] = await this.#ask("unpack into", target, script);
    return { entries: wholeNumber(entries), size_bytes: wholeNumber(sizeBytes) };
  }

  async #upload(content: Bytes): Promise<string> {
    let whole: string | undefined;
    for await (const piece of inPieces(content, PIECE_BYTES)) {
      const path = await deliver(this.#reach, piece);
      if (whole === undefined) whole = path;
      else
        await this.#ask("write", { path: whole }, `must sh -c 'cat ${path} >> "$1"' sh "$p"; rm -f ${path}; reply ok`);
    }
    return whole as string;
  }

  /** Each piece is a call of its own, so that a slow reader meets no time limit. */
  async *#download(path: string): AsyncGenerator<Buffer> {
    const doing = "send a file";
    const pieces = await this.#reach.use(doing, async (adapter, id) =>
      adapter.readFile(id, path)[Symbol.asyncIterator](),
    );
    try {
      for (;;) {
        const { done, value } = await this.#reach.use(doing, () => pieces.next());
        if (done) return;
        yield Buffer.from(value.buffer, value.byteOffset, value.length);
      }
    } finally {
      pieces.return?.().catch(() => {});
    }
  }

  async #entryAfter(verb: string, target: FileTarget, script: string): Promise<FileEntry> {
    const [entry] = parseEntries(unpacked((await this.#ask(verb, target, `${script}\nentry "$p"`))[0]));
    if (entry) return entry;
    throw garbled();
  }

  /** The script finds the path in `$p`. */
  async #ask(verb: string, { path, user }: FileTarget, script: string): Promise<string[]> {
    const checkUser = user === undefined ? "" : `[ "$(id -un)" = ${quote(user)} ] || reply stranger`;
    const [outcome, ...words] = await ask(
      this.#reach,
      `${verb} a file`,
      `${TOOLS}\n${checkUser}\np=${pathWord(path)}\n${script}`,
    );
    if (outcome === "ok") return words;
    if (outcome === "stranger") {
      throw new CorralError(
        "unsupported",
        `At ${this.#reach.title} files are handled by its usual user. Leave user out.`,
      );
    }
    const said = unpacked(words[0]).toString().slice(0, 500);
    const because = said.split("\n")[0]?.split(": ").at(-1) ?? "";
    const code = FAILURES.find(([pattern]) => pattern.test(because))?.[1] ?? "file_error";
    throw new CorralError(code, `Cannot ${verb} ${JSON.stringify(path)}: ${because}.`);
  }
}
