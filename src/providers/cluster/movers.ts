/**
 * Takes sandboxes and volumes to the bucket and back. Each step is recorded so that, wherever a replica dies, either the
 * save or one node's copy is the truth, and any other copy is a stray that has no lease. A turn can be lost with
 * the database's connection, so each record is a compare-and-set.
 */
import { beingMoved, CorralError, hasCode } from "../../contract/errors.ts";
import type { SandboxSave, Save } from "../../contract/nodes.ts";
import type { Placement } from "../../contract/placements.ts";
import { Unreachable } from "../../worker/wire/caller.ts";
import { rank, type Wish } from "./choice.ts";
import { CLOCK_SLACK_MS, type Node } from "./node.ts";
import type { Parts } from "./parts.ts";

const MOVED = "The sandbox has been moved. Try again.";

export const ended = (id: string) => new CorralError("sandbox_ended", `The sandbox ${id} has ended. Create another.`);

export class Movers {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** Nothing moves it meanwhile. A sandbox's turn comes before those of its volumes, which come in order. */
  holding<Result>(ids: string[], work: () => Promise<Result>): Promise<Result> {
    const inner = (next: () => Promise<Result>, id: string) => () => this.#parts.inTurn(`the place of ${id}`, next);
    return ids.toSorted().reduceRight(inner, work)();
  }

  /** For a paused sandbox. Its volumes go too, unless others have them, so that it needs nothing of its node. */
  shelve(id: string): Promise<void> {
    return this.holding([id], async () => {
      const placement = await this.#parts.book.find<SandboxSave>(id);
      if (!placement || placement.isSaved) return;
      const { service } = this.#parts.roster.require(placement.node);
      const save = await service.shelve(id);
      await this.#record(placement, save);
      await service.destroy(id, MOVED);
      for (const volumeId of save.volumeIds) {
        const shelving = this.holding([volumeId], () => this.shelveVolume(volumeId));
        await shelving.catch((error: unknown) => hasCode(error, "volume_in_use") || Promise.reject(error));
      }
    });
  }

  /** Runs `work` on the sandbox's node, having brought it to one if need be. */
  withNode<Result>(id: string, work: (node: Node) => Promise<Result>): Promise<Result> {
    return this.holding([id], async () => {
      const placement = await this.#parts.book.find<SandboxSave>(id);
      if (!placement) throw ended(id);
      const { isSaved, save, node } = placement;
      return work(isSaved && save ? await this.#bring(placement, save, false) : this.#parts.roster.require(node));
    });
  }

  /** Gives up what only a node out of reach has of it, and of its volumes. It gets no lease meanwhile. */
  restore(id: string): Promise<void> {
    return this.holding([id], async () => {
      const placement = await this.#parts.book.find<SandboxSave>(id);
      if (!placement?.save) {
        const message = `The sandbox ${id} has never been saved, so only its node has it. Wait for the node, or close it.`;
        throw new CorralError("sandbox_unavailable", message);
      }
      const retryAfterS = Math.ceil(((placement.leasedUntilMs ?? 0) + CLOCK_SLACK_MS - Date.now()) / 1000);
      if (retryAfterS > 0 && !placement.isSaved) {
        const message = `The sandbox ${id} may still be running on its node. Restore it in ${retryAfterS} s.`;
        throw new CorralError("sandbox_unavailable", message, { retryAfterS });
      }
      await this.#bring(placement, placement.save, true);
    });
  }

  /** For something new. `settle` is called once its volumes are there. */
  place(wish: Wish, volumeIds: string[], settle: (node: Node) => Promise<void>): Promise<Node> {
    return this.holding(volumeIds, async () => {
      const lost = await this.#lostAmong(volumeIds, false);
      return this.#tryNodes(wish, volumeIds, async (node) => {
        await this.#arrive(node, await this.#bringVolumes(volumeIds, lost, node));
        lost.length = 0;
        await settle(node);
      });
    });
  }

  /** Fails with `volume_in_use` while a sandbox on its node has it. The caller holds it. */
  async shelveVolume(id: string): Promise<void> {
    const placement = await this.#parts.book.find<Save>(id);
    if (!placement || placement.isSaved) return;
    const { volumes } = this.#parts.roster.require(placement.node).service;
    await this.#record(placement, await volumes.shelve(id));
    await volumes.remove(id);
  }

  /** Off the caller's path, since the bucket's sweep takes whatever this leaves. */
  discard(save: Pick<Save, "key"> | null | undefined): void {
    const remove = async () => save && this.#parts.roster.any().bucket.remove([save.key]);
    remove().catch((err: unknown) => this.#parts.log.warn({ err }, "cannot delete a save yet"));
  }

  async #record(placement: Placement, save: Save): Promise<void> {
    const isRecorded = await this.#parts.book.swap([placement], { node: null, save, isSaved: true, cutOffAtMs: null });
    this.discard(isRecorded ? placement.save : save);
    if (!isRecorded) throw beingMoved();
  }

  /** Makes the node's copies the truth, all or none. */
  async #arrive({ name }: Node, placements: Placement[]): Promise<void> {
    if (placements.length === 0) return;
    if (!(await this.#parts.book.swap(placements, { node: name, isSaved: false, cutOffAtMs: null })))
      throw beingMoved();
  }

  #bring(placement: Placement, save: SandboxSave, isRestore: boolean): Promise<Node> {
    const { isolation, shape, volumeIds } = save;
    return this.holding(volumeIds, async () => {
      const lost = await this.#lostAmong(volumeIds, isRestore);
      const loss = !placement.isSaved
        ? `its node was lost, and it went back to its save of ${new Date(save.atMs).toISOString()}`
        : lost.length > 0
          ? "the node that had its volume was lost, and the volume went back to its last save"
          : undefined;
      // A memory goes with its volumes as they were at that instant.
      const withMemory = save.condition.memory !== "none" && !(loss && volumeIds.length > 0);
      const wish = { isolation, shape, processor: withMemory ? save.processor : undefined };
      return this.#tryNodes(wish, volumeIds, async (node) => {
        const volumes = await this.#bringVolumes(volumeIds, lost, node);
        await node.service.fetch(placement.id, save, { withMemory, loss });
        await this.#arrive(node, [placement, ...volumes]);
      });
    });
  }

  /** Best first. A node that has one of the volumes comes before all, since it may be in use there. */
  async #tryNodes(wish: Wish, volumeIds: string[], settle: (node: Node) => Promise<void>): Promise<Node> {
    const volumes = await Promise.all(volumeIds.map((id) => this.#parts.book.find(id)));
    const hasOne = ({ name }: Node) => Number(volumes.some((volume) => volume?.node === name));
    let failure: unknown;
    for (const node of rank(this.#parts.roster.open, wish).sort((a, b) => hasOne(b) - hasOne(a))) {
      try {
        await settle(node);
        return node;
      } catch (error) {
        if (!(error instanceof Unreachable) && !hasCode(error, "at_capacity", "volume_in_use")) throw error;
        failure ??= error;
      }
    }
    throw failure;
  }

  /** The volumes that are to go back to their last saves. */
  async #lostAmong(volumeIds: string[], isRestore: boolean): Promise<string[]> {
    const { book, roster, lostAfterMs } = this.#parts;
    const volumes = await Promise.all(volumeIds.map((id) => book.find(id)));
    return volumes.flatMap((volume) => {
      if (!volume || volume.isSaved || roster.find(volume.node)) return [];
      return isRestore || Date.now() - (volume.cutOffAtMs ?? Date.now()) >= lostAfterMs ? volume.id : [];
    });
  }

  /** Returns those that it has fetched, which are strays until they are recorded. */
  async #bringVolumes(ids: string[], lost: string[], node: Node): Promise<Placement[]> {
    const { book, log } = this.#parts;
    const fetched: Placement[] = [];
    for (const id of ids) {
      if ((await book.find(id))?.node === node.name) continue;
      if (lost.includes(id)) log.warn({ volume: id }, "a volume of a lost node goes back to its last save");
      else await this.shelveVolume(id);
      const placement = await book.find<Save>(id);
      if (!placement?.save) {
        const message = "A volume's files were lost with its node. Delete the volume, and create it again.";
        throw new CorralError("volume_not_found", message);
      }
      if (!placement.isSaved && !lost.includes(id)) throw beingMoved();
      await node.service.volumes.fetch(id, placement.save);
      fetched.push(placement);
    }
    return fetched;
  }
}
