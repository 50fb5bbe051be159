/** Compares what the nodes have with where the database says that things are. Only the leading replica does it. */
import { hasCode } from "../../contract/errors.ts";
import type { Survey, Vitals } from "../../contract/nodes.ts";
import { isOfKind } from "../../contract/placements.ts";
import type { Chores } from "../provider.ts";
import type { Movers } from "./movers.ts";
import type { Node } from "./node.ts";
import type { Parts } from "./parts.ts";

const RETRY_MS = 10_000;

export class Upkeep {
  /** Of the sandboxes that were where they should be at the last look. */
  vitals = new Map<string, Vitals>();
  readonly #parts: Parts;
  readonly #movers: Movers;
  readonly #underWay = new Set<string>();

  constructor(parts: Parts, movers: Movers) {
    this.#parts = parts;
    this.#movers = movers;
  }

  /** Sees to strays and to volumes, and returns what needs a sandbox's turn. */
  async look(): Promise<Chores> {
    const { roster, book, lostAfterMs } = this.#parts;
    const surveys = await roster.askAll(async (node) => ({ node, survey: await node.service.survey() }));
    const placed = await book.placed();
    const nodeOf = new Map(placed.map(({ id, node }) => [id, node]));
    const chores: Chores = { toMove: [], toShelve: [], unattended: [], lost: [] };
    const vitals = new Map<string, Vitals>();
    for (const { node, survey } of surveys) {
      const isEmptying = roster.isEmptying(node);
      for (const sandbox of survey.sandboxes) {
        const { id } = sandbox;
        if (nodeOf.get(id) !== node.name) {
          this.#removeStray(id, node, () => node.service.destroy(id, `The sandbox ${id} is no longer on this node.`));
          continue;
        }
        vitals.set(id, sandbox);
        if (isEmptying) chores.toMove.push(id);
        else if (sandbox.isUnattended) chores.unattended.push(id);
        else if (sandbox.isPutAway) chores.toShelve.push(id);
      }
      await this.#seeToVolumes(node, survey, nodeOf, isEmptying);
    }
    this.vitals = vitals;

    const nowMs = Date.now();
    const answered = new Set<string | null>(surveys.map(({ node }) => node.name));
    const unnoted = placed.filter(({ node, cutOffAtMs }) => !answered.has(node) && cutOffAtMs === null);
    for (const node of new Set(unnoted.flatMap(({ node }) => node ?? []))) await book.setCutOff(node, nowMs);
    for (const { id, node, cutOffAtMs } of placed) {
      if (cutOffAtMs === null) continue;
      if (!answered.has(node)) {
        if (isOfKind.sandbox(id) && nowMs - cutOffAtMs >= lostAfterMs) chores.lost.push(id);
      } else if (isOfKind.sandbox(id)) chores.unattended.push(id);
      else await book.change(id, { cutOffAtMs: null });
    }
    return chores;
  }

  async #seeToVolumes(node: Node, { volumes }: Survey, nodeOf: Map<string, string | null>, isEmptying: boolean) {
    for (const { id, idleMs } of volumes) {
      // One that the database has forgotten, as after going back to a backup, may be the only copy.
      if (
        idleMs === null ||
        (idleMs < this.#parts.lostAfterMs && !nodeOf.has(id) && !(await this.#parts.book.find(id)))
      )
        continue;
      if (nodeOf.get(id) !== node.name) this.#removeStray(id, node, () => node.service.volumes.remove(id));
      else if (isEmptying || idleMs >= this.#parts.toBucketAfterMs)
        this.#begin(id, () => this.#movers.shelveVolume(id));
    }
  }

  /** It is looked up again in its turn, since it may have been on its way there. */
  #removeStray(id: string, node: Node, remove: () => Promise<void>): void {
    this.#begin(id, async () => (await this.#parts.book.find(id))?.node === node.name || remove());
  }

  #begin(id: string, work: () => Promise<unknown>): void {
    if (this.#underWay.has(id)) return;
    this.#underWay.add(id);
    const forget = () => void this.#underWay.delete(id);
    this.#movers.holding([id], work).then(forget, (err: unknown) => {
      if (hasCode(err, "volume_in_use")) return forget();
      this.#parts.log.error({ err, id }, "cannot put a node's files in order");
      setTimeout(forget, RETRY_MS).unref();
    });
  }
}
