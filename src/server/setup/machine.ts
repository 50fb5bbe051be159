import { existsSync } from "node:fs";
import { freemem, release } from "node:os";
import { dirname, join } from "node:path";
import { MIB } from "../../contract/units.ts";
import { findDelegation } from "../../worker/cgroup-delegation.ts";
import { isOccupied, type Limit } from "../../worker/cgroup-layout.ts";
import { containerRefusal, findRunc, readContainerHost } from "../../worker/runtimes/container/host.ts";
import { freeBytesAt } from "../../worker/space/du.ts";
import type { Config } from "../config-schema.ts";
import { isRoot, usesSudo } from "../elevate.ts";
import { namespaceDefect } from "../rootless.ts";
import { findAccount, findSubordinateIds } from "./account.ts";
import { readOrEmpty, readOsRelease } from "./apt-sources.ts";
import { findBaseImage } from "./base-image.ts";
import { missingPackages, TO_RUN, WITHOUT_ROOT } from "./host-packages.ts";
import { findNative, programsFor } from "./native.ts";
import { findOwnImage, withAssetsOf } from "./own-assets.ts";
import { findRunsc, runscDefect, runscReleaseDate } from "./runsc.ts";
import { findProgram, hasSysAdmin } from "./steps.ts";
import { inspectVm, type VmState } from "./vm.ts";

export type Presence = "present" | "absent" | "unknown";

/** What `doctor` judges. Reading it changes nothing, and loads no kernel module. */
export interface Machine {
  os: { name: string; debianLike: boolean };
  arch: string;
  nodeVersion: string;
  privilege: "root" | "confined root" | "sudo" | "none";
  /** Set where the server would run without root. With no control group at all, `unenforced` is undefined. */
  rootless?: { hasIds: boolean; namespaceDefect: string | undefined; unenforced: Limit[] | undefined };
  kernel: { release: string; features: Record<string, Presence> };
  cgroup: { version: 1 | 2; controllers: string[]; isParentOccupied?: boolean };
  missingPackages: string[];
  /** False when the assets folder is closed to this user, and so nothing is known of what it holds. */
  assetsVisible: boolean;
  runsc: { path: string; releaseDate: string | undefined; defect: string | undefined } | undefined;
  container: { runcPath: string | undefined; refusal: string | undefined };
  imagePath: string | undefined;
  missingPrograms: string[];
  /** Undefined unless VMs are set up. */
  vm?: VmState | undefined;
  freeDiskMib: { home: number; assets: number };
  freeMemoryMib: number;
}

function readPrivilege(): Machine["privilege"] {
  if (!isRoot()) return findProgram("sudo") ? "sudo" : "none";
  return hasSysAdmin() ? "root" : "confined root";
}

function readKernelFeatures(): Record<string, Presence> {
  const modulesDir = `/lib/modules/${release()}`;
  const modules = readOrEmpty(`${modulesDir}/modules.builtin`) + readOrEmpty(`${modulesDir}/modules.dep`);
  const filesystems = readOrEmpty("/proc/filesystems").split(/\s+/);
  const symbols = readOrEmpty("/proc/kallsyms");
  const module = (name: string, inUse = symbols.includes(` ${name}_`)): Presence => {
    if (inUse || existsSync(`/sys/module/${name}`) || modules.includes(`/${name}.ko`)) return "present";
    return modules === "" ? "unknown" : "absent";
  };
  const exists = (...paths: string[]): Presence => (paths.every((path) => existsSync(path)) ? "present" : "absent");
  return {
    namespaces: exists(...["mnt", "net", "pid", "ipc", "uts", "user"].map((name) => `/proc/self/ns/${name}`)),
    "loop devices": exists("/dev/loop-control"),
    overlay: module("overlay", filesystems.includes("overlay")),
    ext4: module("ext4", filesystems.includes("ext4")),
    veth: module("veth"),
    nftables: module("nf_tables"),
    tproxy: module("nft_tproxy"),
  };
}

function readCgroup(parent: string): Machine["cgroup"] {
  const mounts = readOrEmpty("/proc/self/mounts")
    .split("\n")
    .map((line) => line.split(" "));
  const version1 = mounts
    .filter(([, , type]) => type === "cgroup")
    .flatMap(([, , , options = ""]) => options.split(","));
  const unified = mounts.find(([, , type]) => type === "cgroup2")?.[1];
  if (version1.includes("memory") || !unified) return { version: 1, controllers: version1 };
  // Version 2 has the freezer built in.
  const listed = readOrEmpty(join(unified, parent, "cgroup.controllers")).split(/\s+/);
  return { version: 2, controllers: [...listed, "freezer"], isParentOccupied: isOccupied(join(unified, parent)) };
}

/** Of the folder, or of the nearest one above it that exists. */
function freeDiskMib(path: string): number {
  if (!existsSync(path)) return freeDiskMib(dirname(path));
  return Math.floor(freeBytesAt(path) / MIB);
}

function inspect(config: Config): Machine {
  const os = readOsRelease();
  const runscPath = config.runsc_path ?? findRunsc(config);
  return {
    os: { name: os.PRETTY_NAME ?? "Linux", debianLike: /debian|ubuntu/.test(`${os.ID} ${os.ID_LIKE}`) },
    arch: process.arch,
    nodeVersion: process.versions.node,
    privilege: readPrivilege(),
    kernel: { release: release(), features: readKernelFeatures() },
    cgroup: readCgroup(config.cgroup_parent),
    missingPackages: missingPackages(TO_RUN),
    assetsVisible: isRoot() || !existsSync(config.assets_dir),
    runsc: runscPath
      ? { path: runscPath, releaseDate: runscReleaseDate(runscPath), defect: runscDefect(runscPath) }
      : undefined,
    // Who runs the server is another check's matter.
    container: { runcPath: findRunc(), refusal: containerRefusal({ ...readContainerHost(), isRoot: true }) },
    imagePath: findBaseImage(config.assets_dir),
    missingPrograms: programsFor(false).filter((program) => !findNative(config.assets_dir, program)),
    vm: inspectVm(config.assets_dir),
    freeDiskMib: { home: freeDiskMib(config.home), assets: freeDiskMib(config.assets_dir) },
    freeMemoryMib: Math.floor(freemem() / MIB),
  };
}

function inspectAsUser(config: Config): Machine {
  const account = findAccount(process.getuid?.() ?? 0);
  const own = withAssetsOf(config, account.uid);
  const [machine, ids, keeperDir] = [inspect(own), findSubordinateIds(account), findNative(own.assets_dir, "keeper")];
  const { "loop devices": _, ext4: __, ...features } = machine.kernel.features;
  return {
    ...machine,
    rootless: {
      hasIds: ids !== undefined,
      namespaceDefect: ids && keeperDir && namespaceDefect(keeperDir, ids),
      unenforced: findDelegation(account.uid, config.cgroup_parent)?.parent.unenforced,
    },
    kernel: { ...machine.kernel, features },
    missingPackages: [...machine.missingPackages, ...missingPackages(WITHOUT_ROOT)],
    assetsVisible: true,
    imagePath: ids && findOwnImage(own.assets_dir, account, ids),
  };
}

export function inspectMachine(config: Config): Machine {
  return isRoot() || usesSudo(config) ? inspect(config) : inspectAsUser(config);
}
