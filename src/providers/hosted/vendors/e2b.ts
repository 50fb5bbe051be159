import type { components, Sandbox } from "e2b";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import type { Shape } from "../../../contract/computer.ts";
import type { HostedNetwork } from "../../../contract/hosted.ts";
import { DAY_MS, HOUR_MS, KIB } from "../../../contract/units.ts";
import { quote } from "../guest/shell.ts";
import { type Account, type Adapter, MAX_REPLY_BYTES, RemoteError, type Vendor } from "../vendor.ts";
import { leastOf, url, waitUntil, wholeSeconds } from "./shared.ts";

const DOMAIN = "e2b.app";
const ENVD_PORT = 49983;
const ALL_TRAFFIC = "0.0.0.0/0";
const LARGEST = { vcpus: 64, memoryMib: 256 * KIB, diskMib: 1024 * KIB };

const upTo = (most: number, usual: number) => z.coerce.number().int().min(1).max(most).default(usual);

/** A size belongs to a template and cannot be asked for, so the operator states it. The usual is that of `base`. */
const Settings = z.strictObject({
  url,
  sandbox_url: url,
  /** Unlocked, a sandbox's ports are open to anyone who knows its id. Another Corral serves none, and refuses this. */
  lock_ports: z.stringbool().default(true),
  template: z.string().min(1).default("base"),
  vcpus: upTo(LARGEST.vcpus, 2),
  memory_mib: upTo(LARGEST.memoryMib, 512),
  disk_mib: upTo(LARGEST.diskMib, 10 * KIB),
});
type Settings = z.infer<typeof Settings>;

function shapeFor(asked: Partial<Shape>, settings = Settings.parse({})): Shape | undefined {
  const size = { vcpus: settings.vcpus, memoryMib: settings.memory_mib, diskMib: settings.disk_mib };
  return leastOf([size], asked, size);
}

/** An allowed host restricts nothing unless all else is denied. */
function rulesFor(network: HostedNetwork): { allowOut?: string[]; denyOut: string[] } {
  if (network.kind === "public") return { denyOut: network.deniedRanges };
  return {
    ...(network.kind === "list" && { allowOut: [...network.names, ...network.ranges] }),
    denyOut: [ALL_TRAFFIC],
  };
}

/** Their statuses would say the opposite of whether a sandbox may have been made. */
const KINDS = new Map<unknown, RemoteError["kind"]>([
  ["sandbox_capacity_unavailable", "busy"],
  ["idempotency_outcome_unknown", "unclear"],
]);

type Answer<Data> = { data?: Data; error?: components["schemas"]["Error"]; response: Response };

function dataOf<Data>({ data, error, response }: Answer<Data>): Data {
  if (response.ok) return data as Data;
  const [kind, words] = [KINDS.get(error?.error_code), `${response.status}: ${error?.message ?? response.statusText}`];
  throw kind ? new RemoteError(kind, words) : RemoteError.fromStatus(response.status, words);
}

async function connect({ token, settings, prefix }: Account<Settings>): Promise<Adapter> {
  const sdk = await import("e2b");
  const apiUrl = settings.url ?? `https://api.${DOMAIN}`;
  // Whatever is left out is taken from E2B_* variables, which `corral env` points at this very server.
  const options = {
    ...{ apiKey: token, apiUrl, domain: DOMAIN, debug: false, retries: 0 },
    httpVersion: apiUrl.startsWith("http:") ? ("1.1" as const) : ("2" as const),
  };
  // The SDK's `Sandbox` gives a sandbox's access token only through `connect`, which resumes it and extends its time.
  const { api } = new sdk.ApiClient(new sdk.ConnectionConfig(options));
  const within = (ms = 60_000) => ({ signal: AbortSignal.timeout(ms) });
  const about = (sandboxID: string, ms?: number) => ({ params: { path: { sandboxID } }, ...within(ms) });
  const detailsOf = async (id: string) => dataOf(await api.GET("/sandboxes/{sandboxID}", about(id)));
  const handles = new LRUCache<string, Sandbox>({ max: 1000 });

  function keepHandle({
    sandboxID: sandboxId,
    domain,
    envdVersion,
    envdAccessToken,
  }: components["schemas"]["Sandbox"]) {
    const host = (domain || DOMAIN) === DOMAIN ? `sandbox.${DOMAIN}` : `${ENVD_PORT}-${sandboxId}.${domain}`;
    const sandboxUrl = settings.sandbox_url ?? settings.url ?? `https://${host}`;
    const handle = new sdk.Sandbox({ ...options, sandboxUrl, sandboxId, envdVersion, envdAccessToken });
    handles.set(sandboxId, handle);
    return handle;
  }
  const handleOf = async (id: string) => handles.get(id) ?? keepHandle(await detailsOf(id));

  function fail(error: unknown): never {
    throw error instanceof sdk.RateLimitError ? RemoteError.fromStatus(429, error) : error;
  }

  async function rest(id: string, memory: boolean): Promise<void> {
    const answer = await api.POST("/sandboxes/{sandboxID}/pause", { ...about(id, HOUR_MS), body: { memory } });
    // A conflict means that it is paused already, or on its way there.
    if (answer.response.status !== 409) dataOf(answer);
    await waitUntil("paused", async () => (await detailsOf(id)).state === "paused");
  }

  return {
    async create({ name, snapshotId, network, deadlineInMs, pausesAtDeadline }) {
      const body = {
        ...{ templateID: snapshotId ?? settings.template, metadata: { corral: name, corral_installation: prefix } },
        ...{ timeout: wholeSeconds(deadlineInMs), autoPause: pausesAtDeadline, autoResume: { enabled: false } },
        allow_internet_access: network.kind !== "none",
        network: { ...rulesFor(network), ...(settings.lock_ports && { allowPublicTraffic: false }) },
      };
      const params = { header: { "Idempotency-Key": name } };
      return dataOf(await api.POST("/v2/sandboxes", { body, params, ...within(5 * 60_000) })).sandboxID;
    },
    async ready(id, { shape }) {
      const details = await detailsOf(id);
      const { cpuCount, memoryMB } = details;
      if (cpuCount > shape.vcpus || memoryMB > shape.memoryMib) {
        const remedy = `its operator must connect it with the settings vcpus=${cpuCount} and memory_mib=${memoryMB}`;
        throw new RemoteError("refused", `its template is larger than what was priced: ${remedy}`);
      }
      keepHandle(details);
    },
    async *list() {
      const metadata = `corral_installation=${prefix}`;
      let nextToken: string | undefined;
      do {
        const answer = await api.GET("/v2/sandboxes", {
          params: { query: { metadata, state: ["running", "paused"], nextToken } },
          ...within(),
        });
        for (const each of dataOf(answer)) yield { remoteId: each.sandboxID, name: each.metadata?.corral ?? "" };
        nextToken = answer.response.headers.get("x-next-token") ?? undefined;
      } while (nextToken);
    },
    async status(id) {
      const { state, pauseMode } = await detailsOf(id);
      return state !== "paused" ? "running" : pauseMode === "filesystem" ? "stopped" : "paused";
    },
    forget: (id) => void handles.delete(id),
    async terminate(id) {
      handles.delete(id);
      dataOf(await api.DELETE("/sandboxes/{sandboxID}", about(id)));
    },
    async exec(id, script) {
      let stdout = "";
      const onStdout = (text: string) => {
        stdout += text;
        if (stdout.length > MAX_REPLY_BYTES) throw new RemoteError("unclear", "the sandbox's reply is too long");
      };
      await (await handleOf(id)).commands
        .run(`sh -c ${quote(script)}`, { onStdout, retainOutput: false })
        .catch((error: unknown) => error instanceof sdk.CommandExitError || fail(error));
      return stdout;
    },
    async writeFile(id, path, content) {
      await (await handleOf(id)).files.write(path, new Blob([content])).catch(fail);
    },
    async *readFile(id, path) {
      yield* await (await handleOf(id)).files.read(path, { format: "stream" }).catch(fail);
    },
    async setDeadline(id, inMs) {
      dataOf(await api.POST("/sandboxes/{sandboxID}/timeout", { ...about(id), body: { timeout: wholeSeconds(inMs) } }));
    },
    async setNetwork(id, network) {
      const body = { ...rulesFor(network), allow_internet_access: network.kind !== "none" };
      dataOf(await api.PUT("/sandboxes/{sandboxID}/network", { ...about(id), body }));
    },
    pause: (id) => rest(id, true),
    stop: (id) => rest(id, false),
    async resume(id, inMs) {
      const body = { timeout: wholeSeconds(inMs) };
      keepHandle(dataOf(await api.POST("/v2/sandboxes/{sandboxID}/connect", { ...about(id, 5 * 60_000), body })));
    },
    async snapshot(id, { name, withMemory: memory }) {
      const request = { ...about(id, HOUR_MS), body: { name, memory } };
      return dataOf(await api.POST("/sandboxes/{sandboxID}/snapshots", request)).snapshotID;
    },
    async removeSnapshot(templateID) {
      dataOf(await api.DELETE("/templates/{templateID}", { params: { path: { templateID } }, ...within() }));
    },
  };
}

export const e2b: Vendor<Settings> = {
  name: "e2b",
  title: "E2B",
  packages: ["e2b@2.62.1"],
  isolation: "vm",
  abilities: {
    ...{ gpus: [], images: false, network: ["none", "names", "ranges", "deny", "changes"] },
    ...{ pause: true, stop: true, snapshots: "memory", deadline: "pauses" },
  },
  maxShape: LARGEST,
  maxLifetimeMs: DAY_MS,
  // The idempotency key counts only where E2B has turned that feature on.
  guardsNames: false,
  settings: Settings,
  shapeFor,
  connect,
};
