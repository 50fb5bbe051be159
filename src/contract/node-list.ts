/** A cluster's nodes, for its owner. */
import { z } from "zod";

export const NodeInfo = z
  .object({
    name: z.string(),
    state: z
      .enum(["ready", "full", "emptying", "cordoned", "wrong_clock", "out_of_reach"])
      .describe("A `cordoned` one keeps its sandboxes, since no other is open. Only a `ready` one gets more."),
    sandboxes: z.int(),
    volumes: z.int().describe("With no sandboxes and no volumes, the node can be taken away."),
    load: z.number().nullable().describe("The share of its places or of its memory that is taken."),
    pool_ready: z.int(),
  })
  .meta({ id: "Node" });
export type NodeInfo = z.infer<typeof NodeInfo>;

export const NodeList = z.object({ nodes: z.array(NodeInfo).describe("Empty where there is no cluster.") });
export type NodeList = z.infer<typeof NodeList>;
