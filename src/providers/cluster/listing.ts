import type { NodeInfo } from "../../contract/node-list.ts";
import { isOfKind } from "../../contract/placements.ts";
import type { Node } from "./node.ts";
import type { Parts } from "./parts.ts";
import type { Roster } from "./roster.ts";

function stateOf(roster: Roster, node: Node | undefined): NodeInfo["state"] {
  if (!node) return "out_of_reach";
  if (roster.isEmptying(node)) return "emptying";
  if (node.hasWrongClock) return "wrong_clock";
  if (!roster.open.includes(node)) return "cordoned";
  return node.report?.shortage ? "full" : "ready";
}

/** Those that this replica knows of, and those that the database says have something. */
export async function listNodes({ roster, book }: Parts): Promise<NodeInfo[]> {
  const idsOn = new Map<string, string[]>(roster.all.map((node) => [node.name || node.address, []]));
  for (const { id, node } of await book.placed()) {
    if (node && !idsOn.get(node)?.push(id)) idsOn.set(node, [id]);
  }
  return [...idsOn.keys()].sort().map((name) => {
    const [node, ids = []] = [roster.find(name), idsOn.get(name)];
    return {
      ...{ name, state: stateOf(roster, node), load: node?.report?.load ?? null, pool_ready: node?.poolReady ?? 0 },
      ...{ sandboxes: ids.filter(isOfKind.sandbox).length, volumes: ids.filter(isOfKind.volume).length },
    };
  });
}
