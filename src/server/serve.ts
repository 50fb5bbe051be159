/** One server that has its database and its sandboxes on its own machine. */
import { join } from "node:path";
import { CorralError } from "../contract/errors.ts";
import { MIB } from "../contract/units.ts";
import { Store } from "../store/store.ts";
import { freeBytesAt } from "../worker/space/du.ts";
import { refuseIfImported } from "./cluster/imported.ts";
import type { Config } from "./config-schema.ts";
import { type Backing, openFront, type ServeOptions } from "./front.ts";
import { ensureFirstKeys, keepRotatedKey } from "./home-files.ts";
import { DATABASE_FILE, EXIT_HOME_IN_USE } from "./home-names.ts";
import { beginLife } from "./life.ts";
import { buildGateway, localProviderOf, requireAssets, startWorker } from "./parts.ts";
import { rootlessUid } from "./rootless.ts";
import { setup } from "./setup/index.ts";
import { withAssetsOf } from "./setup/own-assets.ts";
import { Telemetry } from "./telemetry/telemetry.ts";

/** Runs the server until it is told to stop. Sandboxes outlive it, under their leases. Returns the exit code. */
export async function serve(given: Config, options: ServeOptions): Promise<number> {
  const uid = rootlessUid();
  const config = uid === undefined ? given : withAssetsOf(given, uid);
  const { home } = config;
  // Without root, whatever started this in its namespace has seen to it.
  if (uid === undefined) await setup(config, { templates: [], report: options.report });
  const assets = requireAssets(config);
  using life = beginLife(config, options.report);
  if (!life) return EXIT_HOME_IN_USE;
  refuseIfImported(home);
  const { log } = life;
  const telemetry = await Telemetry.start(config, log);

  const store = await Store.open(join(home, DATABASE_FILE));
  await using _closeStore = { [Symbol.asyncDispose]: () => store.close() };
  await ensureFirstKeys(home, store.db);
  const worker = await startWorker(config, assets, log);
  await using _stopWorker = { [Symbol.asyncDispose]: () => worker.stop() };
  const gateway = await buildGateway(config, {
    ...{ store, log, onCall: telemetry.onCall, secretsDir: home },
    provider: localProviderOf(config, worker),
    foundation: assets,
    onRotation: (name, rotated) => keepRotatedKey(home, name, rotated),
  });
  await gateway.reconcile();

  const freeDiskBytes = () => freeBytesAt(home);
  const backing: Backing = {
    ...{ store, gateway, telemetry, freeDiskBytes },
    poolReady: () => worker.poolReady,
    protect: (port) => worker.gates.protect(port),
    tidyUp: () => worker.tidyUp(),
    requireRoom() {
      if (freeDiskBytes() >= config.limits.min_free_disk_mib * MIB) return;
      throw new CorralError("at_capacity", "The host's disk has less free than limits.min_free_disk_mib. Make room.");
    },
    async *backUp(request, signal) {
      yield* (await import("./backup/back-up.ts")).backUp({ config, store, worker }, request, signal);
    },
  };
  await openFront(config, backing, life, options);
  return 0;
}
