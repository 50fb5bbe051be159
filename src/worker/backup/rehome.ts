import { randomBytes } from "node:crypto";
import { readRecord, writeRecord } from "../box-record.ts";
import { groupFor } from "../cgroup.ts";
import type { CgroupPaths } from "../cgroup-layout.ts";

/** A sandbox from a backup of a whole installation has no control group, and gets one among this installation's. */
export function rehome(dir: string, cgroups: CgroupPaths): void {
  const record = readRecord(dir);
  if (!record || record.cgroup) return;
  const cgroup = groupFor(cgroups, randomBytes(6).toString("hex"), record.shape);
  writeRecord(dir, { ...record, cgroup });
}
