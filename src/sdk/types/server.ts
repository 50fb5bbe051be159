/** The server, its disk and nodes, and the services that it sells. */

export interface HostedInfo {
  abilities: {
    gpus: string[];
    images: boolean;
    network: ("none" | "names" | "ranges" | "deny" | "changes")[];
    pause: boolean;
    stop: boolean;
    snapshots: "memory" | "files" | "none";
    deadline: "pauses" | "movable" | "fixed" | "each_run" | "none";
  };
  /** Its usual shape, and what an hour of that costs: alone, and with each GPU. */
  vcpus: number;
  memoryMib: number;
  hourCents: number;
  gpus: { gpu: string; hourCents: number | null }[];
  /** For the owner: all that it has billed, by its list prices. */
  providerCostCents: number | null;
}

/** Why `auto` chose a service. */
export interface Routing {
  why: string;
  passedOver: { service: string; because: string }[];
}

export interface ServiceInfo {
  service: string;
  category: string;
  /** Whether this key may buy from it. */
  allowed: boolean;
  /** False for a hosted one that has no token. */
  connected: boolean;
  hosted: HostedInfo | null;
  actions: string[];
  templates: string[];
  isolations: { isolation: string; priceMultiplier: number; note: string | null }[];
  maxShape: { vcpus: number; memoryMib: number; diskMib: number; lifetimeMs: number };
  prices: Record<`${"create" | "exec" | "terminate" | "vcpuHour" | "gibHour" | "storageGibMonth"}Cents`, number> & {
    floorVcpus: number;
    cpuBilling: "used" | "reserved";
  };
}

export interface Health {
  version: string;
  /** New at each start of the server. */
  instance: string;
  /** Sandboxes booted and waiting for a create. */
  poolReady: number;
  /** Each preview is at this URL, with `PORT-ID.` before the host. */
  previewsUrl: string;
  /** It is finishing the calls under way, and takes no new ones. */
  isStopping?: true;
}

export interface SpaceItem {
  kind:
    | "snapshots"
    | "saved_memory"
    | "sandboxes"
    | "volumes"
    | "templates"
    | "images"
    | "build_contexts"
    | "pool"
    | "assets"
    | "trust"
    | "database"
    | "logs"
    | "other";
  /** A sandbox's or a snapshot's id, or the name of a file or folder. */
  name: string;
  keyName: string | null;
  /** A file that several items share is counted for the first of them. */
  sizeBytes: number;
  /** Nothing in this installation needs it. Another that shares the assets still may. */
  unused: boolean;
}

export interface NodeInfo {
  name: string;
  state: "ready" | "full" | "emptying" | "cordoned" | "wrong_clock" | "out_of_reach";
  sandboxes: number;
  volumes: number;
  /** The share of its places or of its memory that is taken. */
  load: number | null;
  poolReady: number;
}

export interface DiskUsage {
  totalBytes: number;
  /** Only the owner is told. */
  freeBytes: number | null;
  items: SpaceItem[];
}
