import type { RootSource } from "../contract/computer.ts";
import type { Foundation, LayerStore } from "../contract/layers.ts";
import type { Box } from "./box.ts";
import { IMAGE_VARIABLES } from "./guest/commands.ts";
import { ImageStore } from "./images/store.ts";
import { bottomOf, stacksOf } from "./layers/stack.ts";
import { Layers } from "./layers/store.ts";
import type { Pool } from "./pool.ts";
import type { BoxSettings } from "./settings.ts";
import type { Collector } from "./space/collector.ts";
import type { Snapshots } from "./state/snapshots.ts";

/** All that can rest on a root. */
interface Users {
  boxes: ReadonlyMap<string, Box>;
  snapshots: Snapshots;
  pool(): Pool;
}

const known = (imageDirs: (string | undefined)[]) => imageDirs.flatMap((imageDir) => imageDir ?? []);

/** The root filesystems of one machine, images and layers together. Each is kept while anything rests on it. */
export class RootStore {
  readonly images: ImageStore;
  readonly layers: Layers;
  readonly #collector: Collector;
  readonly #users: Users;
  /** Layers that something is about to rest on. */
  readonly #pins = new Set<{ imageDir: string }>();

  constructor(settings: BoxSettings, collector: Collector, users: Users) {
    this.#collector = collector;
    this.#users = users;
    this.layers = new Layers(settings);
    this.images = new ImageStore(
      settings,
      () => {
        const roots = this.#inUse();
        return [...roots, ...stacksOf([...known(roots), ...this.layers.dirs()])];
      },
      (isNameless) => users.pool().forget(({ imageDir }) => isNameless(imageDir)),
    );
  }

  dirOf({ tenant, template, layerId }: RootSource): string {
    return layerId === undefined ? this.images.rootOf(tenant, template) : this.layers.dirOf(layerId);
  }

  foundationOf(tenant: string, template: string): Foundation {
    const imageDir = this.images.rootOf(tenant, template);
    const { env, workingDir } = this.images.defaultsOf(imageDir) ?? {};
    return { id: this.layers.idOf(imageDir), env: { ...IMAGE_VARIABLES, ...env }, workingDir };
  }

  /** Keeps a root while something that will rest on it is being made. */
  pin(imageDir: string): Disposable & { imageDir: string } {
    const [pin, ofImage] = [{ imageDir }, this.images.pin(bottomOf(imageDir))];
    this.#pins.add(pin);
    const release = () => {
      this.#pins.delete(pin);
      ofImage[Symbol.dispose]();
    };
    return { imageDir, [Symbol.dispose]: release };
  }

  /** Deletes all but these layers, named images, and what is in use. */
  async keepOnly(layerIds: string[]): Promise<void> {
    const wanted = this.layers.stacksOf(layerIds);
    const own = new Set(this.layers.dirs());
    this.#users.pool().forget(({ imageDir }) => own.has(imageDir) && !wanted.has(imageDir));
    const inUse = [...this.#inUse(), ...[...this.#pins].map(({ imageDir }) => imageDir)];
    const kept = this.layers.stacksOf(layerIds, known(inUse));
    this.#collector.collect(kept);
    // A snapshot that cannot be read might rest on any.
    if (inUse.includes(undefined)) return;
    await this.layers.sweep(kept);
    await this.images.sweep();
  }

  bytesOf(tenant: string, { layerIds, snapshotIds }: Parameters<LayerStore["bytesOf"]>[1]): number {
    const { boxes, snapshots } = this.#users;
    const ofBoxes = [...boxes.values()].flatMap((box) => (box.tenant === tenant ? box.body.record.imageDir : []));
    const dirs = this.layers.stacksOf(layerIds, [...ofBoxes, ...known(snapshots.imageDirs(snapshotIds))]);
    return this.layers.bytesOf(dirs) + this.images.bytesOf(tenant, dirs);
  }

  /** Undefined stands for a snapshot that cannot be read. */
  #inUse(): (string | undefined)[] {
    const { boxes, snapshots, pool } = this.#users;
    return [...[...boxes.values(), ...pool().ready].map((box) => box.body.record.imageDir), ...snapshots.imageDirs()];
  }
}
