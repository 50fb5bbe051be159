import { freemem, totalmem } from "node:os";
import { kindOf, NODE_PROTOCOL, type NodeReport } from "../../contract/nodes.ts";
import { DEFAULT_ISOLATION } from "../../contract/tiers.ts";
import { findShortage } from "../capacity.ts";
import type { Worker } from "../worker.ts";
import { layerIdOf, type Places } from "./places.ts";
import { processorOfThisMachine } from "./processor.ts";

export function reportOf(
  worker: Worker,
  places: Places,
  given: Pick<NodeReport, "node" | "maxShape" | "isLeaving">,
): NodeReport {
  const { settings, boxes, pool } = worker.insides;
  const warm: NodeReport["warm"] = {};
  for (const { body } of pool.ready) {
    const { imageDir, isolation = DEFAULT_ISOLATION, shape } = body.record;
    const root = imageDir === settings.images.base ? "base" : layerIdOf(places.keyOf(imageDir));
    const kind = kindOf(root, isolation, shape);
    warm[kind] = (warm[kind] ?? 0) + 1;
  }
  const resident = [...boxes.values()].filter((box) => box.isAlive).length;
  return {
    ...{ protocol: NODE_PROTOCOL, ...given, nowMs: Date.now(), processor: processorOfThisMachine() },
    ...{ templates: worker.templates, tiers: worker.tiers, warm, layerIds: places.keys().map(layerIdOf) },
    shortage: findShortage(settings, boxes)?.message ?? null,
    load: Math.max(resident / settings.maxSandboxes, 1 - freemem() / totalmem()),
  };
}
