/** What the replicas of a cluster keep in their database about where things are. */
import type { ImageInfo } from "./images.ts";
import type { NodeReport, Save, SharedImage } from "./nodes.ts";

/** Of a sandbox, a volume or a snapshot. */
export interface Placement<Saved = Save> {
  id: string;
  /** A create sets it before the node has the sandbox. */
  node: string | null;
  save: Saved | null;
  /** Its save is the truth, whatever a node has. */
  isSaved: boolean;
  /** Since when its node has been out of reach. For a sandbox, until the node has been told its network again. */
  cutOffAtMs: number | null;
  /** Kept for a sandbox that has a save, which may not run anywhere else before then. */
  leasedUntilMs: number | null;
}

export const isOfKind = { sandbox: (id: string) => !id.includes("_"), volume: (id: string) => id.startsWith("vol_") };

export type SnapshotSave = Pick<Save, "key"> & Pick<NodeReport, "processor">;

export interface PlacementBook {
  find<Saved = Save>(id: string): Promise<Placement<Saved> | undefined>;
  add(id: string, node: string | null, save?: SnapshotSave): Promise<void>;
  change(id: string, changes: Partial<Omit<Placement, "id">>): Promise<void>;
  /** Changes them all if each is still as it was read, and otherwise none. */
  swap(read: Placement[], changes: Partial<Omit<Placement, "id">>): Promise<boolean>;
  remove<Saved>(id: string): Promise<Placement<Saved> | undefined>;
  ids(kind: "sandbox" | "volume"): Promise<string[]>;
  /** Of all that are on a node. */
  placed(): Promise<Pick<Placement, "id" | "node" | "isSaved" | "cutOffAtMs">[]>;
  saves(): Promise<{ id: string; save: Save }[]>;
  /** Whether that is why the sandbox is paused. */
  isMoving(id: string): Promise<boolean>;
  /** For all that are on it and have no such time. */
  setCutOff(node: string, atMs: number): Promise<void>;
}

/** Where the tenant is undefined, all of them are meant. */
export interface ImageBook {
  list(tenant: string | undefined, name?: string): Promise<SharedImage[]>;
  put(tenant: string, image: SharedImage): Promise<void>;
  remove(tenant: string | undefined, name: ImageInfo["name"]): Promise<void>;
}
