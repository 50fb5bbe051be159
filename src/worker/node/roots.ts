/** Layers and images, as the replicas name them. */
import { createHash } from "node:crypto";
import pLimit, { type LimitFunction } from "p-limit";
import type { RootSource } from "../../contract/computer.ts";
import type { ImageInfo } from "../../contract/images.ts";
import type { Layer, LayerKey } from "../../contract/layers.ts";
import type { NodeService, SharedImage } from "../../contract/nodes.ts";
import { IMAGE_VARIABLES } from "../guest/commands.ts";
import { bottomOf, readLayer } from "../layers/stack.ts";
import type { Worker } from "../worker.ts";
import type { Cache } from "./cache.ts";
import type { Library } from "./library.ts";
import { keyOfLayer, layerIdOf } from "./places.ts";
import { STEPS } from "./sweeper.ts";

/** Starts the tenant under which an image is named while it is being taken in. */
const PASSING = "(passing) ";

function stepOf(parentKey: string, { tenant, step }: LayerKey): string {
  return (
    STEPS +
    createHash("sha256")
      .update(JSON.stringify([tenant, parentKey, step]))
      .digest("hex")
  );
}

/** The same source as this node's worker names it. Its root stays on the node until the result is disposed of. */
export async function holdSource<Source extends Pick<RootSource, "layerId">>(
  worker: Worker,
  library: Library,
  source: Source,
): Promise<Disposable & { source: Source }> {
  if (source.layerId === undefined) return { source, [Symbol.dispose]: () => {} };
  const { root, ...pin } = await library.hold(keyOfLayer(source.layerId));
  return { source: { ...source, layerId: worker.layers.idOf(root) }, ...pin };
}

export function layersOf(worker: Worker, library: Library, cache: Cache): NodeService["layers"] {
  const { places, depot } = library;
  const share = async (layer: Layer, key: LayerKey): Promise<Layer> => {
    const root = worker.layers.dirOf(layer.id);
    const [own, parent] = [places.keyOf(root), places.keyOf(readLayer(root)?.parentDir ?? root)];
    await library.push(own, root);
    await depot.bucket.put(stepOf(parent, key), Buffer.from(own));
    return { ...layer, id: layerIdOf(own) };
  };
  const findHere = async (parent: string, key: LayerKey) => {
    const parentDir = places.find(parent);
    const layer = parentDir && worker.layers.find(parentDir, key);
    // One that was fetched may rest on another build of the same name.
    const restsOn = layer && readLayer(worker.layers.dirOf(layer.id))?.parentDir;
    return restsOn && places.keyOf(restsOn) === parent ? share(layer, key) : undefined;
  };
  const findInBucket = async (parent: string, key: LayerKey): Promise<Layer | undefined> => {
    const found = (await depot.bucket.get(stepOf(parent, key)))?.toString();
    const label = found && (await library.refresh(found));
    return label ? { id: layerIdOf(found), sizeBytes: label.sizeBytes, isShared: key.tenant === null } : undefined;
  };
  return {
    async foundationOf({ tenant, template, layerId }) {
      using held = await library.hold(
        layerId === undefined ? places.keyOf(worker.images.rootOf(tenant, template)) : keyOfLayer(layerId),
      );
      const { env, workingDir } = worker.images.defaultsOf(bottomOf(held.root)) ?? {};
      return { id: layerIdOf(places.keyOf(held.root)), env: { ...IMAGE_VARIABLES, ...env }, workingDir };
    },
    async find(parentId, key) {
      // A shipped layer that came with the node has the next steps' layers on it. A tenant's newest is in the bucket.
      const [first, second] = key.tenant === null ? [findHere, findInBucket] : [findInBucket, findHere];
      return (await first(keyOfLayer(parentId), key)) ?? second(keyOfLayer(parentId), key);
    },
    commit: async (sandboxId, key) => share(await worker.commitLayer(sandboxId, key), key),
    keepOnly: (layerIds) => cache.keepOnly(layerIds.map(keyOfLayer)),
  };
}

export function imagesOf(worker: Worker, library: Library, cache: Cache): NodeService["images"] {
  const { images } = worker;
  const { shelf } = images;
  // An image is furnished from the base image, so it is the same only where that is.
  images.idSalt = library.baseKey;
  const leftOver = shelf.namesOf(undefined).filter(({ tenant }) => tenant.startsWith(PASSING));
  if (leftOver.length > 0) shelf.rename(leftOver, []);

  const queues = new Map<string, LimitFunction>();
  const takeIn = async (tenant: string, work: (tenant: string) => Promise<ImageInfo>): Promise<SharedImage> => {
    await cache.makeRoomForImage();
    const info = await work(PASSING + tenant);
    const key = library.places.keyOf(images.rootOf(PASSING + tenant, info.name));
    using _pin = library.pin(key);
    const namings = shelf.namesOf(PASSING + tenant);
    for (const { id } of namings) library.keepImage(id);
    shelf.rename(namings, []);
    await library.push(key);
    return { ...info, layerId: layerIdOf(key) };
  };
  const inTurn: typeof takeIn = (tenant, work) => {
    const queue = queues.get(tenant) ?? pLimit(1);
    queues.set(tenant, queue);
    return queue(takeIn, tenant, work);
  };
  return {
    pull: (pull, signal) => inTurn(pull.tenant, (tenant) => images.pull({ ...pull, tenant }, signal)),
    load: (recipient, name, archive, signal) =>
      inTurn(recipient.tenant, (tenant) => images.load({ ...recipient, tenant }, name, archive, signal)),
  };
}
