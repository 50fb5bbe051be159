/**
 * Takes sandboxes and volumes to the bucket and back. Each step is recorded so that, wherever a replica dies, either the
 * save or one node's copy is the truth, and any other copy is a stray that has no lease.
 */
import { CorralError, hasCode } from "../../contract/errors.ts";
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

  /** For a paused sandbox. */
  shelve(id: string): Promise<void> {
    return this.holding([id], async () => {
      const placement = await this.#parts.book.find<SandboxSave>(id);
      if (!placement || placement.isSaved) return;
      const { service } = this.#parts.roster.require(placement.node);
      await this.#record(placement, await service.shelve(id));
      await service.destroy(id, MOVED);
    });
  }

  /** Runs `work` on the sandbox's node, having brought it to one if need be. */
  withNode<Result>(id: string, work: (node: Node) => Promise<Result>): Promise<Result> {
    return this.holding([id], async () => {
      const placement = await this.#parts.book.find<SandboxSave>(id);
      if (!placement) throw ended(id);
      const { isSaved, save, node } = placement;
      return work(isSaved && save ? await this.#bring(id, save) : this.#parts.roster.require(node));
    });
  }

  /** Gives up the copy on a node that is out of reach. The sandbox is paused, and gets no lease meanwhile. */
  restore(id: string): Promise<void> {
    return this.holding([id], async () => {
      const { save, leasedUntilMs } = (await this.#parts.book.find<SandboxSave>(id)) ?? {};
      if (!save) {
        const message = `The sandbox ${id} has never been saved, so only its node has it. Wait for the node, or close it.`;
        throw new CorralError("sandbox_unavailable", message);
      }
      const retryAfterS = Math.ceil(((leasedUntilMs ?? 0) + CLOCK_SLACK_MS - Date.now()) / 1000);
      if (retryAfterS > 0) {
        const message = `The sandbox ${id} may still be running on its node. Restore it in ${retryAfterS} s.`;
        throw new CorralError("sandbox_unavailable", message, { retryAfterS });
      }
      const savedAt = new Date(save.atMs).toISOString();
      await this.#bring(id, save, `its node was lost, and it went back to its save of ${savedAt}`);
    });
  }

  /** Tries the nodes that could have it, best first. `settle` is called once the volumes are there. */
  place(wish: Wish, volumeIds: string[], settle: (node: Node) => Promise<void>, mayGoBack = false): Promise<Node> {
    return this.holding(volumeIds, async () => {
      let failure: unknown;
      for (const node of await this.#candidates(wish, volumeIds)) {
        try {
          for (const volumeId of volumeIds) await this.#bringVolume(volumeId, node, mayGoBack);
          await settle(node);
          return node;
        } catch (error) {
          if (!(error instanceof Unreachable) && !hasCode(error, "at_capacity", "volume_in_use")) throw error;
          failure ??= error;
        }
      }
      throw failure;
    });
  }

  /** Fails with `volume_in_use` while a sandbox on its node has it. The caller holds it. */
  async shelveVolume(id: string): Promise<Save | undefined> {
    const placement = await this.#parts.book.find<Save>(id);
    if (!placement || placement.isSaved) return placement?.save ?? undefined;
    const { volumes } = this.#parts.roster.require(placement.node).service;
    const save = await volumes.shelve(id);
    await this.#record(placement, save);
    await volumes.remove(id);
    return save;
  }

  /** Off the caller's path, since the bucket's sweep takes whatever this leaves. */
  discard(save: Pick<Save, "key"> | null | undefined): void {
    const remove = async () => save && this.#parts.roster.any().bucket.remove([save.key]);
    remove().catch((err: unknown) => this.#parts.log.warn({ err }, "cannot delete a save yet"));
  }

  async #record({ id, save: older }: Placement, save: Save): Promise<void> {
    const isWanted = await this.#parts.book.change(id, { node: null, save, isSaved: true, cutOffAtMs: null });
    this.discard(isWanted ? older : save);
  }

  /** With a `loss`, the save is not the truth, and becomes it only once it has arrived. */
  #bring(id: string, save: SandboxSave, loss?: string): Promise<Node> {
    const { book } = this.#parts;
    // A memory goes with its volumes as they were at that instant.
    const withMemory = save.condition.memory !== "none" && !(loss && save.volumeIds.length > 0);
    const wish = { isolation: save.isolation, shape: save.shape, processor: withMemory ? save.processor : undefined };
    const settle = async (node: Node) => {
      await node.service.fetch(id, save, { withMemory, loss });
      if (!(await book.change(id, { node: node.name, isSaved: false, cutOffAtMs: null }))) throw ended(id);
    };
    return this.place(wish, save.volumeIds, settle, loss !== undefined);
  }

  /** A node that has one of the volumes comes first, since it may be in use there. */
  async #candidates(wish: Wish, volumeIds: string[]): Promise<Node[]> {
    const placements = await Promise.all(volumeIds.map((id) => this.#parts.book.find(id)));
    const hasOne = ({ name }: Node) => Number(placements.some((placement) => placement?.node === name));
    return rank(this.#parts.roster.open, wish).sort((a, b) => hasOne(b) - hasOne(a));
  }

  async #bringVolume(id: string, node: Node, mayGoBack: boolean): Promise<void> {
    const { book, roster, lostAfterMs, log } = this.#parts;
    const placement = await book.find<Save>(id);
    if (placement?.node === node.name && !placement.isSaved) return;
    const isGivenUp = mayGoBack || Date.now() - (placement?.cutOffAtMs ?? Date.now()) >= lostAfterMs;
    const goesBack = placement && !placement.isSaved && !roster.find(placement.node) && isGivenUp;
    const save = goesBack ? placement.save : await this.shelveVolume(id);
    if (!save) {
      const message = "A volume's files were lost with its node. Delete the volume, and create it again.";
      throw new CorralError("volume_not_found", message);
    }
    if (goesBack) log.warn({ volume: id, savedAtMs: save.atMs }, "a volume of a lost node goes back to its last save");
    await node.service.volumes.fetch(id, save);
    await book.change(id, { node: node.name, isSaved: false, cutOffAtMs: null });
  }
}
