import { setTimeout as sleep } from "node:timers/promises";
import type { Remote, RemoteBook } from "../../contract/hosted.ts";
import type { Logger } from "../../contract/logger.ts";
import { ALONE, type Peers } from "../../contract/peers.ts";
import type { Connection } from "./connection.ts";
import type { Member, Members } from "./members.ts";
import { type Adapter, kindOf, type RemoteOrder, type Vendor } from "./vendor.ts";

const CREATE_ATTEMPTS = 3;
/** An image may have to be built, and a GPU waited for. */
export const SLOW_CALL_MS = 10 * 60_000;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 30_000;
/** For this long after a create whose outcome is unknown, its sandbox may still appear. Later, a sweep finds it. */
const SEARCH_MS = 10 * 60_000;
/** Providers count in seconds. */
const LEAST_DEADLINE_MS = 1000;

export interface FleetOptions {
  vendor: Vendor;
  prefix: string;
  book: RemoteBook;
  log: Logger;
  members: Members;
  connection(): Connection;
}

const lockOf = (id: string) => `the remote ${id}`;

/**
 * Brings each of this installation's sandboxes and snapshots at one provider to the state that is wanted of it.
 * Among several servers, each reads a record before it acts, and has its lock while it asks the provider for a change.
 */
export class Fleet {
  readonly #options: FleetOptions;
  readonly #peers: Peers;
  readonly #members: Members;

  constructor(options: FleetOptions) {
    this.#options = options;
    this.#peers = options.book.shared?.peers ?? ALONE;
    this.#members = options.members;
  }

  /** It is paid for, and the provider has failed to start it again. */
  isStranded(id: string): boolean {
    const member = this.#members.get(id);
    return member?.remote.wanted === "running" && member.remote.state !== "running" && member.failures > 0;
  }

  nameOf(id: string): string {
    return `${this.#options.prefix}-${id.replace("_", "-")}`;
  }

  /** If it fails, whatever it made is found and ended. */
  async create(draft: Remote, order: RemoteOrder): Promise<void> {
    const connection = this.#options.connection();
    await connection.adapter().catch((error: unknown) => Promise.reject(connection.explain(error, "create a sandbox")));
    using _lock = await this.#peers.lock(lockOf(draft.id));
    const member = Object.assign(this.#members.enlist(draft), { isCreating: true });
    try {
      await this.#members.save(draft);
      const remoteId = await this.#obtain(member, order);
      await this.#members.change(member, { remoteId });
      await connection.call((adapter) => adapter.ready(remoteId, order), SLOW_CALL_MS);
      await this.#members.confirm(member, "running");
    } catch (error) {
      await this.#members.change(member, { wanted: "gone" });
      throw connection.explain(error, "create a sandbox");
    } finally {
      member.isCreating = false;
    }
  }

  /** Records the wish and makes one attempt. `tend` goes on until the provider confirms it. */
  async want(id: string, wanted: Remote["wanted"], leaseUntilMs = 0): Promise<void> {
    const { shared } = this.#options.book;
    if (shared) await this.#members.read(id);
    const member = this.#members.get(id);
    if (!member || (member.remote.wanted === "gone" && wanted !== "gone")) return;
    const isNews = wanted !== member.remote.wanted || (shared && leaseUntilMs !== member.leaseUntilMs);
    if (!shared) member.leaseUntilMs = leaseUntilMs;
    if (isNews) await this.#members.change(member, { wanted, ...(shared && { leaseUntilMs }) });
    await this.settle(id).catch(() => {});
  }

  /** Throws if it cannot be brought to the state that is wanted now. */
  async settle(id: string): Promise<void> {
    const member = this.#members.get(id);
    if (!member || !this.#isOutOfStep(member)) return;
    const attempt = async () => {
      using _lock = await this.#peers.lock(lockOf(id));
      await this.#members.read(id);
      try {
        if (this.#isOutOfStep(member)) await this.#converge(member);
      } catch (cause) {
        if (kindOf(cause) === "gone" && (await this.checkOn(id))) return;
        const error = this.#options.connection().explain(cause, `make a sandbox ${member.remote.wanted}`);
        this.#options.log.warn({ sandbox: id }, error.message);
        throw error;
      } finally {
        const failures = this.#isOutOfStep(member) ? member.failures + 1 : 0;
        member.retryAtMs = Date.now() + Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS);
        if (!this.#options.book.shared) member.failures = failures;
        else if (failures !== member.failures) await this.#members.change(member, { failures });
      }
    };
    member.turn = member.turn.then(attempt, attempt);
    await member.turn;
  }

  /** Tries again whatever is due. One slow sandbox holds no other up. */
  tend(): void {
    for (const member of this.#members.all) {
      if (Date.now() < member.retryAtMs || !this.#isOutOfStep(member)) continue;
      member.retryAtMs = Date.now() + LONGEST_RETRY_MS;
      this.settle(member.remote.id).catch(() => {});
    }
  }

  /** Asks whether it has gone, and records that if so. One that runs or rests against its record is put in doubt. */
  async checkOn(id: string): Promise<boolean> {
    const member = this.#members.get(id);
    if (!member?.remote.remoteId) return !member;
    const status = await this.#statusOf(member.remote.remoteId).catch(() => undefined);
    await this.#members.read(id);
    if (status === "gone") await this.#members.confirm(member, "gone");
    else if (status && (status === "running") !== (member.remote.state === "running"))
      await this.#members.doubt(member);
    return status === "gone";
  }

  /** Ends what bears this installation's name and has no record, and notices what has vanished or woken. */
  async sweep(): Promise<void> {
    const { connection, log } = this.#options;
    const listed = await this.#list();
    // A record comes before its sandbox, so in this order none that is listed lacks one.
    await this.#members.readAll();
    const byName = new Map(this.#members.all.map((member) => [this.nameOf(member.remote.id), member]));
    for (const { remoteId, name } of listed) {
      const member = byName.get(name);
      if (member && (member.isCreating || (member.remote.remoteId ?? remoteId) === remoteId)) continue;
      log.warn({ name }, "ending a sandbox that has no record");
      await this.#call((adapter) => adapter.terminate(remoteId)).catch((error: unknown) =>
        log.warn({ name }, connection().explain(error, "end a sandbox").message),
      );
    }
    // A list may lag or come back empty, so only a sandbox's own status says that it has gone.
    const seen = new Set(listed.map(({ remoteId }) => remoteId));
    for (const { remote, isCreating } of byName.values()) {
      const isAsRecorded = remote.state === "running" && seen.has(remote.remoteId ?? "");
      if (remote.kind !== "sandbox" || isCreating || isAsRecorded) continue;
      if (this.#peers.isSettled && !(await this.#peers.isHeldElsewhere(lockOf(remote.id))))
        await this.checkOn(remote.id);
    }
  }

  #call<Result>(work: (adapter: Adapter) => Promise<Result>, timeoutMs?: number): Promise<Result> {
    return this.#options.connection().call(work, timeoutMs);
  }

  #statusOf(remoteId: string): ReturnType<Adapter["status"]> {
    const ifGone = (error: unknown) => (kindOf(error) === "gone" ? ("gone" as const) : Promise.reject(error));
    return this.#call((adapter) => adapter.status(remoteId)).catch(ifGone);
  }

  /** Checked again here, since a mistake would end someone else's sandbox. */
  #list() {
    return this.#call(async (adapter) => {
      const found: { remoteId: string; name: string }[] = [];
      for await (const each of adapter.list()) if (each.name.startsWith(`${this.#options.prefix}-`)) found.push(each);
      return found;
    }, SLOW_CALL_MS);
  }

  async #search({ id }: Remote): Promise<string | undefined> {
    return (await this.#list()).find(({ name }) => name === this.nameOf(id))?.remoteId;
  }

  async #obtain(member: Member, order: RemoteOrder): Promise<string> {
    const { vendor } = this.#options;
    let mayExist = false;
    for (let attempt = 1; ; attempt++) {
      const sentAtMs = Date.now();
      const deadlineMs = vendor.abilities.deadline === "none" ? null : sentAtMs + order.deadlineInMs;
      if (!mayExist) await this.#members.change(member, { runningSinceMs: sentAtMs, deadlineMs });
      try {
        return await this.#call((adapter) => adapter.create(order), SLOW_CALL_MS);
      } catch (error) {
        const kind = kindOf(error);
        mayExist ||= kind === "unclear";
        await sleep(kind === "busy" || kind === "unclear" ? FIRST_RETRY_MS * attempt : 0);
        const found = mayExist ? await this.#search(member.remote).catch(() => undefined) : undefined;
        if (found) return found;
        // A search proves nothing where lists lag, so only the provider's own guard makes a second create safe.
        const isSafe = kind === "busy" ? !mayExist || vendor.guardsNames : kind === "unclear" && vendor.guardsNames;
        if (isSafe && attempt < CREATE_ATTEMPTS) continue;
        if (!mayExist) await this.#members.confirm(member, "gone");
        throw error;
      }
    }
  }

  #canMoveDeadline(): boolean {
    return ["pauses", "movable"].includes(this.#options.vendor.abilities.deadline);
  }

  #isOutOfStep({ remote, leaseUntilMs, isCreating }: Member): boolean {
    if (isCreating || remote.state === "gone") return false;
    if (remote.wanted !== "running") return remote.state !== remote.wanted;
    if (remote.kind === "snapshot" || leaseUntilMs - Date.now() < LEAST_DEADLINE_MS) return false;
    return remote.state !== "running" || (this.#canMoveDeadline() && remote.deadlineMs !== leaseUntilMs);
  }

  async #converge(member: Member): Promise<void> {
    const { remote } = member;
    const { remoteId } = remote;
    if (remote.wanted === "gone" || !remoteId) return this.#end(member);
    const move = async (work: (adapter: Adapter) => Promise<void> | undefined) => {
      await this.#members.doubt(member);
      await this.#call(async (adapter) => work(adapter), SLOW_CALL_MS);
    };
    // It may have paused itself at its deadline, or an earlier attempt may have worked after all.
    const isOverdue = Date.now() + LEAST_DEADLINE_MS >= (remote.deadlineMs ?? Infinity);
    if (remote.state === "unknown" || member.failures > 0 || isOverdue)
      await this.#members.confirm(member, await this.#statusOf(remoteId));
    // The wish may have changed while the provider was asked, or a new doubt have come.
    if (remote.state === "unknown" || !this.#isOutOfStep(member)) return;
    const { leaseUntilMs } = member;
    const { wanted } = member.remote;
    if (wanted === "gone") return this.#end(member);

    const inMs = () => Math.max(leaseUntilMs - Date.now(), LEAST_DEADLINE_MS);
    const isCurrent = async () =>
      (await this.#members.read(remote.id))?.wanted === "running" && member.leaseUntilMs === leaseUntilMs;
    if (wanted === "running") {
      const wasRunning = remote.state === "running";
      if (wasRunning) await this.#call(async (adapter) => adapter.setDeadline?.(remoteId, inMs(), isCurrent));
      else await move((adapter) => adapter.resume?.(remoteId, inMs(), isCurrent));
      const isMoved =
        this.#canMoveDeadline() || (!wasRunning && this.#options.vendor.abilities.deadline === "each_run");
      if (isMoved) await this.#members.change(member, { deadlineMs: leaseUntilMs });
    } else if (remote.state === "running") {
      await move((adapter) => (wanted === "paused" ? adapter.pause : adapter.stop)?.call(adapter, remoteId));
    }
    await this.#members.confirm(member, wanted);
  }

  async #end(member: Member): Promise<void> {
    const { remote } = member;
    const remoteId = remote.remoteId ?? (remote.kind === "sandbox" ? await this.#search(remote) : undefined);
    if (!remoteId) {
      if (remote.kind === "snapshot" || Date.now() - remote.createdAtMs > SEARCH_MS)
        await this.#members.confirm(member, "gone");
      return;
    }
    if (!remote.remoteId) await this.#members.change(member, { remoteId });
    const unlessGone = (error: unknown) => (kindOf(error) === "gone" ? undefined : Promise.reject(error));
    if (remote.kind === "snapshot") {
      await this.#call(async (adapter) => adapter.removeSnapshot?.(remoteId)).catch(unlessGone);
      return this.#members.confirm(member, "gone");
    }
    await this.#call((adapter) => adapter.terminate(remoteId)).catch(unlessGone);
    if ((await this.#statusOf(remoteId)) === "gone") await this.#members.confirm(member, "gone");
  }
}
