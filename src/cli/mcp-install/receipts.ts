/** What installing did to each file, so that it can be undone. Holds no key and nothing of a file's content. */
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { STAY_UP_FILE } from "../../contract/local.ts";
import { localHome } from "../../sdk/node/local-server.ts";
import { replaceFile, snapshot } from "./disk.ts";

const RECEIPTS_FILE = "mcp-install.json";
const LOCK_FOLDER = "mcp-install.lock";
const LOCK_STALE_MS = 10_000;
const LOCK_POLL_MS = 100;

const Receipt = z.object({
  keyName: z.string().optional(),
  server: z.object({ variable: z.enum(["CORRAL_HOME", "CORRAL_URL"]), value: z.string() }),
  scaffold: z.object({ root: z.boolean(), section: z.boolean(), lineBreak: z.boolean() }).partial().optional(),
  /** For a file that was there. */
  original: z.object({ sha256: z.string(), mode: z.int() }).optional(),
  /** For one that was not: how many folders were made for it. */
  madeFolders: z.int().optional(),
});
export type Receipt = z.infer<typeof Receipt>;
const Receipts = z.object({ format: z.literal(1), files: z.record(z.string(), Receipt) });

export const sha256 = (bytes: Buffer): string => createHash("sha256").update(bytes).digest("hex");

function readAll(): Record<string, Receipt> {
  try {
    return Receipts.parse(JSON.parse(readFileSync(join(localHome(), RECEIPTS_FILE), "utf8"))).files;
  } catch {
    // Without receipts an entry and its key can still be removed, only less tidily.
    return {};
  }
}

export const receiptFor = (path: string): Receipt | undefined => readAll()[path];

function writeOrRemove(name: string, content: string | false): void {
  const path = join(localHome(), name);
  if (content === false) rmSync(path, { force: true });
  else replaceFile(snapshot(path), Buffer.from(content));
}

/** Also keeps the local server from exiting when idle, for as long as any entry leads to it. */
export function setReceipt(path: string, receipt: Receipt | undefined): void {
  const { [path]: _, ...files } = readAll();
  if (receipt) files[path] = receipt;
  const all = Object.values(files);
  writeOrRemove(RECEIPTS_FILE, all.length > 0 && `${JSON.stringify({ format: 1, files }, null, 2)}\n`);
  writeOrRemove(STAY_UP_FILE, all.some(({ server }) => server.variable === "CORRAL_HOME") && "");
}

function tryLock(lock: string): boolean {
  try {
    mkdirSync(localHome(), { recursive: true, mode: 0o700 });
    const heldSinceMs = statSync(lock, { throwIfNoEntry: false })?.mtimeMs;
    if (heldSinceMs && Math.abs(Date.now() - heldSinceMs) > LOCK_STALE_MS)
      rmSync(lock, { recursive: true, force: true });
    // With `recursive`, mkdir returns the path only to the process that made the folder.
    return mkdirSync(lock, { recursive: true }) !== undefined;
  } catch (cause) {
    const message = `Cannot write in ${localHome()}: ${messageOf(cause)}. Set CORRAL_HOME to a folder you can write.`;
    throw new CorralError("invalid_config", message, { cause });
  }
}

/** Two runs at once would each make a key for the same entry. A killed run's lock goes stale. */
export async function lockReceipts(): Promise<Disposable> {
  const lock = join(localHome(), LOCK_FOLDER);
  while (!tryLock(lock)) await sleep(LOCK_POLL_MS);
  const refresh = setInterval(() => utimesSync(lock, new Date(), new Date()), LOCK_STALE_MS / 4);
  return {
    [Symbol.dispose]() {
      clearInterval(refresh);
      rmSync(lock, { recursive: true, force: true });
    },
  };
}
