import { Isolation } from "../contract/sandboxes.ts";
import type { Worker } from "../worker/worker.ts";
import type { Capabilities, Provider } from "./provider.ts";

/** Sandboxes on the server's own machine. */
export function localProvider(worker: Worker, limits: Omit<Capabilities, "templates" | "isolations">): Provider {
  return {
    get capabilities() {
      const { templates, tiers } = worker;
      const isolations = Isolation.options.filter((isolation) => tiers[isolation] && !tiers[isolation].refusal);
      return { templates, isolations, tiers, ...limits };
    },
    backups: worker.backups,
    images: worker.images,
    volumes: worker.volumes,
    building: {
      contexts: worker.contexts,
      layers: {
        foundationOf: async (tenant, template) => worker.roots.foundationOf(tenant, template),
        find: async (parentId, key) => worker.layers.find(worker.layers.dirOf(parentId), key),
        commit: async (id, key) => worker.commitLayer(id, key),
        bytesOf: async (tenant, held) => worker.roots.bytesOf(tenant, held),
        keepOnly: (ids) => worker.roots.keepOnly(ids),
      },
    },
    create: (order) => worker.create(order),
    lease: async (id, untilMs) => worker.lease(id, untilMs),
    pause: async (id, because, toStop) => worker.pause(id, because, toStop),
    saveToDisk: (id) => worker.saveToDisk(id),
    stop: (id) => worker.stopBox(id),
    load: (id) => worker.load(id),
    updateImage: async (id, source) => worker.updateImage(id, source),
    rollBack: async (id, snapshot) => worker.rollBack(id, snapshot),
    snapshot: (id, snapshot) => worker.snapshot(id, snapshot),
    removeSnapshot: (snapshotId) => worker.removeSnapshot(snapshotId),
    snapshotIds: async () => worker.snapshots.ids(),
    measureSpace: (onlyIds) => worker.measureSpace(onlyIds),
    pruneAssets: () => worker.collector.assets.prune(),
    destroy: async (id, because) => worker.destroy(id, because),
    ids: async () => worker.ids(),
    condition: async (id) => worker.condition(id),
    crashCounts: () => worker.crashCounts(),
    meter: async (id) => worker.meter(id),
    gauges: async (id) => worker.gauges(id),
    computer: (id) => worker.computer(id),
    setEgress: async (id, egress) => worker.setEgress(id, egress),
    collectConnections: async () => worker.gates.collect(),
  };
}
