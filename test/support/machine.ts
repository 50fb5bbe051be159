import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Cgroup } from "../../src/worker/cgroup.ts";

/** A sandbox's control group, as the host sees it. */
export function cgroupOf(home: string, sandboxId: string) {
  return new Cgroup(JSON.parse(readFileSync(join(home, "sandboxes", sandboxId, "box.json"), "utf8")).cgroup);
}

export function isGroupFrozen({ freezer: [path, frozen] }: Cgroup) {
  return readFileSync(path, "utf8").trim() === frozen;
}

export function isFrozen(home: string, sandboxId: string) {
  return isGroupFrozen(cgroupOf(home, sandboxId));
}

export function pidsIn(home: string, sandboxId: string) {
  const list = readFileSync(join(cgroupOf(home, sandboxId).paths.pids, "cgroup.procs"), "utf8");
  return list.trim().split("\n").filter(Boolean).map(Number);
}

export function residentMib(pid: number) {
  return Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
}
