/** A worker as one node of a cluster. The embedded server loads nothing from this folder. */
import { availableParallelism } from "node:os";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { BackupStore } from "../../contract/backups.ts";
import type { RootSource, Shape } from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import { type NodeService, snapshotKey } from "../../contract/nodes.ts";
import type { Worker } from "../worker.ts";
import { Bucket, type BucketSettings } from "./bucket.ts";
import { Cache } from "./cache.ts";
import { contextsOf } from "./contexts.ts";
import { Depot } from "./depot.ts";
import { Library } from "./library.ts";
import { requireSameName } from "./name.ts";
import { keyOfLayer } from "./places.ts";
import { reportOf } from "./report.ts";
import { holdSource, imagesOf, layersOf } from "./roots.ts";
import { fetchSandbox, shelveSandbox, volumeIdsOf } from "./sandbox-saves.ts";
import { atMostEvery, SWEEP_MS, Sweeper } from "./sweeper.ts";
import { fetchVolume, shelveVolume } from "./volume-saves.ts";
import { Watch } from "./watch.ts";

const CHORES_MS = 60_000;
const LEAVING_CHECK_MS = 100;

export interface NodeSettings {
  node: string;
  maxShape: Shape;
  bucket: BucketSettings;
}

export interface RunningNode {
  service: NodeService;
  /** Resolves when all has been taken away, or else when what is left has been saved to the node's own disk. */
  leave(patienceMs: number): Promise<void>;
  /** The worker is still its caller's to stop. */
  stop(): Promise<void>;
}

/** A snapshot that is only on this node is as good as lost, so it stays only if the bucket has it too. */
async function shareSnapshot<Made>(worker: Worker, library: Library, id: string, make: () => Promise<Made>) {
  using _pin = library.pin(snapshotKey(id));
  const made = await make();
  try {
    await library.push(snapshotKey(id));
    return made;
  } catch (error) {
    await worker.removeSnapshot(id);
    throw error;
  }
}

function backupsOf(worker: Worker, library: Library): BackupStore {
  return {
    async *pack(snapshotId, label) {
      using _held = await library.hold(snapshotKey(snapshotId));
      yield* worker.backups.pack(snapshotId, label);
    },
    async unpack(snapshotId, backup, admit) {
      let held: Awaited<ReturnType<typeof holdSource<RootSource>>> | undefined;
      const admitHere: typeof admit = async (label, sizeBytes) => {
        held = await holdSource(worker, library, await admit(label, sizeBytes));
        return held.source;
      };
      const unpack = () => worker.backups.unpack(snapshotId, backup, admitHere);
      return shareSnapshot(worker, library, snapshotId, unpack).finally(() => held?.[Symbol.dispose]());
    },
  };
}

function bucketOf(library: Library): NodeService["bucket"] {
  const { depot } = library;
  const sweeper = new Sweeper(depot);
  return {
    keysOf: async (layerIds) => layerIds.map(keyOfLayer),
    labels: (keys) =>
      depot.inTurn.map(keys, async (key) => {
        // No tenant pays for an asset, or for what it rests on.
        const label = key.startsWith("assets/") ? { needs: [], sizeBytes: 0 } : await depot.label(key);
        return label && { needs: label.needs, sizeBytes: label.sizeBytes };
      }),
    snapshotIds: async () => (await depot.list(snapshotKey(""))).map(({ key }) => basename(key)),
    async remove(keys) {
      for (const key of keys) await depot.remove(key);
    },
    keepOnly: atMostEvery(SWEEP_MS, (keys: string[]) => sweeper.sweep([...keys, library.baseKey])),
  };
}

export async function startNode(worker: Worker, { node, maxShape, ...given }: NodeSettings): Promise<RunningNode> {
  const { settings, boxes } = worker.insides;
  const { log } = settings;
  if (settings.rootless) throw new CorralError("unsupported", "A cluster's worker must run as root.");
  requireSameName(settings.home, node);
  const bucket = new Bucket(given.bucket);
  // A bucket that is down must not keep the node from the sandboxes that it has.
  await bucket.open().catch((err: unknown) => {
    if (!hasCode(err, "invalid_config")) return log.warn({ err }, "cannot reach the bucket yet");
    bucket.close();
    throw err;
  });
  const library = new Library(worker, new Depot(bucket), given.bucket.keepAssets);
  const [cache, watch] = [new Cache(worker, library), new Watch(worker)];
  let [isLeaving, isClosing, arrivals, hurryAtMs] = [false, false, 0, Number.POSITIVE_INFINITY];

  const admit = async (volumeIds: string[], work: () => Promise<void>) => {
    if (isLeaving) throw new CorralError("at_capacity", `The node ${node} is leaving. Try again.`, { retryAfterS: 1 });
    using _use = watch.useVolumes(volumeIds);
    arrivals++;
    await work().finally(() => arrivals--);
  };

  // Waking a sandbox would use up the memory that is being saved for the next worker.
  const requireOpen = () => {
    if (isClosing) throw new CorralError("sandbox_unavailable", `The node ${node} is stopping. Try again soon.`);
  };

  const service: NodeService = {
    report: async () => reportOf(worker, library.places, { node, maxShape, isLeaving }),
    survey: async () => watch.survey(),
    gauges: async (id) =>
      (id === undefined ? [...boxes.keys()].filter((each) => boxes.get(each)?.isAlive) : [id]).flatMap((each) => {
        const gauges = worker.gauges(each);
        return gauges ? [[each, gauges]] : [];
      }),
    status: async (id) => watch.status(id),
    async create(order) {
      await admit(
        order.volumes.map(({ id }) => id),
        async () => {
          using _snapshot = order.snapshot && (await library.hold(snapshotKey(order.snapshot.id)));
          using held = await holdSource(worker, library, order);
          await worker.create(held.source);
          watch.note(order.id, "hasLeaseOrPause");
          // It starts shut, and a create that cannot open it is undone.
          watch.note(order.id, "hasNetwork");
        },
      );
      return watch.status(order.id);
    },
    async lease(id, untilMs) {
      requireOpen();
      worker.lease(id, untilMs);
      watch.note(id, "hasLeaseOrPause");
    },
    async pause(id, because, toStop) {
      worker.pause(id, because, toStop);
      watch.note(id, "hasLeaseOrPause");
    },
    saveToDisk: (id) => worker.saveToDisk(id),
    stop: (id) => worker.stopBox(id),
    async load(id) {
      requireOpen();
      await worker.load(id);
    },
    async updateImage(id, source) {
      using held = await holdSource(worker, library, source);
      await worker.updateImage(id, held.source);
    },
    async rollBack(id, snapshot) {
      using _held = await library.hold(snapshotKey(snapshot.id));
      await worker.rollBack(id, snapshot);
    },
    async destroy(id, because) {
      const record = boxes.get(id)?.body.record;
      using _use = record && watch.useVolumes(volumeIdsOf(record));
      worker.destroy(id, because);
    },
    async setEgress(id, egress) {
      worker.setEgress(id, egress);
      watch.note(id, "hasNetwork");
    },
    collectConnections: async () => worker.gates.collect(),
    computer: (id) => worker.computer(id),
    stayAwake: (id, signal) => watch.stayAwake(id, signal),
    awaitQuiet: (id, patienceMs) => watch.awaitQuiet(id, Math.min(patienceMs, Math.max(hurryAtMs - Date.now(), 0))),
    shelve: (id) => shelveSandbox(worker, library, id),
    fetch: (id, save, how) => admit(save.volumeIds, () => fetchSandbox(worker, library, id, save, how)),
    snapshot(id, snapshot) {
      const make = () => worker.snapshot(id, snapshot);
      return snapshot.toKeep ? shareSnapshot(worker, library, snapshot.id, make) : make();
    },
    removeSnapshot: (snapshotId) => worker.removeSnapshot(snapshotId),
    snapshotIds: async () => worker.snapshots.ids(),
    measureSpace: (onlyIds) => worker.measureSpace(onlyIds),
    pruneAssets: () => cache.trimRoots().then(() => worker.collector.assets.prune()),
    volumes: {
      make: (id, sizeMib) => admit([id], () => worker.volumes.make(id, sizeMib)),
      shelve: async (id) => shelveVolume(worker, library, id),
      fetch: (id, save) => admit([id], () => fetchVolume(worker, library, id, save)),
      remove: (id) => worker.volumes.remove(id),
    },
    images: imagesOf(worker, library, cache),
    layers: layersOf(worker, library, cache),
    contexts: contextsOf(worker.contexts, library),
    backups: backupsOf(worker, library),
    bucket: bucketOf(library),
  };

  let isStopped = false;
  let chores: Promise<void> | undefined;
  const doChores = (...work: (() => Promise<void>)[]) => {
    chores ??= (async () => {
      for (const chore of work) {
        await chore().catch((err: unknown) => isStopped || log.warn({ err }, "a node's housekeeping failed"));
      }
    })().finally(() => {
      chores = undefined;
    });
  };
  // Ahead of need, or the first sandbox to be shelved would wait for it. Each push keeps it from being collected.
  const shareBase = () => library.push(library.baseKey);
  doChores(shareBase);
  const timer = setInterval(() => doChores(() => cache.trim(), shareBase), CHORES_MS).unref();

  return {
    service,
    async leave(patienceMs) {
      const untilMs = Date.now() + patienceMs;
      isLeaving = true;
      hurryAtMs = Date.now() + patienceMs / 4;
      await worker.tidyUp();
      const isEmpty = () => arrivals + boxes.size + worker.volumes.ids().length === 0;
      while (!isEmpty() && !isStopped && Date.now() < untilMs) await sleep(LEAVING_CHECK_MS);
      isClosing = true;
      for (const id of boxes.keys()) worker.pause(id, "The sandbox's node is stopping. Try again soon.");
      await pLimit(availableParallelism()).map([...boxes], async ([id, box]) => {
        await box.saveToDisk();
        const { saveFailure } = box.condition;
        if (box.isAlive && saveFailure) log.warn({ id, saveFailure }, "cannot save a sandbox before its node stops");
      });
      await worker.tidyUp();
    },
    async stop() {
      isStopped = true;
      clearInterval(timer);
      bucket.close();
      await chores;
    },
  };
}
