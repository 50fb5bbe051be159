import { join } from "node:path";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { Store } from "../../src/store/store.ts";
import type { Postgres } from "./postgres.ts";

export const SILENT = { debug() {}, info() {}, warn() {}, error() {} };

let openOnPostgres: (() => Promise<Store>) | undefined;

/** An empty one: in `folder`, unless this file has called `usePostgres`. */
export const openTestStore = (folder: string): Promise<Store> =>
  openOnPostgres?.() ?? Store.open(join(folder, "corral.db"));

export const isOnPostgres = (): boolean => openOnPostgres !== undefined;

/** Starts a server for the calling file, and puts that file's stores on it. */
export async function usePostgres() {
  const { queryOnce, startPostgres } = await import("./postgres.ts");
  const { connectStore, migrateStore } = await import("../../src/store/postgres.ts");
  const { TABLES } = await import("../../src/store/copy.ts");
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });
  afterAll(() => server?.stop());

  async function migrated(): Promise<string> {
    const url = await server.newDatabase();
    await migrateStore(url);
    return url;
  }
  const open = (url: string, options = {}) => connectStore({ url, maxConnections: 5, log: SILENT, ...options });
  /** It is closed when the test ends, if not before. */
  async function connect(url: string, options = {}): Promise<Store> {
    const store = await open(url, options);
    onTestFinished(() => store.close());
    return store;
  }

  // A model opens hundreds of stores, and emptying a database is much quicker than making one.
  const spare: string[] = [];
  const emptying = TABLES.toReversed().map((table) => `delete from ${table}`);
  openOnPostgres = async () => {
    const url = spare.pop() ?? (await migrated());
    const store = await open(url);
    const close = store.close.bind(store);
    store.close = async () => {
      await close();
      await queryOnce(url, emptying.join(";"));
      spare.push(url);
    };
    return store;
  };
  return { server: () => server, migrated, connect };
}
