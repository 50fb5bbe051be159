/**
 * Reads a patch that a hostile guest made. It accepts only what `git diff --binary --no-renames` writes, so that
 * `git apply` can find no file in it that is not reported here.
 */
import { CorralError } from "../../contract/errors.ts";

export interface FilePatch {
  /** As the patch names it, after `a/`. */
  path: string;
  /** Set if it makes or changes a link. Empty if the target cannot be read from the patch. */
  linkTarget?: string;
  bytes: Buffer;
}

const LINK_MODE = "120000";
const ESCAPES: Record<string, string> = { a: "\x07", b: "\b", t: "\t", n: "\n", v: "\v", f: "\f", r: "\r" };
const QUOTED_NAME = /^"a\/((?:[ !#-[\]-~]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})+)"$/;
const PLAIN_NAME = /^a\/([ !#-[\]-~]+)$/;
const HUNK = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/;

const malformed = () =>
  new CorralError("file_error", "What the sandbox returned is not a plain patch. Use download_files, with care.");
const fromLatin1 = (text: string) => Buffer.from(text, "latin1").toString();

class Lines {
  readonly #lines: string[];
  position = 0;

  constructor(text: string) {
    this.#lines = text.split("\n");
    if (this.#lines.pop() !== "") throw malformed();
  }

  get hasMore(): boolean {
    return this.position < this.#lines.length;
  }

  take(pattern: RegExp): RegExpExecArray | undefined {
    const match = (this.hasMore && pattern.exec(this.#lines[this.position] ?? "")) || undefined;
    if (match) this.position++;
    return match;
  }

  require(pattern: RegExp): RegExpExecArray {
    const match = this.take(pattern);
    if (!match) throw malformed();
    return match;
  }

  bytesSince(start: number): Buffer {
    return Buffer.from(`${this.#lines.slice(start, this.position).join("\n")}\n`, "latin1");
  }
}

function readNames(lines: Lines): { before: string; after: string; path: string } {
  const [, names = ""] = lines.require(/^diff --git (.{1,40000})$/);
  // Both halves name the same file, which is the only way to split names that have spaces.
  const before = names.slice(0, names.length >> 1);
  const after = before.replace("a/", "b/");
  const spelt = (QUOTED_NAME.exec(before) ?? PLAIN_NAME.exec(before))?.[1];
  if (spelt === undefined || names !== `${before} ${after}`) throw malformed();
  const unescaped = spelt.replace(/\\([0-7]{3}|.)/g, (_, code: string) =>
    code.length === 3 ? String.fromCharCode(Number.parseInt(code, 8)) : (ESCAPES[code] ?? code),
  );
  return { before, after, path: fromLatin1(unescaped) };
}

/** A patch that states no mode would take that of the file here, which may be a link. */
function readModes(lines: Lines) {
  const changed = lines.take(/^old mode 100(644|755)$/) && lines.require(/^new mode 100(644|755)$/);
  const [, event, stated] = (!changed && lines.take(/^(new|deleted) file mode (100644|100755|120000)$/)) || [];
  const kept = lines.take(/^index [0-9a-f]+\.\.[0-9a-f]+(?: (100644|100755|120000))?$/)?.[1];
  if ([changed, stated, kept].filter(Boolean).length !== 1) throw malformed();
  return { event, isLink: (stated ?? kept) === LINK_MODE };
}

/** Lines are counted, as git counts them: content may look like a header. Returns the lines of the new side. */
function readHunk(lines: Lines, header: RegExpExecArray): string[] {
  let [oldLines, newLines] = [Number(header[1] ?? 1), Number(header[2] ?? 1)];
  const result: string[] = [];
  if (oldLines + newLines === 0) throw malformed();
  while (oldLines > 0 || newLines > 0) {
    const [, sign, text = ""] = lines.require(/^([ +-])(.*)$/s);
    if (sign !== "+") oldLines--;
    if (sign !== "-") newLines--;
    if (sign !== "-") result.push(text);
    if (oldLines < 0 || newLines < 0) throw malformed();
    lines.take(/^\\ No newline at end of file$/);
  }
  return result;
}

function readBinary(lines: Lines): void {
  // The change, then its reverse.
  for (let block = 0; block < 2; block++) {
    lines.require(/^(literal|delta) \d+$/);
    while (!lines.take(/^$/)) lines.require(/^[!-~]{6,66}$/);
  }
}

function readFilePatch(lines: Lines): FilePatch {
  const start = lines.position;
  const { before, after, path } = readNames(lines);
  const { event, isLink } = readModes(lines);
  const hunks: { header: string; lines: string[] }[] = [];
  const oldName = lines.take(/^--- ([^\t]*)\t?$/)?.[1];
  if (oldName !== undefined) {
    const newName = lines.require(/^\+\+\+ ([^\t]*)\t?$/)[1];
    if (oldName !== (event === "new" ? "/dev/null" : before)) throw malformed();
    if (newName !== (event === "deleted" ? "/dev/null" : after)) throw malformed();
    for (let header: RegExpExecArray | undefined = lines.require(HUNK); header; header = lines.take(HUNK)) {
      hunks.push({ header: header[0], lines: readHunk(lines, header) });
    }
  } else if (lines.take(/^GIT binary patch$/)) readBinary(lines);

  // Any other hunk could add to the old target, and the result would not be known here.
  const replacesAll = hunks.length === 1 && /^@@ -(0,0|1) \+1 @@$/.test(hunks[0]?.header ?? "");
  const linkTarget = replacesAll ? fromLatin1(hunks[0]?.lines[0] ?? "") : "";
  const link = isLink && event !== "deleted" && { linkTarget };
  return { path, ...link, bytes: lines.bytesSince(start) };
}

export function parsePatch(patch: Buffer): FilePatch[] {
  const lines = new Lines(patch.toString("latin1"));
  const files: FilePatch[] = [];
  while (lines.hasMore) files.push(readFilePatch(lines));
  return files;
}
