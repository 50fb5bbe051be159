import { readFileSync } from "node:fs";
import { ConfigSchema } from "../../src/server/config-schema.ts";
import { inspectVm } from "../../src/server/setup/vm.ts";
import { pidsIn } from "../support/machine.ts";

export const EMULATING = { CORRAL_VM_EMULATION: "true" };
export const SMALL = { isolation: "vm", vcpus: 1, memory_mib: 256, disk_mib: 256 };
/** For a test that boots a few machines, on a busy host with no KVM. */
export const SLOW = { timeout: 1_800_000 };

export const installed = inspectVm(process.env.CORRAL_ASSETS_DIR ?? ConfigSchema.parse({}).assets_dir);
export const hasKvm = installed?.kvm?.failure === null;

export const monitorOf = (home: string, box) =>
  pidsIn(home, box.id).find((pid) => readFileSync(`/proc/${pid}/comm`, "utf8").startsWith("qemu"));
