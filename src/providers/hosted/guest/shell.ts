/**
 * Providers differ in how they stream, time out and kill, and some do none of it. So Corral asks each only to run a
 * short script and to carry a file, and does the rest with POSIX tools in the guest.
 */
import { CorralError } from "../../../contract/errors.ts";
import { newId } from "../../../contract/ids.ts";
import type { Adapter } from "../vendor.ts";

export interface Reach {
  title: string;
  /** Refuses unless the sandbox runs, and gives a failure Corral's words. */
  use<Result>(doing: string, work: (adapter: Adapter, remoteId: string) => Promise<Result>): Promise<Result>;
}

const MARK = "corral-reply";

/** Any text as one word of the shell's, which means only itself. */
export const quote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

/** A relative path starts at the home. */
export const pathWord = (path: string): string =>
  path.startsWith("/") ? quote(path) : `"$HOME"/${quote(path.replace(/^~(\/+|$)/, ""))}`;

/** Bytes travel as one word: `=` and their base64, since an empty word would vanish. */
const PRELUDE = `reply() { echo ${MARK} "$@"; exit; }; packed() { printf =; base64 | tr -d '\\n'; }`;

export const unpacked = (word = ""): Buffer => Buffer.from(word.slice(1), "base64");

export const garbled = (): CorralError =>
  new CorralError(
    "sandbox_unavailable",
    "The sandbox's reply cannot be read. Its image needs sh and coreutils or BusyBox.",
  );

/** Login files may print before it. */
function parseReply(stdout: string): string[] {
  const at = stdout.lastIndexOf(`${MARK} `);
  if (at < 0) throw garbled();
  return (stdout.slice(at).split("\n", 1)[0] ?? "").trim().split(/ +/).slice(1);
}

export function wholeNumber(word: string | undefined): number {
  if (!/^\d{1,15}$/.test(word ?? "")) throw garbled();
  return Number(word);
}

/** `script` must end by calling `reply`. Returns the words that it gave. */
export async function ask(reach: Reach, doing: string, script: string): Promise<string[]> {
  return parseReply(await reach.use(doing, (adapter, remoteId) => adapter.exec(remoteId, `${PRELUDE}\n${script}`)));
}

export const temporaryPath = (): string => `/tmp/.corral-${newId("")}`;

/** Returns where it lies. Variables travel this way too, since some providers put a script in a URL. */
export async function deliver(reach: Reach, content: Buffer): Promise<string> {
  const path = temporaryPath();
  await reach.use("take a file", (adapter, remoteId) => adapter.writeFile(remoteId, path, content));
  return path;
}

/** In pieces of at most `sizeBytes`, and always at least one. */
export async function* inPieces(bytes: AsyncIterable<Uint8Array> | Iterable<Uint8Array>, sizeBytes: number) {
  let held: Uint8Array[] = [];
  let heldBytes = 0;
  for await (const piece of bytes) {
    held.push(piece);
    for (heldBytes += piece.length; heldBytes > sizeBytes; heldBytes -= sizeBytes) {
      const whole = Buffer.concat(held);
      held = [whole.subarray(sizeBytes)];
      yield whole.subarray(0, sizeBytes);
    }
  }
  yield Buffer.concat(held);
}
