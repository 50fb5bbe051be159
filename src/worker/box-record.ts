import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Shape } from "../contract/computer.ts";
import type { Preset } from "../contract/network.ts";
import type { KeptService } from "../contract/sandbox-services.ts";
import type { Isolation } from "../contract/sandboxes.ts";
import type { CgroupPaths } from "./cgroup-layout.ts";
import type { MountedVolume } from "./volumes.ts";

export const RECORD_FILE = "box.json";

/** What a guest was booted with, and must be saved and restored with. */
export interface BootedWith {
  /** The program of its runtime, whichever that is. */
  runscPath: string;
  guestDir: string;
  trustDir: string;
  /** Tells the init's connections from other programs'. It opens nothing outside this sandbox's own link. */
  token: string;
}

/** All that a later server needs to take a sandbox over or clean it up. It is written before anything is acquired. */
export interface BoxRecord {
  format: 1;
  /** Absent means gVisor. */
  isolation?: Isolation | undefined;
  /** The format of its disk. */
  disk: string;
  /** Empty until it is claimed. */
  tenant: string;
  shape: Shape;
  /** The image that the disk's overlay was made over, which a later set-up does not replace. */
  imageDir: string;
  cgroup: CgroupPaths;
  /** Its changes to the system are to be dropped at its next boot. */
  needsSystemReset: boolean;
  /** It builds a template, so its home and /tmp are part of its system. */
  isBuild?: boolean;
  /** Of its latest boot. */
  runtime: BootedWith;
  crashes: number;
  /** Used by earlier boots, whose control groups are gone. */
  pastCpuUs: number;
  lastCrash: string | null;
  /** Whether it was running when this was written, so that a death while no server watched is noticed once. */
  booted: boolean;
  /** The presets whose clients have been configured. That is done once, so a guest's own changes stay. */
  configured: Preset[];
  services: KeptService[];
  volumes: MountedVolume[];
}

export function writeRecord(dir: string, record: BoxRecord): void {
  writeFileSync(join(dir, `${RECORD_FILE}.new`), JSON.stringify(record));
  renameSync(join(dir, `${RECORD_FILE}.new`), join(dir, RECORD_FILE));
}

export function readRecord(dir: string): BoxRecord | undefined {
  try {
    const record = JSON.parse(readFileSync(join(dir, RECORD_FILE), "utf8")) as BoxRecord;
    return record.format === 1 ? record : undefined;
  } catch {
    return undefined;
  }
}
