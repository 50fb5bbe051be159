/** Real workers in this process, each with a home of its own, over one real bucket. */
import "../support/offline.ts";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Order } from "../../src/contract/computer.ts";
import { newId } from "../../src/contract/ids.ts";
import { DEFAULT_SHAPE } from "../../src/contract/limits.ts";
import { HOUR_MS } from "../../src/contract/units.ts";
import { loadConfig } from "../../src/server/config.ts";
import { startWorker } from "../../src/server/parts.ts";
import { type Assets, findAssets } from "../../src/server/setup/assets.ts";
import { startNode } from "../../src/worker/node/index.ts";
import type { TestBucket } from "../support/s3.ts";
import { expectNoLeftovers } from "../support/server.ts";

export const TENANT = "key_test";
export const never = new AbortController().signal;
const log = { debug() {}, info() {}, warn() {}, error: (...said) => console.error(...said) };

interface Options {
  home?: string;
  keepAssets?: boolean;
  assetsDir?: string;
  assets?: Partial<Assets>;
}

export async function startTestNode(bucket: Omit<TestBucket, "client" | "stop">, options: Options = {}) {
  const { home = mkdtempSync(join(tmpdir(), "corral-test-")), keepAssets = false } = options;
  const usual = loadConfig({ home });
  const config = { ...usual, assets_dir: options.assetsDir ?? usual.assets_dir, pool: { ...usual.pool, size: 0 } };
  const assets = { ...(findAssets(usual) as Assets), ...options.assets };
  const worker = await startWorker(config, assets, log);
  const node = await startNode(worker, { node: home, maxShape: DEFAULT_SHAPE, bucket: { ...bucket, keepAssets } });
  const { service } = node;
  const run = async (id: string, command: string) => {
    const launch = { command, env: {}, maxOutputBytes: 100_000 };
    const { stdout, stderr } = await service.computer(id).commands.run(launch, never);
    return `${stdout}${stderr}`.trim();
  };
  return {
    ...{ ...service, home, worker, assets, run, leave: node.leave },
    async make(order: Partial<Order> = {}) {
      const id = newId("sbx");
      const usualOrder = { tenant: TENANT, template: "base", shape: DEFAULT_SHAPE, leaseMs: HOUR_MS, volumes: [] };
      await service.create({ id, ...usualOrder, ...order });
      return id;
    },
    async wake(id: string) {
      await service.load(id);
      await service.lease(id, Date.now() + HOUR_MS);
    },
    /** As the end of its process would, but for the sandboxes that are in memory. */
    async halt() {
      await node.stop();
      await worker.stop();
    },
    async end() {
      for (const id of worker.ids()) worker.destroy(id, "The test is over.");
      await this.halt();
      await expectNoLeftovers(home).finally(() => rmSync(home, { recursive: true, force: true }));
    },
  };
}
export type TestNode = Awaited<ReturnType<typeof startTestNode>>;

export async function takeOff(from: TestNode, id: string) {
  await from.pause(id, "It is moving.");
  const save = await from.shelve(id);
  await from.destroy(id, "It has moved.");
  return save;
}

export async function move(id: string, from: TestNode, to: TestNode) {
  const save = await takeOff(from, id);
  await to.fetch(id, save, { withMemory: true });
  await to.wake(id);
  return save;
}

/** A way to the bucket that can be cut. */
export async function startRelay(url: string) {
  const sockets = new Set<Socket>();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return void near.destroy();
    const far = connect(Number(new URL(url).port), "127.0.0.1");
    for (const [from, to] of [[near, far] as const, [far, near] as const]) {
      sockets.add(from);
      from.on("error", () => {}).on("close", () => sockets.delete(from) && to.destroy());
      from.pipe(to);
    }
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const cut = (isNow: boolean) => {
    isCut = isNow;
    for (const socket of sockets) socket.destroy();
  };
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, cut, close: () => server.close() };
}
