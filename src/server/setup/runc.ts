/** runc comes from the machine's own distribution, so that its security fixes arrive with the machine's. */
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { containerRefusal, findRunc, readContainerHost } from "../../worker/runtimes/container/host.ts";
import type { Config } from "../config-schema.ts";
import { installPackages } from "./host-packages.ts";
import { withSetupLock } from "./lock.ts";
import type { Report } from "./steps.ts";

async function installRunc({ assets_dir: assetsDir }: Config, report: Report): Promise<void> {
  await withSetupLock(report, async () => {
    if (findRunc()) return;
    report("Installing runc with apt-get, for container isolation.");
    const scratchDir = join(assetsDir, ".scratch");
    mkdirSync(scratchDir, { recursive: true, mode: 0o700 });
    await installPackages({ assetsDir, scratchDir, report }, ["runc"]).finally(() => {
      rmSync(scratchDir, { recursive: true, force: true });
    });
  });
}

/** For a create, whose caller may be a stranger to the machine. What apt said goes to the log. */
export async function installRuncOnFirstUse(config: Config, report: Report): Promise<void> {
  await installRunc(config, report).catch((cause: unknown) => {
    report(messageOf(cause));
    const message = "Containers need runc, which could not be installed. Run `corral setup` on the server.";
    throw new CorralError("not_set_up", message, { cause });
  });
}

/** The other isolations work without it, so a failure is only reported. */
export async function setupContainers(config: Config, report: Report): Promise<void> {
  if (findRunc() || containerRefusal(readContainerHost())) return;
  await installRunc(config, report).catch((error: unknown) => {
    report(`Container isolation is not set up: ${messageOf(error)}`);
  });
}
