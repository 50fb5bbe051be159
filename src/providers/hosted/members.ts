import { CorralError } from "../../contract/errors.ts";
import type { Remote, RemoteBook, SharedRemote } from "../../contract/hosted.ts";

export interface Member {
  /** The same object for as long as it is a member. */
  readonly remote: Remote;
  /** Until when it has been paid for. A new server learns that at its first reconciliation. */
  leaseUntilMs: number;
  turn: Promise<unknown>;
  isCreating: boolean;
  failures: number;
  retryAtMs: number;
  revision: number;
}

export interface MembersOptions {
  service: string;
  book: RemoteBook;
  /** See `Adapter.forget`. */
  forget(remoteId: string): void;
}

function cannotWrite(cause: unknown): never {
  if (cause instanceof CorralError) throw cause;
  throw new CorralError("internal", "Corral cannot write its database. Check the server's disk.", { cause });
}

/** The records of what is not yet confirmed gone at one provider, kept in step with the database. It asks the provider nothing. */
export class Members {
  readonly #options: MembersOptions;
  readonly #byId = new Map<string, Member>();

  constructor(options: MembersOptions, open: Remote[]) {
    this.#options = options;
    for (const remote of open) this.enlist(remote);
  }

  get all(): Member[] {
    return [...this.#byId.values()];
  }

  get remotes(): Remote[] {
    return this.all.map(({ remote }) => remote);
  }

  get(id: string): Member | undefined {
    return this.#byId.get(id);
  }

  /** As it is now, whichever server last changed it. */
  async read(id: string): Promise<Remote | undefined> {
    const { book, service } = this.#options;
    const record = await book.shared?.find(id);
    if (record?.service === service) this.#learn(record);
    return this.get(id)?.remote;
  }

  async readAll(): Promise<void> {
    const { book, service } = this.#options;
    if (!book.shared) return;
    const open = await book.shared.open(service);
    for (const record of open) this.#learn(record);
    const openIds = new Set(open.map(({ id }) => id));
    for (const id of [...this.#byId.keys()]) if (!openIds.has(id)) await this.read(id);
  }

  /** Only in memory, until it is saved. */
  enlist(remote: Remote): Member {
    const counts = { leaseUntilMs: 0, failures: 0, retryAtMs: 0, revision: 0 };
    const member = { remote, turn: Promise.resolve(), isCreating: false, ...counts };
    this.#byId.set(remote.id, member);
    return member;
  }

  async save(remote: Remote): Promise<void> {
    await this.#options.book.save(remote).catch(cannotWrite);
    if (remote.state === "gone") this.#dismiss(remote);
  }

  async change(member: Member, changes: Partial<SharedRemote>): Promise<void> {
    const { shared } = this.#options.book;
    if (!shared) return this.save(Object.assign(member.remote, changes));
    const record = await shared.change(member.remote.id, changes).catch(cannotWrite);
    if (record) this.#adopt(member, record);
    else this.#dismiss(member.remote);
  }

  /** A pause or a resume that seems to fail may have worked. Whatever is wanted next, the provider must be asked. */
  async doubt(member: Member): Promise<void> {
    if (member.remote.state !== "gone") await this.change(member, { state: "unknown" });
  }

  /** The provider's meter is taken to run from the create's being sent until a pause or an end is confirmed. */
  async confirm(member: Member, state: Remote["state"]): Promise<void> {
    if (member.remote.state === "gone" && state !== "gone") return;
    const { remoteId, ranMs, runningSinceMs, deadlineMs } = member.remote;
    if (state === "running") return this.change(member, { state, runningSinceMs: runningSinceMs ?? Date.now() });
    const untilMs = Math.min(Date.now(), deadlineMs ?? Number.POSITIVE_INFINITY);
    const moreMs = remoteId && runningSinceMs !== null ? Math.max(untilMs - runningSinceMs, 0) : 0;
    return this.change(member, { state, ranMs: ranMs + moreMs, runningSinceMs: null });
  }

  /** Takes a record in, unless a later one has come first. */
  #adopt(member: Member, { leaseUntilMs, failures, revision, ...remote }: SharedRemote): void {
    if (revision < member.revision) return;
    Object.assign(member, { leaseUntilMs, failures, revision });
    Object.assign(member.remote, remote);
    if (remote.state === "gone") this.#dismiss(remote);
  }

  #learn(record: SharedRemote): void {
    const { leaseUntilMs: _lease, failures: _failures, revision, ...remote } = record;
    const member = this.get(remote.id) ?? this.enlist(remote);
    const { remoteId, runningSinceMs } = member.remote;
    const hasRunChanged = revision > member.revision && remote.runningSinceMs !== runningSinceMs;
    if (remoteId && hasRunChanged) this.#options.forget(remoteId);
    this.#adopt(member, record);
  }

  /** One that vanished by itself is never terminated, so this is the last that its adapter hears of it. */
  #dismiss({ id, remoteId }: Remote): void {
    this.#byId.delete(id);
    if (remoteId) this.#options.forget(remoteId);
  }
}
