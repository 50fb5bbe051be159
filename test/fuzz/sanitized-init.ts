import "../support/offline.ts";
import { execFileSync } from "node:child_process";
import { chmodSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll } from "vitest";
import { loadConfig } from "../../src/server/config.ts";
import { findAssets } from "../../src/server/setup/index.ts";

/** ASan cannot do without the image's C library, so this init is not static. */
const FLAGS = [
  ...["-g", "-O1", "-std=gnu11", "-D_GNU_SOURCE", "-Iguest/init", "-Wl,--wrap=account_find,--wrap=watch_serve"],
  ...["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
];

/** A script that prints what the sanitizers have reported in a sandbox. */
export const PRINT_REPORTS = "cat /var/tmp/sanitizer-report.* 2>/dev/null; true";

/** Around a whole file, every sandbox has the init built with ASan and UBSan. */
export function useSanitizedInit() {
  beforeAll(() => {
    // scripts/lib/without-network puts that name there, in a mount namespace that nothing else sees.
    const hasOwnMounts = readFileSync("/etc/hosts", "utf8").includes("in-hosts.test");
    if (!hasOwnMounts) throw new Error("This needs a mount namespace of its own. Run its group with scripts/test.");
    const dir = mkdtempSync(join(tmpdir(), "corral-sanitized-"));
    chmodSync(dir, 0o755);
    const sources = readdirSync("guest/init").flatMap((name) => (name.endsWith(".c") ? `guest/init/${name}` : []));
    const { guestDir } = findAssets(loadConfig());
    try {
      const inputs = [...sources, "test/fuzz/targets/sanitized-init.c"];
      execFileSync("clang", [...FLAGS, ...inputs, "-o", join(dir, "init")], { timeout: 300_000 });
      execFileSync("mount", ["--bind", dir, guestDir]);
    } catch (error) {
      rmSync(dir, { recursive: true });
      throw error;
    }
    return () => {
      execFileSync("umount", ["--lazy", guestDir]);
      rmSync(dir, { recursive: true });
    };
  });
}
