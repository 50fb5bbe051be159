/** The ports that callers reach, and the edges behind them. */
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import type { IncomingMessage, RequestListener } from "node:http";
import { join } from "node:path";
import { getRequestListener } from "@hono/node-server";
import { shuttingDown } from "../contract/errors.ts";
import { UI_PATH } from "../contract/limits.ts";
import { STAY_UP_FILE } from "../contract/local.ts";
import { MCP_PATH } from "../contract/mcp.ts";
import { noteRequest } from "../contract/telemetry.ts";
import { isForE2b, isForUserPort } from "../edges/e2b/claims.ts";
import { takeUpgrades } from "../edges/preview/upgrades.ts";
import { restApp } from "../edges/rest/app.ts";
import { parseJson, readJson } from "../edges/rest/bodies.ts";
import type { Host } from "../edges/rest/route.ts";
import { uiEdge } from "../edges/ui/edge.ts";
import { requireOwnPage } from "../edges/ui/origins.ts";
import type { Gateway } from "../gateway/gateway.ts";
import type { Store } from "../store/store.ts";
import type { Config } from "./config-schema.ts";
import { unlessStopping } from "./draining.ts";
import { announce } from "./home-files.ts";
import type { Life } from "./life.ts";
import { listen } from "./listen.ts";
import { packageRoot, packageVersion } from "./package-root.ts";
import { listenForPreviews, servePreviewByHeaders } from "./previews.ts";
import { trimServerLog } from "./server-log.ts";
import type { Report } from "./setup/index.ts";
import type { Telemetry } from "./telemetry/telemetry.ts";

export interface ServeOptions {
  /** Started by a client rather than a person: it takes any port if need be, and exits when long idle. */
  onDemand: boolean;
  report: Report;
}

/** What lies behind the edges: this machine, or a cluster. */
export interface Backing extends Pick<Host, "poolReady" | "backUp"> {
  store: Store;
  gateway: Gateway;
  telemetry: Telemetry;
  /** Absent where the server keeps nothing on its own disk. */
  freeDiskBytes?(): number;
  /** Throws if it should be sent no work. */
  requireRoom(): void;
  /** Keeps sandboxes from one of the server's own ports. */
  protect(port: number): void;
  /** Before the reply to a request to stop. */
  tidyUp(): Promise<void>;
}

function stopWhenIdle(config: Config, gateway: Gateway, { log, stop }: Life, idleness: { sinceMs: number }): void {
  const check = async () => {
    trimServerLog(config.home);
    // An MCP client may be unable to start us again: it has no terminal for sudo's password.
    // Nor could a payer.
    const isAwaited = existsSync(join(config.home, STAY_UP_FILE)) || gateway.payments.isSelling;
    if (isAwaited || (await gateway.hasSandboxes())) idleness.sinceMs = Date.now();
    if (Date.now() - idleness.sinceMs >= config.idle_exit_ms) stop("idle");
  };
  const report = (err: unknown) => log.error({ err }, "cannot check for idleness");
  setInterval(() => check().catch(report), Math.min(config.idle_exit_ms / 4, 5000)).unref();
}

/** Answers callers and runs the timers until it is told to stop. */
export async function openFront(config: Config, backing: Backing, life: Life, options: ServeOptions): Promise<void> {
  const { store, gateway, telemetry, poolReady, freeDiskBytes, backUp, protect } = backing;
  const [{ log, stop, stopped }, { onDemand, report }] = [life, options];
  const instance = randomUUID();
  let isStopping = false;
  const app = restApp(gateway, {
    version: packageVersion,
    instance,
    poolReady,
    isStopping: () => isStopping,
    async requireReady() {
      if (isStopping) throw shuttingDown();
      await store.db.selectFrom("keys").select("id").limit(1).execute();
      backing.requireRoom();
    },
    scrape: () => telemetry.scrape({ db: store.db, poolReady, freeDiskBytes }),
    backUp,
    requireOwnPage: (headers) => requireOwnPage(headers, config.ui.hosts),
    async shutDown(all) {
      if (all) await gateway.closeAll();
      isStopping = true;
      await backing.tidyUp().finally(() => setImmediate(stop, "asked to"));
    },
  });
  const ui = uiEdge(join(packageRoot, "dist", "ui"), config.ui.hosts);
  app.get(`${UI_PATH}/*`, (c) => {
    noteRequest({ route: UI_PATH });
    return ui(c.req.path, c.env.incoming.headers);
  });
  // Loaded at its first request, so that a server that never has one pays nothing for it.
  const listensOn = ({ socket }: IncomingMessage) => ("encrypted" in socket ? config.tls.host : config.host);
  const mcpHost = { version: packageVersion, listensOn, readJson };
  const loadMcp = async () => (await import("../edges/mcp/edge.ts")).mcpEdge(gateway, mcpHost);
  let mcp: ReturnType<typeof loadMcp> | undefined;
  app.all(MCP_PATH, async (c) => {
    noteRequest({ route: MCP_PATH });
    mcp ??= loadMcp();
    return (await mcp)(c.env);
  });
  const loadE2b = async () => (await import("../edges/e2b/edge.ts")).e2bEdge(gateway, { readJson, parseJson });
  let e2b: ReturnType<typeof loadE2b> | undefined;
  const observed = (route: string, listener: RequestListener) =>
    telemetry.observe(
      route,
      unlessStopping(() => isStopping, listener),
    );
  const respondAsE2b = observed("e2b", async (incoming, outgoing) => {
    e2b ??= loadE2b();
    (await e2b)(incoming, outgoing);
  });
  const respond = observed("other", getRequestListener(app.fetch));
  const idleness = { sinceMs: Date.now() };
  const handler: RequestListener = (incoming, outgoing) => {
    idleness.sinceMs = Date.now();
    if (isForUserPort(incoming)) servePreviewByHeaders(gateway, { incoming, outgoing });
    else void (isForE2b(incoming) ? respondAsE2b : respond)(incoming, outgoing);
  };
  const previews = await listenForPreviews(config, { gateway, protect, onDemand, respondAsE2b });
  using _closePreviews = { [Symbol.dispose]: () => void previews.close() };
  const plain = await listen(handler, { ...config, anyPort: onDemand, setting: "--port" });
  const secure = config.tls.cert_file
    ? await (await import("./tls.ts")).listenWithTls(handler, config, log)
    : undefined;
  const listeners = secure ? [plain, secure] : [plain];
  for (const { server, port } of listeners) {
    takeUpgrades(server, (arrival) => servePreviewByHeaders(gateway, arrival), isForUserPort);
    protect(port);
  }
  gateway.startTimers();
  using _announcement = announce(config.home, {
    format: 1,
    url: plain.url,
    pid: process.pid,
    instance,
    tls_url: secure?.url,
  });
  for (const { url } of listeners) report(`Corral is listening on ${url}`);
  report(`Previews are under ${gateway.previews.site.url}`);

  if (onDemand && config.idle_exit_ms > 0) stopWhenIdle(config, gateway, life, idleness);

  log.info({ because: await stopped }, "stopping");
  isStopping = true;
  // Calls that outlast this are cut off by the exit, and the next start records them as failed and free.
  await gateway.stop(config.shutdown_grace_ms, () => telemetry.isAnswering);
  for (const { server } of listeners) server.close();
  await telemetry.stop();
}
