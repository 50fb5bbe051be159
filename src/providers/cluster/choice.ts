/** Which node a sandbox goes to. */
import type { Shape } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import type { NodeReport } from "../../contract/nodes.ts";
import type { Isolation } from "../../contract/sandboxes.ts";

/** Each counts for this much less load, so warmth decides between nodes that are about as full, and no further. */
const WARM_BONUS = 0.3;
const ON_DISK_BONUS = 0.15;
/** What a create is taken to add, so that a burst between two reports is spread. */
const CREATE_LOAD = 0.002;

export interface Wish {
  isolation?: Isolation | undefined;
  shape?: Shape | undefined;
  /** The pool's name for it. */
  kind?: string | undefined;
  layerId?: string | undefined;
  /** That of its saved memory. */
  processor?: string | undefined;
}

function objection(report: NodeReport, { isolation, shape, processor }: Wish): string | undefined {
  const tier = isolation && report.tiers[isolation];
  if (isolation && (!tier || tier.refusal)) return `none has ${isolation} isolation`;
  const { vcpus, memoryMib } = report.maxShape;
  if (shape && (shape.vcpus > vcpus || shape.memoryMib > memoryMib)) return "none is large enough";
  if (processor && processor !== report.processor) {
    return "none has the kind of processor that its memory was saved on (stop it, or ask for files only)";
  }
  return report.shortage?.replace(/\.$/, "") ?? undefined;
}

/** Best first. Throws if none will do. */
export function rank<Candidate extends { report: NodeReport | undefined }>(nodes: Candidate[], wish: Wish) {
  const reasons = new Set<string>();
  const scored = nodes.flatMap((node) => {
    const { report } = node;
    const reason = report && objection(report, wish);
    if (reason) reasons.add(reason);
    if (!report || reason) return [];
    const isWarm = (report.warm[wish.kind ?? ""] ?? 0) > 0;
    const hasFiles = wish.layerId !== undefined && report.layerIds.includes(wish.layerId);
    return { node, score: report.load - (isWarm ? WARM_BONUS : 0) - (hasFiles ? ON_DISK_BONUS : 0) };
  });
  if (scored.length > 0) return scored.sort((a, b) => a.score - b.score).map(({ node }) => node);
  const because = [...reasons].slice(0, 3).join("; or ") || "none that is open is in reach";
  throw new CorralError("at_capacity", `No node can take this now: ${because}. Try again shortly.`, { retryAfterS: 2 });
}

export function noteCreate(report: NodeReport | undefined, kind: string): void {
  if (!report) return;
  report.load += CREATE_LOAD;
  report.warm[kind] = Math.max((report.warm[kind] ?? 0) - 1, 0);
}
