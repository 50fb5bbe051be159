/** Images, layers, build contexts, backups and volumes, which lie in the bucket and which any node can fetch. */
import { LRUCache } from "lru-cache";
import type { BackupStore } from "../../contract/backups.ts";
import type { RootSource } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import { isImageName } from "../../contract/image-names.ts";
import { type ImageInfo, type Images, noSuchImage } from "../../contract/images.ts";
import type { ContextStore, LayerStore } from "../../contract/layers.ts";
import { type Label, type SharedImage, snapshotKey } from "../../contract/nodes.ts";
import type { VolumeStore } from "../../contract/volumes.ts";
import type { Movers } from "./movers.ts";
import type { Parts } from "./parts.ts";

const MAX_NAMES = 1000;

const shown = ({ layerId: _, ...image }: SharedImage): ImageInfo => image;

/** A worker knows no names of images. */
export async function withLayerId<Source extends RootSource>({ images }: Parts, source: Source): Promise<Source> {
  if (source.layerId !== undefined || !isImageName(source.template)) return source;
  const [image] = await images.list(source.tenant, source.template);
  if (!image) throw noSuchImage(source.template);
  return { ...source, layerId: image.layerId };
}

export function sharedImages({ roster, images, inTurn }: Parts): Images {
  const add = (tenant: string, name: string | undefined, get: () => Promise<SharedImage>) =>
    inTurn(`the images of ${tenant}`, async () => {
      if ((await images.list(tenant)).filter((image) => image.name !== name).length >= MAX_NAMES) {
        throw new CorralError("quota_exceeded", `A key keeps at most ${MAX_NAMES} names of images. Remove one.`);
      }
      const image = await get();
      await images.put(tenant, image);
      return shown(image);
    });
  return {
    async pull(pull, signal) {
      const known = async () => (pull.onlyIfMissing ? (await images.list(pull.tenant, pull.name))[0] : undefined);
      const image = await known();
      if (image) return shown(image);
      return add(pull.tenant, pull.name, async () => (await known()) ?? roster.any().images.pull(pull, signal));
    },
    load: (recipient, name, archive, signal) =>
      add(recipient.tenant, name, () => roster.any().images.load(recipient, name, archive, signal)),
    list: async (tenant) => (await images.list(tenant)).map(shown),
    async remove(tenant, name) {
      const [image] = await images.list(tenant, name);
      if (!image) throw noSuchImage(name);
      await images.remove(tenant, name);
      return shown(image);
    },
  };
}

/** What never changes, and is asked for inside transactions, is asked of a worker once. */
function remembered<Answer extends {}>(ask: (questions: string[]) => Promise<(Answer | undefined)[]>) {
  const known = new LRUCache<string, Answer>({ max: 100_000 });
  return async (questions: string[]): Promise<Answer[]> => {
    const unknown = questions.filter((question) => !known.has(question));
    const answers = unknown.length > 0 ? await ask(unknown) : [];
    for (const [index, question] of unknown.entries()) known.set(question, answers[index]);
    return questions.flatMap((question) => known.get(question) ?? []);
  };
}

export function sharedLayers(parts: Parts, movers: Movers): LayerStore {
  const { roster, images, book } = parts;
  const keysOf = remembered<string>((layerIds) => roster.any().bucket.keysOf(layerIds));
  const labelsOf = remembered<Label>((keys) => roster.any().bucket.labels(keys));
  const withImages = async (tenant: string | undefined, layerIds: string[]) => [
    ...new Set([...layerIds, ...(await images.list(tenant)).map(({ layerId }) => layerId)]),
  ];
  return {
    foundationOf: async (tenant, template) =>
      roster.any().layers.foundationOf(await withLayerId(parts, { tenant, template })),
    find: async (parentId, key) => roster.any().layers.find(parentId, key),
    commit: (id, key) => movers.withNode(id, ({ service }) => service.layers.commit(id, key)),
    async bytesOf(tenant, { layerIds, snapshotIds }) {
      const own = await keysOf(await withImages(tenant, layerIds));
      const under = (await labelsOf([...own, ...snapshotIds.map(snapshotKey)])).flatMap(({ needs }) => needs);
      const labels = await labelsOf([...new Set([...own, ...under])]);
      return labels.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
    },
    async keepOnly(ids) {
      if (roster.reachable.length === 0) return;
      const layerIds = await withImages(undefined, ids);
      await roster.askAll(({ service }) => service.layers.keepOnly(layerIds));
      const saves = (await book.saves()).map(({ save }) => save.key);
      await roster.any().bucket.keepOnly([...(await keysOf(layerIds)), ...saves]);
    },
  };
}

export const sharedContexts = ({ roster }: Parts): ContextStore => ({
  put: async (...args) => roster.any().contexts.put(...args),
  has: async (...args) => roster.any().contexts.has(...args),
  read: (...args) => roster.any().contexts.read(...args),
  remove: async (...args) => roster.any().contexts.remove(...args),
  sweep: async () => void (await roster.askAll(({ service }) => service.contexts.sweep())),
});

export const sharedBackups = (parts: Parts): BackupStore => ({
  pack: (...args) => parts.roster.any().backups.pack(...args),
  unpack: async (id, backup, admit) =>
    parts.roster.any().backups.unpack(id, backup, async (...args) => withLayerId(parts, await admit(...args))),
});

export function sharedVolumes({ roster, book }: Parts, movers: Movers): VolumeStore {
  return {
    make: (id, sizeMib) =>
      movers.holding([id], async () => {
        const node = await movers.place({}, [], ({ service }) => service.volumes.make(id, sizeMib));
        await book.add(id, node.name);
      }),
    // Its files are found through the database alone.
    keep() {},
    isKept: () => false,
    remove: (id) =>
      movers.holding([id], async () => {
        const placement = await book.remove<{ key: string }>(id);
        movers.discard(placement?.save);
        await roster.find(placement?.node ?? null)?.service.volumes.remove(id);
      }),
    ids: () => book.ids("volume"),
  };
}
