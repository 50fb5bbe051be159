/** A cluster as processes on this machine: PostgreSQL, SeaweedFS, replicas and workers. test/cluster has Kubernetes. */
import "../support/offline.ts";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect } from "vitest";
import { keeperPids } from "../support/leftovers.ts";
import { cgroupOf } from "../support/machine.ts";
import { startPostgres } from "../support/postgres.ts";
import { startBucket } from "../support/s3.ts";
import { expectNoLeftovers, TestServer, until } from "../support/server.ts";

const CORRAL = fileURLToPath(new URL("../../bin/corral", import.meta.url));
const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^CORRAL_(?!ASSETS)/.test(name)));

export const corral = (args: string[], env = {}) =>
  String(execFileSync(process.execPath, [CORRAL, ...args], { env: { ...inherited, ...env }, stdio: "pipe" }));

/** Replicas reach it through a relay, which can swallow all that passes, as a dead link does. */
class TestWorker {
  readonly home = mkdtempSync(join(tmpdir(), "corral-test-"));
  log = "";
  child;
  address = "";
  #port = 0;
  #isCutOff = false;
  #sockets = new Set<Socket>();
  #relay = createServer((socket) => {
    const onward = connect(this.#port, "127.0.0.1");
    for (const [from, to] of [
      [socket, onward],
      [onward, socket],
    ]) {
      this.#sockets.add(from.setNoDelay());
      from.on("error", () => {}).on("close", () => this.#sockets.delete(from) && to.destroy());
      if (this.#isCutOff) from.resume();
      else from.pipe(to);
    }
  });

  constructor(
    readonly name: string,
    readonly env: Record<string, string>,
  ) {}

  get isRunning() {
    return this.child?.exitCode === null && this.child.signalCode === null;
  }

  async start() {
    if (!this.address) await once(this.#relay.listen(0, "127.0.0.1"), "listening");
    this.address = `127.0.0.1:${this.#relay.address().port}`;
    const own = { CORRAL_HOME: this.home, CORRAL_CLUSTER_NODE: this.name, CORRAL_CLUSTER_WORKER_PORT: "0" };
    const from = this.log.length;
    this.child = spawn(process.execPath, [CORRAL, "worker"], {
      env: { ...inherited, ...own, ...this.env },
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.child.stderr.on("data", (text) => (this.log += text));
    const portIn = () => /listening on \S+:(\d+)/.exec(this.log.slice(from))?.[1];
    await until(() => !this.isRunning || portIn(), "the worker to listen", 600_000);
    if (!this.isRunning) throw new Error(`The worker exited with ${this.child.exitCode}:\n${this.log}`);
    this.#port = Number(portIn());
  }

  cutOff() {
    this.#isCutOff = true;
    for (const socket of this.#sockets) socket.unpipe().resume();
  }

  heal() {
    this.#isCutOff = false;
    for (const socket of this.#sockets) socket.destroy();
  }

  async signal(name) {
    if (!this.isRunning) return;
    this.child.kill(name);
    await once(this.child, "exit");
  }

  /** As in a pod, its sandboxes die with it. */
  async crash() {
    await this.signal("SIGKILL");
    for (const pid of keeperPids(`${this.home}/`)) {
      try {
        process.kill(pid, "SIGKILL");
      } catch {
        // It went with its keeper.
      }
    }
  }

  async remove() {
    await this.signal("SIGTERM");
    this.heal();
    this.#relay.close();
    await expectNoLeftovers(this.home, this.log);
    expect(this.log).not.toContain("was not handled");
    rmSync(this.home, { recursive: true });
  }
}

export interface ClusterOptions {
  env?: Record<string, string>;
  workers?: number;
  /** In the place of making new secrets and an empty schema. */
  prepare?(secretsDir: string, env: Record<string, string>): Promise<void>;
}

/** It stands in for a `TestServer`. Each use of `url` gives the next replica, and `home` is the first worker's. */
export class TestCluster {
  replicas: TestServer[] = [];
  workers: TestWorker[] = [];
  postgres;
  s3;
  databaseUrl = "";
  secretsDir = "";
  #turn = 0;

  constructor(readonly options: ClusterOptions = {}) {}

  get url() {
    const running = this.replicas.filter((replica) => replica.isRunning);
    return running[this.#turn++ % running.length].url;
  }

  get isRunning() {
    return this.replicas.some((replica) => replica.isRunning);
  }

  get key() {
    return this.replicas[0].key;
  }

  get ownerKey() {
    return this.replicas[0].ownerKey;
  }

  get home() {
    return this.workers[0].home;
  }

  cgroupOf(sandboxId: string) {
    return cgroupOf(this.home, sandboxId);
  }

  get log() {
    return [...this.replicas, ...this.workers].map(({ log }) => log).join("\n");
  }

  async start() {
    if (this.replicas.length === 0) await this.#make();
    await Promise.all(this.replicas.map((replica) => replica.isRunning || replica.start()));
    return this;
  }

  async crash() {
    await Promise.all(this.replicas.map((replica) => replica.crash()));
  }

  async stop() {
    try {
      for (const worker of this.workers) worker.heal();
      await Promise.all(this.workers.map((worker) => worker.isRunning || worker.start()));
      await this.start();
      const [first, ...others] = this.replicas;
      await first?.stop();
      // While a replica is left to take their volumes and strays away.
      await Promise.all(this.workers.map((worker) => worker.remove()));
      for (const replica of others) await replica.stop();
    } finally {
      await Promise.all([this.crash(), ...this.workers.map((worker) => worker.crash())]);
      await Promise.all([this.postgres?.stop(), this.s3?.stop()]);
      rmSync(this.secretsDir, { recursive: true, force: true });
    }
  }

  async #make() {
    const { env = {}, workers = 2, prepare } = this.options;
    this.secretsDir = mkdtempSync(join(tmpdir(), "corral-secrets-"));
    [this.postgres, this.s3] = await Promise.all([startPostgres(), startBucket()]);
    this.databaseUrl = await this.postgres.newDatabase();
    const database = { CORRAL_DATABASE_URL: this.databaseUrl };
    const { url, bucket, accessKey, secret } = this.s3;
    const s3 = {
      ...{ CORRAL_S3_URL: url, CORRAL_S3_BUCKET: bucket, CORRAL_S3_ACCESS_KEY: accessKey, CORRAL_S3_SECRET: secret },
      CORRAL_S3_KEEP_ASSETS: "false",
    };
    if (prepare) await prepare(this.secretsDir, { ...database, ...s3 });
    else {
      corral(["cluster", "secrets", "--dir", this.secretsDir]);
      corral(["cluster", "migrate"], database);
    }
    const secrets = (role) => ({ CORRAL_CLUSTER_SECRETS_DIR: join(this.secretsDir, role) });
    const pool = { CORRAL_POOL_SIZE: "0", CORRAL_POOL_MAX_SIZE: "0" };
    const ofWorkers = { ...pool, ...s3, ...secrets("worker"), CORRAL_CLUSTER_DRAIN_MS: "120000", ...env };
    this.workers = Array.from({ length: workers }, (_, index) => new TestWorker(`node-${index}`, ofWorkers));
    await Promise.all(this.workers.map((worker) => worker.start()));
    const addresses = { CORRAL_CLUSTER_WORKERS: this.workers.map(({ address }) => address).join() };
    this.replicas = [0, 1].map(() => {
      const replica = new TestServer({ env: { ...database, ...addresses, ...secrets("api"), ...env } });
      replica.home = mkdtempSync(join(tmpdir(), "corral-test-"));
      cpSync(join(this.secretsDir, "api/credentials.json"), join(replica.home, "credentials.json"));
      return replica;
    });
  }
}

export function useCluster(options: ClusterOptions = {}) {
  const cluster = new TestCluster(options);
  beforeAll(async () => void (await cluster.start()), 620_000);
  afterAll(() => cluster.stop());
  return cluster;
}
