/** A worker whose sandboxes are entries in a map, behind the real wire. All that is measured is then the control plane's. */
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { type Computer, type Condition, NO_USE } from "../../src/contract/computer.ts";
import { DEFAULT_SHAPE } from "../../src/contract/limits.ts";
import { NODE_PROTOCOL, type NodeService } from "../../src/contract/nodes.ts";
import { createAnswerer, type Identity } from "../../src/worker/wire/answerer.ts";
import { dispatchTo } from "../../src/worker/wire/service.ts";

const PLACES = 1000;
const TIERS = { gvisor: { savesMemory: true, mountsVolumes: true } };
const EXITED = { exit_code: 0, signal: null, timed_out: false, reason: null, message: null };

const nothing = async () => {};
const none = async () => [];
const conditionNow = (): Condition => ({
  ...{ crashes: 0, lastCrash: null, starved: false, lastRefusalMs: 0 },
  ...{ activeAtMs: Date.now(), memory: "resident", saveFailure: null },
});

export async function simulateWorker(node: string, identity: Identity) {
  const ids = new Set<string>();
  const run: Computer["commands"]["run"] = async () => ({
    ...{ status: EXITED, stdout: Buffer.from("42\n"), stderr: Buffer.alloc(0), truncated: false },
  });
  const service = {
    report: async () => ({
      ...{ protocol: NODE_PROTOCOL, node, nowMs: Date.now(), isLeaving: false, processor: "", templates: ["base"] },
      ...{ tiers: TIERS, maxShape: DEFAULT_SHAPE, shortage: null, load: ids.size / PLACES, warm: {}, layerIds: [] },
    }),
    survey: async () => ({
      sandboxes: [...ids].map((id) => ({
        id,
        activeAtMs: Date.now(),
        crashes: 0,
        isPutAway: false,
        isUnattended: false,
      })),
      volumes: [],
    }),
    gauges: async () => [...ids].map((id) => [id, { cpuUs: 0, diskBytes: 0, memoryBytes: 1, cacheBytes: 0 }]),
    status: async (id) => (ids.has(id) ? { condition: conditionNow(), meter: NO_USE } : undefined),
    create: async ({ id }) => void ids.add(id),
    destroy: async (id) => void ids.delete(id),
    computer: () => ({ commands: { run } }) as Computer,
    async *stayAwake(_id, signal) {
      yield;
      if (!signal.aborted) await once(signal, "abort");
    },
    ...{ lease: nothing, pause: nothing, setEgress: nothing, collectConnections: none, snapshotIds: none },
    bucket: { keysOf: none, labels: none, snapshotIds: none, remove: nothing, keepOnly: nothing },
  } satisfies Partial<NodeService>;
  const sweeps = { layers: { keepOnly: nothing }, contexts: { sweep: nothing } };
  const server = createAnswerer(identity, dispatchTo({ ...service, ...sweeps } as unknown as NodeService), console);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, close: () => void server.close() };
}
