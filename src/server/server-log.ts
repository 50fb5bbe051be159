import { constants, copyFileSync, fchownSync, openSync, readFileSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";

const MAX_LOG_BYTES = 8 * 1024 * 1024;
const TAIL_LINES = 20;

/** Where a server started on demand writes. */
export function serverLogPath(home: string): string {
  return join(home, "server.log");
}

function sizeBytes(path: string): number {
  return statSync(path, { throwIfNoEntry: false })?.size ?? 0;
}

/** Moves a large log's contents to `server.log.1`. It is emptied in place, so a running server may call this too. */
export function trimServerLog(home: string): void {
  const path = serverLogPath(home);
  if (sizeBytes(path) <= MAX_LOG_BYTES) return;
  copyFileSync(path, `${path}.1`);
  truncateSync(path);
}

/** Opens the log for appending. `readTail` gives the last lines written from now on. */
export function openServerLog(home: string): { fd: number; readTail: () => string } {
  trimServerLog(home);
  const path = serverLogPath(home);
  const startBytes = sizeBytes(path);
  const fd = openSync(path, constants.O_WRONLY | constants.O_CREAT | constants.O_APPEND | constants.O_NOFOLLOW, 0o600);
  const { uid, gid } = statSync(home);
  if (process.geteuid?.() === 0) fchownSync(fd, uid, gid);
  const readLines = () => readFileSync(path).subarray(startBytes).toString().trimEnd().split("\n");
  return { fd, readTail: () => readLines().slice(-TAIL_LINES).join("\n") };
}
