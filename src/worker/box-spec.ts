/** All that is fixed when a sandbox boots, and the record that it starts with. */
import { randomBytes } from "node:crypto";
import type { Shape } from "../contract/computer.ts";
import type { Isolation } from "../contract/sandboxes.ts";
import type { BoxRecord } from "./box-record.ts";
import type { CgroupPaths } from "./cgroup-layout.ts";
import { readLayer } from "./layers/stack.ts";
import { lineageOf, type Origin } from "./state/snapshots.ts";
import type { MountedVolume } from "./volumes.ts";

export interface BoxSpec {
  isolation: Isolation;
  imageDir: string;
  shape: Shape;
  /** A snapshot to start from. */
  origin?: Origin;
  volumes?: MountedVolume[];
  isBuild?: boolean;
}

export const specOf = (isolation: Isolation, imageDir: string, { vcpus, memoryMib, diskMib }: Shape): BoxSpec => ({
  isolation,
  imageDir,
  shape: { vcpus, memoryMib, diskMib },
});

/** `disk` is the format that its runtime makes. A snapshot brings its own. */
export function firstRecord(spec: BoxSpec, disk: string, cgroup: CgroupPaths): BoxRecord {
  const { isolation, imageDir, shape, origin, volumes = [], isBuild } = spec;
  return {
    ...{ format: 1, isolation, disk, tenant: "", imageDir, shape, needsSystemReset: false, isBuild },
    ...{ configured: readLayer(imageDir)?.configured ?? [], services: [] },
    ...(origin && lineageOf(origin.dir)),
    volumes,
    cgroup,
    runtime: { runscPath: "", guestDir: "", trustDir: "", token: randomBytes(16).toString("hex") },
    ...{ crashes: 0, pastCpuUs: 0, lastCrash: null, booted: true },
  };
}
