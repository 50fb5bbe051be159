/** One machine of a cluster: it runs sandboxes for the replicas, and decides nothing. */
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { hostname } from "node:os";
import { join } from "node:path";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { AUTHORITY_FILE } from "../../gate/intercept/authority.ts";
import { startNode } from "../../worker/node/index.ts";
import { createAnswerer } from "../../worker/wire/answerer.ts";
import { dispatchTo } from "../../worker/wire/service.ts";
import type { Config } from "../config-schema.ts";
import { DATABASE_FILE, EXIT_HOME_IN_USE } from "../home-names.ts";
import { beginLife } from "../life.ts";
import { maxShapeOf, requireAssets, startWorker } from "../parts.ts";
import { type Report, setup } from "../setup/index.ts";
import { readIdentity, readSecret } from "./secrets.ts";

export function bucketOf({ s3 }: Config) {
  const { url, bucket, region, access_key: accessKey, secret, keep_assets: keepAssets } = s3;
  if (url && accessKey && secret) return { url, bucket, region, accessKey, secret, keepAssets };
  throw new CorralError("invalid_config", "A cluster needs a bucket. Set s3.url, s3.access_key and s3.secret.");
}

/** Returns the exit code. */
export async function serveWorker(config: Config, report: Report): Promise<number> {
  const { host, home, cluster } = config;
  const [identity, gateAuthority, bucket] = [
    readIdentity(config),
    readSecret(config, AUTHORITY_FILE),
    bucketOf(config),
  ];
  if (existsSync(join(home, DATABASE_FILE))) {
    const message = `${home} is a server's home, whose sandboxes a worker would delete. Give the worker another CORRAL_HOME.`;
    throw new CorralError("invalid_config", message);
  }
  await setup(config, { templates: [], report });
  const assets = requireAssets(config);
  using life = beginLife(config, report);
  if (!life) return EXIT_HOME_IN_USE;
  const { log } = life;
  // The same on every node, since a sandbox that moves goes on trusting it.
  writeFileSync(join(home, AUTHORITY_FILE), gateAuthority);

  const worker = await startWorker(config, assets, log);
  await using _stopWorker = { [Symbol.asyncDispose]: () => worker.stop() };
  const node = await startNode(worker, { node: cluster.node ?? hostname(), maxShape: maxShapeOf(config), bucket });
  await using _stopNode = { [Symbol.asyncDispose]: () => node.stop() };
  const server = createAnswerer(identity, dispatchTo(node.service), log);
  await once(server.listen(cluster.worker_port, host), "listening").catch((cause: unknown) => {
    const message = `Cannot listen on ${host}:${cluster.worker_port} (${messageOf(cause)}). Change host or cluster.worker_port.`;
    throw new CorralError("invalid_config", message, { cause });
  });
  const { port } = server.address() as AddressInfo;
  worker.gates.protect(port);
  report(`The worker is listening on ${host}:${port}`);

  log.info({ because: await life.stopped }, "handing sandboxes over");
  await node.leave(cluster.drain_ms);
  server.close();
  return 0;
}
