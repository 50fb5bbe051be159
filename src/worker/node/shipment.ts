/** Puts all that an embedded server keeps in the bucket, and leaves its home as fit to be served as it was. */
import { CorralError, hasCode, messageOf } from "../../contract/errors.ts";
import { type Save, type SharedImage, snapshotKey } from "../../contract/nodes.ts";
import type { SnapshotSave } from "../../contract/placements.ts";
import { lineageOf } from "../state/snapshots.ts";
import type { Worker } from "../worker.ts";
import { Bucket, type BucketSettings } from "./bucket.ts";
import { Depot } from "./depot.ts";
import { Library } from "./library.ts";
import { keyOfLayer, layerIdOf } from "./places.ts";
import { processorOfThisMachine } from "./processor.ts";
import { shelveSandbox } from "./sandbox-saves.ts";
import { storeVolume } from "./volume-saves.ts";

export type Cargo = Record<"sandboxIds" | "volumeIds" | "snapshotIds" | "layerIds", string[]>;

export interface Shipment {
  /** Of sandboxes and volumes. */
  saves: Map<string, Save>;
  snapshots: Map<string, SnapshotSave>;
  images: [tenant: string, image: SharedImage][];
  /** What the cluster calls each. */
  layerIds: Map<string, string>;
}

interface Overseer {
  report(line: string): void;
  signal: AbortSignal;
}

const GONE = ["sandbox_ended", "volume_not_found", "snapshot_not_found", "template_not_found"] as const;

async function send(worker: Worker, library: Library, cargo: Cargo, { report }: Overseer): Promise<Shipment> {
  const shipment: Shipment = { saves: new Map(), snapshots: new Map(), images: [], layerIds: new Map() };
  /** What had lost its files before is as lost in the cluster, and must not keep the rest out of it. */
  const each = async (what: string, ids: string[], sendOne: (id: string) => Promise<unknown>) => {
    for (const [index, id] of ids.entries()) {
      report(`Sending ${what} ${index + 1} of ${ids.length}`);
      await sendOne(id).catch((cause: unknown) => {
        if (hasCode(cause, ...GONE)) return report(`The files of the ${what} ${id} are gone, so it is left out.`);
        const code = cause instanceof CorralError ? cause.code : "internal";
        throw new CorralError(code, `The ${what} ${id} cannot be sent, so nothing was imported. ${messageOf(cause)}`, {
          cause,
        });
      });
    }
  };
  const push = async (root: string) => {
    const key = library.places.keyOf(root);
    await library.push(key, root);
    return key;
  };

  for (const id of worker.ids()) {
    worker.pause(id, "The installation is moving to a cluster.");
    // It has no record, and could keep a volume mounted.
    if (!cargo.sandboxIds.includes(id)) await worker.stopBox(id);
  }
  const { saves, snapshots, images, layerIds } = shipment;
  await each("sandbox", cargo.sandboxIds, async (id) => saves.set(id, await shelveSandbox(worker, library, id)));
  await each("volume", cargo.volumeIds, async (id) => saves.set(id, await storeVolume(worker, library, id)));
  await each("snapshot", cargo.snapshotIds, async (id) => {
    lineageOf(worker.snapshots.dirOf(id));
    await library.push(snapshotKey(id));
    snapshots.set(id, { key: snapshotKey(id), processor: processorOfThisMachine() });
  });
  await each("layer", cargo.layerIds, async (id) => layerIds.set(id, layerIdOf(await push(worker.layers.dirOf(id)))));
  const namings = worker.images.shelf.namesOf(undefined);
  await each("image", [...new Set(namings.map(({ id }) => id))], (id) => push(worker.images.shelf.rootOf(id)));
  for (const tenant of new Set(namings.map((naming) => naming.tenant))) {
    for (const image of await worker.images.list(tenant)) {
      const layerId = layerIdOf(library.places.keyOf(worker.images.rootOf(tenant, image.name)));
      images.push([tenant, { ...image, layerId }]);
    }
  }

  // A cluster that is already running collects what no record of its own has wanted for an hour.
  const keys = [...saves.values()].map(({ key }) => key);
  const ofLayers = [...layerIds.values(), ...images.map(([, { layerId }]) => layerId)].map(keyOfLayer);
  await library.depot.inTurn.map([...keys, ...ofLayers], async (key) => {
    if (await library.refresh(key)) return;
    throw new CorralError("sandbox_unavailable", `${key} has left the bucket. Stop the replicas, and import again.`);
  });
  return shipment;
}

export async function ship(worker: Worker, settings: BucketSettings, cargo: Cargo, overseer: Overseer) {
  const bucket = new Bucket(settings);
  overseer.signal.addEventListener("abort", () => bucket.close());
  try {
    await bucket.open();
    const library = new Library(worker, new Depot(bucket), settings.keepAssets);
    if (!settings.keepAssets) overseer.report(`s3.keep_assets is off, so the nodes must have ${library.baseKey}.`);
    const shipment = await send(worker, library, cargo, overseer);
    overseer.signal.throwIfAborted();
    return shipment;
  } catch (error) {
    if (!overseer.signal.aborted) throw error;
    throw new CorralError("aborted", "The import was interrupted, and changed no record. Run it again.");
  } finally {
    bucket.close();
  }
}
