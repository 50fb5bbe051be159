import type { ModalClient, Sandbox, SandboxCreateParams } from "modal";
import { z } from "zod";
import type { Shape } from "../../../contract/computer.ts";
import { messageOf } from "../../../contract/errors.ts";
import type { HostedNetwork } from "../../../contract/hosted.ts";
import { DAY_MS, HOUR_MS, KIB, MIB } from "../../../contract/units.ts";
import { type Account, type Adapter, MAX_REPLY_BYTES, RemoteError, type RemoteOrder, type Vendor } from "../vendor.ts";
import { url, wholeSeconds } from "./shared.ts";

/** A token has two halves. Its secret is Corral's token, and its id is a setting. */
const Settings = z.strictObject({
  url,
  token_id: z.string().regex(/^[!-~]+$/, "must be the token's id, which starts with ak-"),
  environment: z.string().optional(),
  image: z
    .string()
    .regex(/^[!-~]+$/, "must be an image's name")
    .optional(),
});
type Settings = z.infer<typeof Settings>;
type Sdk = typeof import("modal");

const USUAL_IMAGE = "python:3.13-slim";
/** The disk cannot be chosen. */
const LARGEST: Shape = { vcpus: 64, memoryMib: 256 * KIB, diskMib: 512 * KIB };
const LEAST_MEMORY_MIB = 128;
const VCPUS_PER_CORE = 2;
const GPUS = "T4 L4 A10 L40S A100-40GB A100-80GB RTX-PRO-6000 H100 H200 B200 B300".split(" ");
/** Without one, the SDK waits for a command through failures for ever. */
const COMMAND_MS = 55_000;
const SNAPSHOT_MS = 9 * 60_000;

/** By gRPC status. ALREADY_EXISTS is unclear, since it may be an earlier attempt of our own that exists. */
const KINDS: Record<number, RemoteError["kind"]> = {
  3: "refused",
  5: "gone",
  7: "unauthorized",
  8: "busy",
  9: "refused",
  16: "unauthorized",
};

function shapeFor({ vcpus = 2, memoryMib = 4 * KIB, diskMib = 0 }: Partial<Shape>): Shape | undefined {
  if (vcpus > LARGEST.vcpus || memoryMib > LARGEST.memoryMib || diskMib > LARGEST.diskMib) return undefined;
  return { vcpus, memoryMib: Math.max(memoryMib, LEAST_MEMORY_MIB), diskMib: LARGEST.diskMib };
}

function rulesFor(network: HostedNetwork): SandboxCreateParams {
  if (network.kind !== "list") return { blockNetwork: network.kind === "none" };
  return { outboundDomainAllowlist: network.names, outboundCidrAllowlist: network.ranges };
}

function paramsFor({ name, shape, gpu, network, deadlineInMs }: RemoteOrder): SandboxCreateParams {
  const [cores, seconds] = [shape.vcpus / VCPUS_PER_CORE, wholeSeconds(deadlineInMs)];
  return {
    ...{ name, tags: { corral: name }, runtime: "gvisor", gpu: gpu && `${gpu.name}:${gpu.count}` },
    ...{ timeoutMs: seconds * 1000, command: ["sleep", String(seconds)] },
    // Without limits it may burst past what it reserved, and is billed for that.
    ...{ cpu: cores, cpuLimit: cores, memoryMiB: shape.memoryMib, memoryLimitMiB: shape.memoryMib },
    ...rulesFor(network),
  };
}

/** The SDK ignores its `endpoint` and `maxRetries`, and fills what it is not told from variables and ~/.modal.toml. */
function clientFor(sdk: Sdk, { token, settings }: Account<Settings>): ModalClient {
  const serverUrl = settings.url ?? "https://api.modal.com:443";
  const inherited = process.env.MODAL_SERVER_URL;
  const quiet = () => {};
  // The constructor is synchronous, so nothing else sees this.
  process.env.MODAL_SERVER_URL = serverUrl;
  try {
    const client = new sdk.ModalClient({
      ...{ tokenId: settings.token_id, tokenSecret: token, maxThrottleWaitSecs: 0 },
      ...{ logLevel: "error", logger: { debug: quiet, info: quiet, warn: quiet, error: quiet } },
      grpcMiddleware: [(call, options) => call.next(call.request, Object.assign({}, options, { retries: 0 }))],
    });
    if (client.profile.serverUrl !== serverUrl) throw new Error("its SDK would not use the address that it was given");
    Object.assign(client.profile, { environment: settings.environment, imageBuilderVersion: "", sandboxV2: true });
    return client;
  } finally {
    if (inherited === undefined) delete process.env.MODAL_SERVER_URL;
    else process.env.MODAL_SERVER_URL = inherited;
  }
}

async function connect(account: Account<Settings>): Promise<Adapter> {
  const sdk = await import("modal");
  const client = clientFor(sdk, account);
  const { prefix, settings } = account;
  /** Each keeps a connection to its sandbox. */
  const handles = new Map<string, Sandbox>();

  function translate(cause: unknown): RemoteError {
    const { code = -1, details } = cause as { code?: number; details?: string };
    const kind = cause instanceof sdk.NotFoundError ? "gone" : (KINDS[code] ?? "unclear");
    return new RemoteError(kind, details || messageOf(cause), { cause });
  }
  function fail(error: unknown): never {
    throw translate(error);
  }
  async function handleOf(id: string): Promise<Sandbox> {
    const fresh = await client.sandboxes.fromId(id);
    if (!handles.has(id)) handles.set(id, fresh);
    return handles.get(id) ?? fresh;
  }
  function forget(id: string): void {
    handles.get(id)?.detach();
    handles.delete(id);
  }
  const start = async (id: string, argv: string[], timeoutMs = COMMAND_MS) =>
    (await handleOf(id)).exec(argv, { mode: "binary", stderr: "ignore", timeoutMs });

  /** All that comes before the create. However it fails, no sandbox was made. */
  async function prepare({ image = settings.image ?? USUAL_IMAGE, snapshotId }: RemoteOrder) {
    try {
      const app = await client.apps.fromName(prefix, { createIfMissing: true });
      if (snapshotId) return { app, image: await client.images.fromId(snapshotId) };
      // An image's own entry point would be given the sleep as its arguments, and might end the sandbox.
      return { app, image: await client.images.fromRegistry(image).dockerfileCommands(["ENTRYPOINT []"]).build(app) };
    } catch (cause) {
      const error = translate(cause);
      throw error.kind === "unclear" ? new RemoteError("refused", error.message, { cause }) : error;
    }
  }

  /** The SDK's own list drops the names. This one call covers both backends. */
  async function* listApp(appId: string) {
    for (let beforeTimestamp: number | undefined; ; ) {
      const { sandboxes } = await client.cpClient.sandboxListV2({ appId, beforeTimestamp }).catch(fail);
      if (sandboxes.length === 0) return;
      yield* sandboxes;
      beforeTimestamp = sandboxes.at(-1)?.createdAt;
    }
  }

  async function exec(id: string, script: string): Promise<string> {
    const pieces: Uint8Array[] = [];
    let sizeBytes = 0;
    for await (const piece of (await start(id, ["sh", "-c", script])).stdout) {
      pieces.push(piece);
      sizeBytes += piece.length;
      if (sizeBytes >= MAX_REPLY_BYTES) break;
    }
    return Buffer.concat(pieces).toString("utf8", 0, MAX_REPLY_BYTES);
  }

  async function requireSuccess(command: { wait(): Promise<number> }): Promise<void> {
    const exitCode = await command.wait();
    if (exitCode !== 0) throw new Error(`cat ended with code ${exitCode}`);
  }

  return {
    /** With a GPU, the SDK keeps the id to itself until a card is free. A search finds it by name meanwhile. */
    async create(order) {
      const { app, image } = await prepare(order);
      const sandbox = await client.sandboxes.create(app, image, paramsFor(order)).catch(fail);
      handles.set(sandbox.sandboxId, sandbox);
      return sandbox.sandboxId;
    },
    ready: async (id) => void (await exec(id, ":").catch(fail)),
    async *list() {
      const unlessAbsent = (error: unknown) => (error instanceof sdk.NotFoundError ? undefined : fail(error));
      const app = await client.apps.fromName(prefix).catch(unlessAbsent);
      for await (const sandbox of app ? listApp(app.appId) : []) {
        const name = sandbox.name || sandbox.tags.find(({ tagName }) => tagName === "corral")?.tagValue;
        if (name?.startsWith(prefix)) yield { remoteId: sandbox.id, name };
      }
    },
    async status(id) {
      if ((await (await client.sandboxes.fromId(id)).poll().catch(fail)) === null) return "running";
      forget(id);
      return "gone";
    },
    async terminate(id) {
      forget(id);
      await (await client.sandboxes.fromId(id)).terminate().catch(fail);
    },
    exec: (id, script) => exec(id, script).catch(fail),
    // The SDK's file calls are commands too, and its read would hold the whole file in memory.
    async writeFile(id, path, content) {
      try {
        const command = await start(id, ["sh", "-c", 'cat > "$0"', path]);
        for (let at = 0; at < content.length; at += MIB) await command.stdin.writeBytes(content.subarray(at, at + MIB));
        await command.stdin.close();
        await requireSuccess(command);
      } catch (error) {
        fail(error);
      }
    },
    async *readFile(id, path) {
      try {
        const command = await start(id, ["cat", path], HOUR_MS);
        yield* command.stdout;
        await requireSuccess(command);
      } catch (error) {
        fail(error);
      }
    },
    /** It is kept until Corral removes it, rather than for Modal's usual 30 days. */
    snapshot: async (id) =>
      (await (await handleOf(id)).snapshotFilesystem({ ttlMs: null, timeoutMs: SNAPSHOT_MS }).catch(fail)).imageId,
    removeSnapshot: (id) => client.images.delete(id).catch(fail),
    forget,
    close() {
      for (const id of handles.keys()) forget(id);
      client.close();
    },
  };
}

export const modal: Vendor<Settings> = {
  name: "modal",
  title: "Modal",
  packages: ["modal@0.11.2"],
  isolation: "gvisor",
  abilities: {
    ...{ gpus: GPUS, images: true, network: ["none", "names", "ranges"] },
    ...{ pause: false, stop: false, snapshots: "files", deadline: "fixed" },
  },
  maxShape: LARGEST,
  maxLifetimeMs: DAY_MS,
  guardsNames: true,
  settings: Settings,
  shapeFor,
  connect,
};
