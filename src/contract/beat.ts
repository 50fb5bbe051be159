/** A server's periodic work shares one beat, because waking up costs an idle server more than the work does. */

/** A timer may fire this early, and must not then be set for the same beat again. */
const EARLY_MS = 2;

/** Until the next multiple of the period, counted from the process's start. */
export function msUntilBeat(periodMs: number): number {
  return periodMs + EARLY_MS - ((performance.now() + EARLY_MS) % periodMs);
}

/** Like an interval that keeps no process alive. Returns how to stop. */
export function onEveryBeat(periodMs: number, work: () => void): () => void {
  let timer: NodeJS.Timeout;
  function wait(): void {
    timer = setTimeout(() => {
      wait();
      work();
    }, msUntilBeat(periodMs)).unref();
  }
  wait();
  return () => clearTimeout(timer);
}
