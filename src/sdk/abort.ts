import { CorralError, messageOf } from "../contract/errors.ts";

/** How long an abandoned call may go on, so that what it makes can be undone. */
const UNDO_GRACE_MS = 30_000;

export function abortError(signal: AbortSignal): CorralError {
  return new CorralError("aborted", `Stopped by its AbortSignal: ${messageOf(signal.reason)}`, {
    cause: signal.reason,
  });
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortError(signal);
}

/** Stops waiting when the signal fires. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stop = () => reject(abortError(signal));
    signal.addEventListener("abort", stop, { once: true });
    if (signal.aborted) stop();
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", stop));
  });
}

export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  try {
    await abortable(new Promise((resolve) => (timer = setTimeout(resolve, ms))), signal);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * For a call that makes something. Cutting its connection could leave the thing running with nobody knowing its
 * id, so on abort the caller is released at once while the call finishes in the background and is undone.
 */
export async function undoOnAbort<T>(
  make: (signal?: AbortSignal) => Promise<T>,
  undo: (made: T, signal: AbortSignal) => Promise<unknown>,
  signal: AbortSignal | undefined,
): Promise<T> {
  if (!signal) return make();
  throwIfAborted(signal);
  const grace = new AbortController();
  const making = make(grace.signal);
  try {
    return await abortable(making, signal);
  } catch (error) {
    if (signal.aborted) {
      const timer = setTimeout(() => grace.abort(), UNDO_GRACE_MS);
      const done = () => clearTimeout(timer);
      making.then((made) => undo(made, grace.signal)).then(done, done);
    }
    throw error;
  }
}
