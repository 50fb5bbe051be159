/** How a gVisor sandbox is put together. */

import { mkdirSync } from "node:fs";
import type { Shape } from "../../contract/computer.ts";
import { KIB, MIB } from "../../contract/units.ts";
import type { Cgroup, CgroupLimits } from "../cgroup.ts";
import { DISK_FORMAT, diskSteps } from "../disk.ts";
import { type Step, writeAfresh } from "../keeper.ts";
import { networkSteps } from "../network.ts";
import type { WorkerSettings } from "../settings.ts";
import { MEMORY_DIR } from "../state/memory-image.ts";
import { volumeSteps } from "../volumes.ts";
import { gvisorControl, runscArguments } from "./gvisor-control.ts";
import { guestMounts, initProcess, OCI_BASICS, OPEN_FILES, ROOT_CAPABILITIES } from "./oci.ts";
import { type Boot, type Runtime, STAGE } from "./runtime.ts";

/** gVisor's own memory, which is not held against the guest. */
const OVERHEAD_BYTES = 32 * MIB;

/**
 * The host's limits end the whole sandbox when they are reached, so they lie above the guest's. Those are kept by
 * the memory guard, which needs the headroom for the time it takes to act, and by RLIMIT_NPROC.
 */
function hostLimits({ vcpus, memoryMib }: Shape, maxProcesses: number): CgroupLimits {
  const headroomMib = Math.max(384, memoryMib / 8);
  // A guest process takes two of the host's, and the guest's limit is per user.
  return { vcpus, memoryBytes: Math.ceil(memoryMib + headroomMib) * MIB, pids: 8 * maxProcesses + 512 };
}

function ociSpec(boot: Boot): object {
  return {
    ...OCI_BASICS,
    process: initProcess(boot.token, ROOT_CAPABILITIES, { NPROC: boot.maxProcesses, NOFILE: OPEN_FILES }),
    mounts: [
      { destination: "/proc", type: "proc", source: "proc" },
      { destination: "/dev", type: "tmpfs", source: "tmpfs" },
      { destination: "/dev/pts", type: "devpts", source: "devpts" },
      { destination: "/sys", type: "sysfs", source: "sysfs", options: ["ro"] },
      ...guestMounts(boot),
    ],
    linux: {
      namespaces: [
        ...["pid", "ipc", "uts", "mount"].map((type) => ({ type })),
        { type: "network", path: "/proc/1/ns/net" },
      ],
    },
  };
}

/** Gives runsc a /proc of the sandbox's PID namespace, with two things changed. */
const PROC_STEPS: Step[] = [
  ["mkdir", "proc"],
  ["mount", "proc", "proc", ""],
  ["mount", "proc", "/proc", ""],
  // runsc takes /proc/sys/net/core/rmem_default as proof of the host's network namespace. Recent kernels show it in all.
  ["mount", "tmpfs", "/proc/sys", "size=64k"],
  ["mkdir", "/proc/sys/vm", "/proc/sys/kernel"],
  ["bind", "proc/sys/vm", "/proc/sys/vm"],
  ["bind", "proc/sys/kernel", "/proc/sys/kernel"],
  // runsc tells the guest that it has the memory that it reads here.
  ["bind", "meminfo", "/proc/meminfo"],
];

export function gvisorPlan(boot: Boot, cgroup: Cgroup): Step[] {
  writeAfresh(boot.dir, "meminfo", `MemTotal: ${(boot.shape.memoryMib * MIB) / KIB} kB\n`);
  const start = boot.from === "memory" ? ["restore", `--image-path=${STAGE}/${MEMORY_DIR}`] : ["run"];
  return [
    ["bind", ".", STAGE],
    ["chdir", STAGE],
    ["mkdir", "guest", "state"],
    ["bind", boot.guestDir, "guest"],
    ["mount", "tmpfs", "state", "size=1m,mode=700"],
    ...PROC_STEPS,
    ["untrap-cpuid"],
    ...cgroup.joinFiles.map((file) => ["cgroup", file]),
    [
      ...["hold-runtime", "state/config.json", boot.programPath],
      ...runscArguments(...start, "--detach", `--pid-file=${STAGE}/state/pid`, `--bundle=${STAGE}/state`),
    ],
    ...networkSteps(boot.dir),
    ...diskSteps(boot, { ...boot, isNew: boot.from === "new" }),
    ...volumeSteps(boot.volumes),
    ["release-runtime", JSON.stringify(ociSpec(boot))],
    ["tune-gvisor"],
    ["wait", "state/pid"],
  ];
}

export function gvisorRuntime({ runscPath }: WorkerSettings): Runtime {
  return {
    tier: { savesMemory: true, mountsVolumes: true },
    programPath: runscPath,
    diskFormat: DISK_FORMAT,
    isDiskMounted: true,
    overheadBytes: OVERHEAD_BYTES,
    hostLimits,
    plan(boot, cgroup) {
      mkdirSync(STAGE, { recursive: true, mode: 0o700 });
      return gvisorPlan(boot, cgroup);
    },
    control: gvisorControl,
  };
}
