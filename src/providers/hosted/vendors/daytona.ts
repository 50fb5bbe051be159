/**
 * On the two generated clients that Daytona's SDK is made of. The layer above them reads `.env` whatever it is given,
 * starts telemetry if that says so, and gives no id until a create has finished.
 */
import type { GpuType, Sandbox, SandboxState } from "@daytona/api-client";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import type { Shape } from "../../../contract/computer.ts";
import type { HostedNetwork } from "../../../contract/hosted.ts";
import { DAY_MS, KIB, MINUTE_MS } from "../../../contract/units.ts";
import { quote } from "../guest/shell.ts";
import { type Account, type Adapter, kindOf, MAX_REPLY_BYTES, RemoteError, type Vendor } from "../vendor.ts";
import { leastOf, url, waitUntil } from "./shared.ts";

const Settings = z.strictObject({
  url,
  target: z.string().min(1).optional(),
  /** Only a sandbox that starts from an image can be given a size. */
  image: z.string().regex(/^\S+$/, "must be an image's name").default("docker.io/library/python:3.12-bookworm"),
});
type Settings = z.infer<typeof Settings>;

const GPUS: GpuType[] = ["H100", "H200", "B200", "B300", "RTX-PRO-6000", "RTX-4090", "RTX-5090", "MI355X"];
/** With a GPU. An account has lower limits of its own, beyond which Daytona refuses. */
const LARGEST = { vcpus: 16, memoryMib: 192 * KIB, diskMib: 512 * KIB };
/** For a request to arrive. */
const SLACK_MS = 2000;
const FAILED: (SandboxState | undefined)[] = ["error", "build_failed", "destroying", "destroyed"];
const STOPPED: (SandboxState | undefined)[] = ["stopped", "archiving", "archived"];

/** Never 0, which stands for no limit. */
const wholeMinutes = (ms: number) => Math.max(Math.floor(ms / MINUTE_MS), 1);

function shapeFor({ vcpus = 1, memoryMib = KIB, diskMib = 3 * KIB }: Partial<Shape>): Shape | undefined {
  const wholeGib = (mib: number) => Math.ceil(mib / KIB) * KIB;
  const shape = { vcpus: Math.ceil(vcpus), memoryMib: wholeGib(memoryMib), diskMib: wholeGib(diskMib) };
  return leastOf([LARGEST], shape, LARGEST) && shape;
}

function rulesFor(network: HostedNetwork) {
  const { names = [], ranges = [] } = network.kind === "list" ? network : {};
  return { networkBlockAll: network.kind === "none", domainAllowList: names.join(), networkAllowList: ranges.join() };
}

/** On the lower tiers an account's own policy takes the place of a sandbox's. */
function requireRules(sandbox: Sandbox, network: HostedNetwork): void {
  const sorted = (list?: string) => (list ?? "").split(/\s*,\s*/).sort();
  const textOf = (rules: Pick<Sandbox, keyof ReturnType<typeof rulesFor>>) =>
    rules.networkBlockAll ? "none" : `${sorted(rules.domainAllowList)} ${sorted(rules.networkAllowList)}`;
  if (textOf(sandbox) === textOf(rulesFor(network))) return;
  throw new RemoteError("refused", "it did not take the network rules, which the account's tier may not allow");
}

/** Axios's errors hold the request, with its token, so none is passed on. */
function fail(error: Error & { response?: { status: number; data?: { message?: unknown } } }): never {
  throw RemoteError.fromStatus(error.response?.status, `${error.response?.data?.message ?? error.message}`);
}

async function connect({ token, settings, prefix }: Account<Settings>): Promise<Adapter> {
  const { Configuration, SandboxApi } = await import("@daytona/api-client");
  const toolbox = await import("@daytona/toolbox-api-client");
  // Axios would send the token to any proxy that a variable names.
  const baseOptions = { headers: { Authorization: `Bearer ${token}` }, proxy: false, maxRedirects: 0, timeout: 60_000 };
  const api = new SandboxApi(
    new Configuration({ basePath: settings.url ?? "https://app.daytona.io/api", baseOptions }),
  );
  const toolboxUrls = new LRUCache<string, string>({ max: 1000 });
  const topUps = new Map<string, NodeJS.Timeout>();

  async function viewOf(idOrName: string): Promise<Sandbox> {
    const { data } = await api.getSandbox(idOrName).catch(fail);
    if (data.toolboxProxyUrl) toolboxUrls.set(data.id, data.toolboxProxyUrl);
    return data;
  }

  async function toolboxOf(id: string) {
    const proxyUrl = toolboxUrls.get(id) ?? (await api.getToolboxProxyUrl(id).catch(fail)).data.url;
    toolboxUrls.set(id, proxyUrl);
    return new toolbox.Configuration({ basePath: `${proxyUrl.replace(/\/$/, "")}/${id}`, baseOptions });
  }

  const reach = (id: string, wanted: "started" | "stopped") =>
    waitUntil(wanted, async () => {
      const { state, errorReason } = await viewOf(id);
      if (FAILED.includes(state)) throw new RemoteError("gone", errorReason ?? `its state is ${state}`);
      return state === wanted;
    });

  function cancelTopUp(id: string): void {
    clearTimeout(topUps.get(id));
    topUps.delete(id);
  }

  /** It counts in minutes. What rounding down takes away is added once the rest is a whole number of them. */
  async function setDeadline(id: string, inMs: number, isCurrent = async () => true): Promise<void> {
    cancelTopUp(id);
    const minutes = wholeMinutes(inMs);
    const topUpAtMs = Date.now() + inMs - minutes * MINUTE_MS - SLACK_MS;
    await api.setTtl(id, minutes).catch(fail);
    if (topUpAtMs <= Date.now()) return;
    const topUp = async () => topUps.delete(id) && (await isCurrent()) && api.setTtl(id, minutes);
    topUps.set(id, setTimeout(() => topUp().catch(() => {}), topUpAtMs - Date.now()).unref());
  }

  return {
    async create({ name, shape, gpu, image = settings.image, network, deadlineInMs }) {
      const { networkBlockAll, domainAllowList, networkAllowList } = rulesFor(network);
      const created = api.createSandbox({
        ...{ name, labels: { corral: prefix }, target: settings.target, public: false },
        buildInfo: { dockerfileContent: `FROM ${image}\n` },
        ...{ cpu: shape.vcpus, memory: shape.memoryMib / KIB, disk: shape.diskMib / KIB },
        // One with a GPU must be ephemeral.
        ...(gpu && { gpu: gpu.count, gpuType: [gpu.name as GpuType], spot: false, autoDeleteInterval: 0 }),
        ...{ ttlMinutes: wholeMinutes(deadlineInMs), autoStopInterval: 0, autoPauseInterval: 0 },
        ...{ networkBlockAll, domainAllowList: domainAllowList || undefined },
        networkAllowList: networkAllowList || undefined,
      });
      // A name that is taken was taken by an earlier attempt of ours.
      return created.then(
        ({ data }) => data.id,
        async (error) => (error.response?.status === 409 ? (await viewOf(name)).id : fail(error)),
      );
    },
    async ready(id, { shape, gpu, network }) {
      await reach(id, "started");
      const sandbox = await viewOf(id);
      const isLarger = sandbox.cpu > shape.vcpus || sandbox.memory * KIB > shape.memoryMib;
      if (isLarger || sandbox.gpu !== (gpu?.count ?? 0) || (gpu && (sandbox.gpuType ?? gpu.name) !== gpu.name)) {
        throw new RemoteError("refused", "it gave another size or GPU than the one that was priced");
      }
      requireRules(sandbox, network);
    },
    async *list() {
      const labels = JSON.stringify({ corral: prefix });
      let cursor: string | undefined;
      do {
        const { data } = await api.listSandboxes(undefined, cursor, 100, undefined, undefined, labels).catch(fail);
        for (const { id, name, state } of data.items) if (state !== "destroyed") yield { remoteId: id, name };
        cursor = data.nextCursor ?? undefined;
      } while (cursor);
    },
    /** One that has failed still has its disk, so it is not gone. */
    async status(id) {
      const { state } = await viewOf(id);
      return state === "destroyed" ? "gone" : STOPPED.includes(state) ? "stopped" : "running";
    },
    async terminate(id) {
      cancelTopUp(id);
      const { state } = await viewOf(id);
      if (state !== "destroying" && state !== "destroyed") await api.deleteSandbox(id).catch(fail);
    },
    async exec(id, script) {
      // Its result has both streams in one.
      const request = { command: `sh -c ${quote(`exec 2>/dev/null\n${script}`)}`, timeout: 30 };
      const processes = new toolbox.ProcessApi(await toolboxOf(id));
      const { data } = await processes.executeCommand(request, { maxContentLength: MAX_REPLY_BYTES }).catch(fail);
      return data.result ?? "";
    },
    async writeFile(id, path, content) {
      await new toolbox.FileSystemApi(await toolboxOf(id)).uploadFile(path, new File([content], "file")).catch(fail);
    },
    async *readFile(id, path) {
      const files = new toolbox.FileSystemApi(await toolboxOf(id));
      const { data } = await files.downloadFile(path, { responseType: "stream" }).catch(fail);
      yield* data as unknown as AsyncIterable<Uint8Array>;
    },
    setDeadline,
    async setNetwork(id, network) {
      await api.updateNetworkSettings(id, rulesFor(network)).catch(fail);
      requireRules(await viewOf(id), network);
    },
    /** Its time to live would destroy it even while it is stopped, and is lifted only once it no longer runs. */
    async stop(id) {
      cancelTopUp(id);
      await api.stopSandbox(id).catch(fail);
      await reach(id, "stopped");
      const isFinal = (error: unknown) => kindOf(error) !== "busy" && kindOf(error) !== "unclear";
      await waitUntil("kept", () => api.setTtl(id, 0).catch(fail).then(Boolean, isFinal));
    },
    async resume(id, inMs, isCurrent) {
      await setDeadline(id, inMs, isCurrent);
      await api.startSandbox(id).catch(fail);
      await reach(id, "started");
    },
    close() {
      for (const id of topUps.keys()) cancelTopUp(id);
    },
  };
}

export const daytona: Vendor<Settings> = {
  name: "daytona",
  title: "Daytona",
  packages: ["@daytona/api-client@0.227.3", "@daytona/toolbox-api-client@0.227.3"],
  isolation: "container",
  abilities: {
    ...{ gpus: GPUS, images: true, network: ["none", "names", "ranges", "changes"] },
    ...{ pause: false, stop: true, snapshots: "none", deadline: "movable" },
  },
  maxShape: LARGEST,
  minLifetimeMs: 60_000,
  maxLifetimeMs: DAY_MS,
  guardsNames: true,
  settings: Settings,
  shapeFor,
  connect,
};
