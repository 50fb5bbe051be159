import type { Logger } from "../../contract/logger.ts";
import type { ImageBook, PlacementBook } from "../../contract/placements.ts";
import type { Roster } from "./roster.ts";

/** What every part of the cluster's provider works with. */
export interface Parts {
  roster: Roster;
  book: PlacementBook;
  images: ImageBook;
  /** One at a time in the whole cluster, for each name. */
  inTurn<Result>(name: string, work: () => Promise<Result>): Promise<Result>;
  /** How long a volume that no sandbox has stays on its node. */
  toBucketAfterMs: number;
  lostAfterMs: number;
  log: Logger;
}
