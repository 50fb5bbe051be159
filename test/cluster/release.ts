/** The chart, installed as docs/kubernetes.md says, over a PostgreSQL and a bucket of its own. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, beforeEach, expect } from "vitest";
import { Cgroup } from "../../src/worker/cgroup.ts";
import { keeperPids } from "../support/leftovers.ts";
import { type Postgres, startPostgres } from "../support/postgres.ts";
import { startBucket, type TestBucket } from "../support/s3.ts";
import { until } from "../support/server.ts";
import { CLUSTER_DIR, NODES, pidsOf, run, seenFromPods } from "./machines.ts";
import { PodLogs } from "./pod-logs.ts";

const CORRAL = fileURLToPath(new URL("../../bin/corral", import.meta.url));
export const CHART = fileURLToPath(new URL("../../deploy/helm/corral", import.meta.url));
export const PATIENCE_MS = 240_000;

type Role = "api" | "worker";
const COMMANDS = { api: "bin/corral serve", worker: "bin/corral worker" };

/** It stands in for a `TestServer`. */
export class Release {
  url = "";
  key = "";
  ownerKey = "";
  isRunning = false;
  postgres!: Postgres;
  readonly namespace = `test-${crypto.randomUUID().slice(0, 8)}`;
  readonly home = `/var/lib/corral-homes/${this.namespace}/corral`;
  #bucket?: TestBucket;
  #heldStill: number[] = [];

  kubectl(...args: string[]) {
    return run("kubectl", ["--namespace", this.namespace, ...args]);
  }

  async pods(role: Role) {
    const { items } = JSON.parse(await this.kubectl("get", "pods", "-ojson", `-lapp.kubernetes.io/component=${role}`));
    return items.map(({ metadata, spec, status }) => ({
      ...{ name: metadata.name, node: spec.nodeName, ip: status.podIP },
      isReady: !metadata.deletionTimestamp && status.conditions?.some((c) => c.type === "Ready" && c.status === "True"),
      restarts: status.containerStatuses?.[0].restartCount,
    }));
  }

  /** `secrets` are further ones, by name. */
  async install(values: { settings?: object }, secrets: Record<string, Record<string, string>> = {}) {
    [this.postgres, this.#bucket] = await Promise.all([startPostgres({ isDurable: true }), startBucket()]);
    const { url, accessKey, secret } = this.#bucket;
    await this.kubectl("create", "namespace", this.namespace);
    const apply = (list: string) => run("kubectl", ["--namespace", this.namespace, "apply", "-f-"], list);
    await apply(await run(CORRAL, ["cluster", "secrets"]));
    const database = { url: seenFromPods(await this.postgres.newDatabase()) };
    for (const [name, stringData] of Object.entries({ database, s3: { access_key: accessKey, secret }, ...secrets })) {
      await apply(JSON.stringify({ apiVersion: "v1", kind: "Secret", metadata: { name }, stringData }));
    }
    await this.#helm("install", {
      image: { repository: "localhost/corral", tag: "test", pullPolicy: "Never" },
      database: { secretName: "database" },
      s3: { url: seenFromPods(url), secretName: "s3" },
      ...values,
      // Or each worker would begin by uploading a gigabyte.
      settings: { s3: { keep_assets: false }, ...values.settings },
    });
    const { data } = JSON.parse(await this.kubectl("get", "secret", "corral-api", "-ojson"));
    ({ default: this.key, owner: this.ownerKey } = JSON.parse(atob(data["credentials.json"])));
    this.url = `http://${await this.kubectl("get", "service", "corral", "-ojsonpath={.spec.clusterIP}")}:7070`;
    await this.awaitHealth();
    this.isRunning = true;
  }

  async upgrade(values: object) {
    await this.#helm("upgrade", values, "--reuse-values");
    await this.kubectl("rollout", "status", "daemonset/corral-worker");
    await this.awaitHealth();
  }

  /** Until there are just two replicas and two workers, all answer, and each replica has found each worker. */
  async awaitHealth() {
    const seesBothNodes = async (url: string) => {
      const init = { headers: { authorization: `Bearer ${this.ownerKey}` }, signal: AbortSignal.timeout(5000) };
      const reply = await fetch(`${url}/api/v1/nodes`, init).then(
        (response) => response.json(),
        () => ({}),
      );
      return reply.nodes?.filter(({ state }) => state === "ready").length === NODES.length;
    };
    const isWell = async () => {
      const [replicas, workers] = await Promise.all([this.pods("api"), this.pods("worker")]);
      if (![replicas, workers].every((pods) => pods.length === 2 && pods.every((pod) => pod.isReady))) return false;
      const urls = [this.url, ...replicas.map(({ ip }) => `http://${ip}:7070`)];
      return (await Promise.all(urls.map(seesBothNodes))).every(Boolean);
    };
    await until(() => isWell().then((well) => well || sleep(1000)), "every pod to be well", PATIENCE_MS);
  }

  kill(role: Role, pod: string) {
    const pids = pidsOf(`HOSTNAME=${pod}`, COMMANDS[role]);
    expect(pids, `the process of ${pod}`).toHaveLength(1);
    process.kill(pids[0], "SIGKILL");
  }

  /** Kills every replica's and worker's process. The workers stay down until `start`. */
  async crash() {
    const [replicas, workers] = await Promise.all([this.pods("api"), this.pods("worker")]);
    this.#heldStill = workers.flatMap(({ name }) =>
      pidsOf(`HOSTNAME=${name}`, "bash /opt/corral/deploy/image/run-worker"),
    );
    for (const pid of this.#heldStill) process.kill(pid, "SIGSTOP");
    for (const { name } of workers) this.kill("worker", name);
    for (const { name } of replicas) this.kill("api", name);
  }

  async start() {
    for (const pid of this.#heldStill.splice(0)) process.kill(pid, "SIGCONT");
    await this.awaitHealth();
  }

  #folderOf(node: string, sandboxId = "") {
    return join(CLUSTER_DIR, node, this.home.replace("/var/lib", "var-lib"), "sandboxes", sandboxId);
  }

  hasCopy(node: string, sandboxId: string) {
    return existsSync(this.#folderOf(node, sandboxId));
  }

  /** Its record names the group as its worker's container sees it. */
  cgroupOf(sandboxId: string) {
    const node = NODES.find((each) => this.hasCopy(each, sandboxId)) ?? "";
    const { cgroup } = JSON.parse(readFileSync(join(this.#folderOf(node, sandboxId), "box.json"), "utf8"));
    const [pid] = pidsOf(`CORRAL_CLUSTER_NODE=${node}`, COMMANDS.worker);
    const paths = Object.entries(cgroup).map(([name, value]) => [
      name,
      typeof value === "string" ? `/proc/${pid}/root${value}` : value,
    ]);
    return new Cgroup(Object.fromEntries(paths));
  }

  /** Fails if a sandbox, or anything of one, outlasts its close or its worker. */
  async uninstall() {
    const areEmpty = () => NODES.every((node) => readdirSync(this.#folderOf(node)).length === 0);
    const wasRunning = this.isRunning;
    this.isRunning = false;
    try {
      if (!wasRunning) return;
      await until(areEmpty, "the nodes to have no sandboxes");
      await run("helm", ["uninstall", "corral", "--namespace", this.namespace]);
      await this.kubectl("wait", "pods", "--all", "--for=delete", "--timeout=2m");
      expect(keeperPids(`${this.home}/`)).toEqual([]);
    } finally {
      await this.kubectl("delete", "namespace", this.namespace, "--wait=false");
      await Promise.all([this.postgres?.stop(), this.#bucket?.stop()]);
    }
  }

  #helm(verb: string, values: object, ...flags: string[]) {
    const common = ["--namespace", this.namespace, "--values=-", "--wait", "--timeout=8m"];
    return run("helm", [verb, "corral", CHART, ...common, ...flags], JSON.stringify(values));
  }
}

/** One release around a whole test file. */
export function useRelease(...args: Parameters<Release["install"]>) {
  const release = new Release();
  const logs = new PodLogs(release.namespace);
  beforeAll(async () => {
    await release.install(...args).catch(async (error) => {
      console.log(await release.kubectl("get", "pods,events"), logs.tail());
      throw error;
    });
  }, 3 * PATIENCE_MS);
  beforeEach(({ onTestFailed }) => onTestFailed(() => console.log(logs.tail())));
  afterAll(async () => {
    await release.uninstall().finally(() => logs.stop());
    expect(logs.lines().filter((line) => /was not handled|Warning:/.test(line))).toEqual([]);
  });
  return release;
}
