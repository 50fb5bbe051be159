import type { Shape } from "../../contract/computer.ts";
import { DEFAULT_SHAPE } from "../../contract/limits.ts";
import type { NodeReport } from "../../contract/nodes.ts";
import { Isolation } from "../../contract/sandboxes.ts";
import { DEFAULT_ISOLATION, type Tiers } from "../../contract/tiers.ts";
import type { Capabilities } from "../provider.ts";
import type { Roster } from "./roster.ts";

export type Limits = Pick<Capabilities, "maxLifetimeMs" | "maxRetentionMs"> & { maxDiskMib: number };

type Offering = Pick<NodeReport, "templates" | "tiers" | "maxShape">;

const LEAST: Offering = {
  templates: ["base"],
  tiers: { [DEFAULT_ISOLATION]: { savesMemory: true, mountsVolumes: true } },
  maxShape: DEFAULT_SHAPE,
};
const FRESH_MS = 500;

/** What any node can do. With none in reach it stays as it was, so that a caller is told to wait and not to give up. */
export class Offerings {
  readonly #roster: Roster;
  readonly #limits: Limits;
  #latest: Capabilities;
  #atMs = 0;

  constructor(roster: Roster, limits: Limits) {
    this.#roster = roster;
    this.#limits = limits;
    this.#latest = this.#combine([LEAST]);
  }

  get capabilities(): Capabilities {
    if (Date.now() - this.#atMs < FRESH_MS) return this.#latest;
    const reports = this.#roster.all.flatMap(({ report }) => report ?? []);
    if (reports.length > 0) [this.#latest, this.#atMs] = [this.#combine(reports), Date.now()];
    return this.#latest;
  }

  #combine(offerings: Offering[]): Capabilities {
    const { maxDiskMib, ...times } = this.#limits;
    const tiers: Tiers = {};
    for (const isolation of Isolation.options) {
      const known = offerings.flatMap((offering) => offering.tiers[isolation] ?? []);
      const best = known.find(({ refusal }) => !refusal) ?? known[0];
      if (best) tiers[isolation] = best;
    }
    const most = (field: keyof Shape) => Math.max(...offerings.map(({ maxShape }) => maxShape[field]));
    return {
      ...{ ...times, tiers, templates: [...new Set(offerings.flatMap(({ templates }) => templates))] },
      isolations: Isolation.options.filter((isolation) => tiers[isolation] && !tiers[isolation].refusal),
      maxShape: { vcpus: most("vcpus"), memoryMib: most("memoryMib"), diskMib: maxDiskMib },
    };
  }
}
