/** Which payments a call is still seeing to, on this server or another. Any other that is open is reconciliation's. */
import type { Context } from "../context.ts";

/** Before the payment is recorded. */
export async function attendTo({ store, runningPayments }: Context, id: string): Promise<Disposable> {
  const mark = await store.peers.mark(id);
  runningPayments.add(id);
  return {
    [Symbol.dispose]() {
      runningPayments.delete(id);
      mark[Symbol.dispose]();
    },
  };
}

export async function isAttended({ store: { peers }, runningPayments }: Context, id: string): Promise<boolean> {
  return runningPayments.has(id) || !peers.isSettled || peers.isHeldElsewhere(id);
}
