/** One replica of a cluster's API. All that it knows is in the database or on the workers. */
import { createSecureContext } from "node:tls";
import { CorralError } from "../../contract/errors.ts";
import { CREDENTIALS_FILE } from "../../contract/local.ts";
import type { Logger } from "../../contract/logger.ts";
import { ClusterProvider } from "../../providers/cluster/provider.ts";
import { Roster } from "../../providers/cluster/roster.ts";
import { imageBook, placementBook, Turns } from "../../sandboxes/index.ts";
import { connectStore } from "../../store/postgres.ts";
import type { Store } from "../../store/store.ts";
import type { Config } from "../config-schema.ts";
import { type Backing, openFront } from "../front.ts";
import { ensureFirstKeys } from "../home-files.ts";
import { EXIT_HOME_IN_USE, VAULT_KEY_FILE } from "../home-names.ts";
import { beginLife } from "../life.ts";
import { buildGateway } from "../parts.ts";
import { BASE_IMAGE } from "../setup/base-image.ts";
import type { Report } from "../setup/index.ts";
import { Telemetry } from "../telemetry/telemetry.ts";
import { discoveryFor } from "./discovery.ts";
import { readIdentity, readSecret } from "./secrets.ts";

function providerOf({ limits, sleep, cluster }: Config, store: Store, roster: Roster, log: Logger): ClusterProvider {
  const turns = new Turns(store.peers);
  const parts = {
    ...{ roster, log, book: placementBook(store.db), images: imageBook(store.db), inTurn: turns.take.bind(turns) },
    ...{ toBucketAfterMs: sleep.to_disk_after_ms, lostAfterMs: cluster.lost_after_ms },
  };
  const { max_lifetime_ms: maxLifetimeMs, max_retention_ms: maxRetentionMs, max_disk_mib: maxDiskMib } = limits;
  return new ClusterProvider(parts, { maxLifetimeMs, maxRetentionMs, maxDiskMib });
}

/** Every start of a replica sets these two from the file, which would undo a rotation. */
function refuseFirstKeys(name: string): void {
  if (name !== "owner" && name !== "default") return;
  const message = `In a cluster the key ${name} comes from ${CREDENTIALS_FILE}. Change it there, and restart the replicas.`;
  throw new CorralError("unsupported", message);
}

/** Returns the exit code. */
export async function serveReplica(config: Config, report: Report): Promise<number> {
  const { url = "", max_connections: maxConnections } = config.database;
  const secretsDir = config.cluster.secrets_dir;
  const identity = createSecureContext(readIdentity(config));
  // Or each replica would make its own.
  for (const name of [CREDENTIALS_FILE, ...(config.vault_key_path ? [] : [VAULT_KEY_FILE])]) readSecret(config, name);
  using life = beginLife(config, report);
  if (!life) return EXIT_HOME_IN_USE;
  const { log } = life;
  const telemetry = await Telemetry.start(config, log);

  const roster = new Roster(discoveryFor(config), identity, log);
  using _closeRoster = { [Symbol.dispose]: () => roster.close() };
  // Before the database, where it may become the leader.
  await roster.start();
  const store = await connectStore({ url, maxConnections, log });
  await using _closeStore = { [Symbol.asyncDispose]: () => store.close() };
  await store.transact((tx) => ensureFirstKeys(secretsDir, tx));
  const gateway = await buildGateway(config, {
    ...{ store, log, secretsDir, onCall: telemetry.onCall, onRotation: refuseFirstKeys },
    provider: providerOf(config, store, roster, log),
    foundation: BASE_IMAGE,
  });

  const backing: Backing = {
    ...{ store, gateway, telemetry, requireRoom() {}, protect() {}, tidyUp: async () => {} },
    poolReady: () => roster.open.reduce((sum, node) => sum + node.poolReady, 0),
    backUp() {
      throw new CorralError(
        "unsupported",
        "A cluster is backed up with its database and its bucket. See docs/cluster.md.",
      );
    },
  };
  await openFront(config, backing, life, { onDemand: false, report });
  return 0;
}
