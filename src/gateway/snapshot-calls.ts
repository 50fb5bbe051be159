import type { Key } from "../billing/index.ts";
import type { Bytes } from "../contract/computer.ts";
import type { SnapshotInfo, SnapshotList } from "../contract/state.ts";
import { listSnapshots, type SnapshotQuery } from "../sandboxes/index.ts";
import { exportSnapshot, type ImportRequest, importSnapshot, type Sender } from "./backups.ts";
import type { Context } from "./context.ts";
import { performFree } from "./free-call.ts";
import { pageOf, type Scope, scopeOf } from "./lookup.ts";
import { keepPace } from "./path.ts";
import { describeSnapshot, ownSnapshot, planDeletion } from "./snapshots.ts";

/** The calls on snapshots that exist. Taking one is a call on its sandbox. */
export class SnapshotCalls {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  async list(key: Key, query: SnapshotQuery & Scope): Promise<SnapshotList> {
    await keepPace(this.#context, key);
    const { db } = this.#context.store;
    const found = await listSnapshots(db, await scopeOf(this.#context, key, query), {
      ...query,
      limit: query.limit + 1,
    });
    const [page, next_cursor] = pageOf(found, query.limit, (snapshot) => snapshot.id);
    return { snapshots: await Promise.all(page.map((snapshot) => describeSnapshot(db, snapshot))), next_cursor };
  }

  async get(key: Key, reference: string): Promise<SnapshotInfo> {
    await keepPace(this.#context, key);
    return describeSnapshot(this.#context.store.db, await ownSnapshot(this.#context, key, reference));
  }

  remove(caller: Key, reference: string) {
    const plan = async () => planDeletion(this.#context, await ownSnapshot(this.#context, caller, reference));
    return performFree(this.#context, caller, "snapshot-delete", plan);
  }

  export(caller: Key, reference: string, send: Sender) {
    return exportSnapshot(this.#context, caller, reference, send);
  }

  import(caller: Key, request: ImportRequest, backup: Bytes) {
    return importSnapshot(this.#context, caller, request, backup);
  }
}
