/**
 * What servers that share a database know of each other. The database keeps all of it, and drops what a server holds
 * when its connection ends. So these only keep servers out of each other's way: money and states rest on transactions.
 */
export interface Peers {
  /** This process's, and never used again. */
  readonly id: string;
  /** True for one server at a time, which runs the timers. */
  readonly leads: boolean;
  /** False for a while after the database has come back, until the others have had time to take their locks again. */
  readonly isSettled: boolean;
  isAlive(serverId: string): Promise<boolean>;
  /** Waits until no other server has it. The callers within one server must take turns by themselves. */
  lock(name: string): Promise<Disposable>;
  tryLock(name: string): Promise<Disposable | undefined>;
  /** Says that this server is working on it. Any number of marks of one name may be held, by any servers. */
  mark(name: string): Promise<Disposable>;
  /** Whether another server has a lock or a mark of that name. */
  isHeldElsewhere(name: string): Promise<boolean>;
  /** To the other servers that are connected at this moment. */
  tell(topic: string, text: string): Promise<void>;
  hear(topic: string, listener: (text: string) => void): void;
}

const held = async (): Promise<Disposable> => ({ [Symbol.dispose]() {} });

/** For the only server of its database. */
export const ALONE: Peers = {
  ...{ id: "", leads: true, isSettled: true, lock: held, tryLock: held, mark: held },
  ...{ isAlive: async () => false, isHeldElsewhere: async () => false, tell: async () => {}, hear() {} },
};
