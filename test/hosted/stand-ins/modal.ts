import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { connect, createServer, type Socket } from "node:net";
import type { ModalClient } from "modal";
import { type Cloud, Fault, type Machine, TOKEN } from "../cloud.ts";

type Calls = ModalClient["cpClient"];
type Control = { [Name in keyof Calls]?: (request: Parameters<Calls[Name]>[0]) => unknown };

const TOKEN_ID = "ak-ours";
export const MISSING_IMAGE = "registry.example.com/missing:1";
const [SUCCESS, FAILURE, TERMINATED] = [1, 2, 3];
const [BLOCKED, ALLOWLIST] = [2, 3];
const PIECE_BYTES = 256 * 1024;
/** Its lists go back in time, and the account's go forward, so each machine is given an earlier time than the last. */
const FIRST_TIME_S = 2e9;

/** The SDK holds both services' definitions, and exports neither. */
function loadWire() {
  const path = createRequire(import.meta.url).resolve("modal");
  const require = createRequire(path);
  const source = `${readFileSync(path, "utf8")}\nreturn [ModalClientDefinition, TaskCommandRouterDefinition];`;
  return { grpc: require("nice-grpc"), definitions: new Function("require", "module", source)(require, {}) };
}

function networkOf({ networkAccessType, allowedDomains: names, allowedCidrs: ranges }) {
  if (networkAccessType === BLOCKED) return { kind: "none" };
  return networkAccessType === ALLOWLIST ? { kind: "list", names, ranges } : { kind: "public", deniedRanges: [] };
}

const isV1 = (id: string) => /^sb-[A-Za-z0-9]{22}$/.test(id);

function controlPlane(cloud: Cloud, access: () => { url: string; jwt: string }): Control {
  const apps = new Set<string>();
  /** The lines that each was built from. */
  const images = new Map<string, string[]>();

  async function create({ definition: wire }, id: string) {
    const { name, imageId, timeoutSecs, networkAccess, resources } = wire;
    const { gpuType, count } = resources.gpuConfig;
    if (gpuType && !isV1(id)) throw new Fault(400);
    const source = images.has(imageId) ? { image: images.get(imageId)[0].slice(5) } : { snapshotId: imageId };
    const limits = { deadlineMs: Date.now() + timeoutSecs * 1000, network: networkOf(networkAccess) };
    const gpu = gpuType ? `${gpuType}:${count}` : undefined;
    const fields = { id, name, gpu, ...source, ...limits, wire: { ...wire, dockerfile: images.get(imageId) } };
    await cloud.create(fields, "refuse");
    return { sandboxId: id, taskId: id, commandRouterAccess: access() };
  }
  const resultOf = (id: string) => (cloud.find(id).state === "gone" ? { status: TERMINATED } : undefined);
  /** Each backend knows only its own sandboxes. */
  function onBoth(name: string, work: (id: string) => unknown) {
    const on = (isOurs) => (request) => (isOurs(request.sandboxId) ? work(request.sandboxId) : cloud.find("none"));
    return { [name]: on(isV1), [`${name}V2`]: on((id) => !isV1(id)) };
  }
  const infoOf = (machine: Machine) => ({
    ...{ id: machine.id, name: machine.name, createdAt: FIRST_TIME_S - cloud.machines.indexOf(machine) },
  });

  return {
    authTokenGet: () => ({ token: "passing" }),
    environmentGetOrCreate: () => ({ metadata: { settings: { imageBuilderVersion: "2025.06" } } }),
    appGetOrCreate({ appName, objectCreationType }) {
      if (objectCreationType) apps.add(appName);
      if (!apps.has(appName)) throw new Fault(404);
      return { appId: `ap-${appName}` };
    },
    imageGetOrCreate({ image: { dockerfileCommands: lines, baseImages } }) {
      const imageId = `im-${images.size}`;
      images.set(imageId, baseImages[0] ? [...images.get(baseImages[0].imageId), ...lines.slice(1)] : lines);
      const isMissing = lines[0] === `FROM ${MISSING_IMAGE}`;
      return { imageId, result: isMissing ? { status: FAILURE, exception: "no such image" } : { status: SUCCESS } };
    },
    imageFromId: ({ imageId }) => (cloud.snapshots.has(imageId) ? { imageId } : cloud.find("none")),
    imageDelete: ({ imageId }) => cloud.removeSnapshot(imageId),
    sandboxCreate: (request) => create(request, `sb-${randomBytes(11).toString("hex")}`),
    sandboxCreateV2: (request) => create(request, `sb-${randomBytes(13).toString("hex")}`),
    async sandboxListV2({ beforeTimestamp }) {
      const { machines } = await cloud.page(() => true, cloud.machines[FIRST_TIME_S - beforeTimestamp]?.id);
      return { sandboxes: machines.map(infoOf) };
    },
    ...onBoth("sandboxWait", (id) => ({ result: resultOf(id) })),
    ...onBoth("sandboxGetTaskId", (id) => (resultOf(id) ? { taskResult: resultOf(id) } : { taskId: id })),
    ...onBoth("sandboxTerminate", async (id) => void (await cloud.terminate(id))),
    sandboxGetCommandRouterAccess: access,
    taskGetCommandRouterAccess: access,
  };
}

function commandRouter(cloud: Cloud) {
  const commands = new Map();
  /** The account takes a command's input whole, so it is run only once its output or its end is asked for. */
  function finish(execId: string) {
    const command = commands.get(execId);
    command.result ??= cloud.exec(command.taskId, command.commandArgs, Buffer.concat(command.input.splice(0)));
    return command.result;
  }
  return {
    taskExecStart({ taskId, execId, commandArgs }) {
      if (cloud.find(taskId).state === "gone") throw new Fault(404);
      commands.set(execId, { taskId, commandArgs, input: [] });
    },
    taskExecStdinWrite: ({ execId, data }) => void commands.get(execId).input.push(data),
    async taskExecStdioRead({ execId, offset }) {
      const rest = (await finish(execId)).stdout.subarray(offset);
      const pieceAt = (_, index) => ({ data: rest.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES) });
      return Array.from({ length: Math.ceil(rest.length / PIECE_BYTES) }, pieceAt);
    },
    taskExecWait: async ({ execId }) => ({ code: (await finish(execId)).exitCode }),
    taskSnapshotFilesystem: ({ taskId }) => ({ imageId: cloud.snapshot(taskId) }),
  };
}

/** Both of Modal's gRPC services on one port, behind a relay whose sockets can be dropped. */
export async function modalStandIn(cloud: Cloud) {
  const { grpc, definitions } = loadWire();
  const { UNAUTHENTICATED, INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS, RESOURCE_EXHAUSTED, UNAVAILABLE } = grpc.Status;
  const codes = {
    400: INVALID_ARGUMENT,
    401: UNAUTHENTICATED,
    404: NOT_FOUND,
    409: ALREADY_EXISTS,
    429: RESOURCE_EXHAUSTED,
  };
  const server = grpc.createServer();
  const sockets = new Set<Socket>();
  const calls: { name: string; environment?: string }[] = [];
  const dropAll = () => {
    for (const socket of sockets) socket.destroy();
  };

  function serve(definition, handlers, tokenOf) {
    async function answer(name: string, request, { metadata }) {
      try {
        calls.push({ name, environment: request.environmentName });
        cloud.authenticate(tokenOf(metadata));
        return (await handlers[name](request)) ?? {};
      } catch (error) {
        if (!(error instanceof Fault)) console.error(error);
        if (error.status === "drop") dropAll();
        throw new grpc.ServerError(codes[error.status] ?? UNAVAILABLE, error.message);
      }
    }
    const each = (make) => Object.fromEntries(Object.keys(handlers).map((name) => [name, make(name)]));
    const methods = each((name) => definition.methods[name]);
    const unary = (name) => (request, context) => answer(name, request, context);
    const streaming = (name) =>
      async function* (request, context) {
        yield* await answer(name, request, context);
      };
    server.add(
      { ...definition, methods },
      each((name) => (methods[name].responseStream ? streaming : unary)(name)),
    );
  }

  const relay = createServer({ noDelay: true }, (near) => {
    const far = connect({ port, host: "127.0.0.1", noDelay: true });
    sockets.add(near);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from
        .on("error", () => {})
        .on("close", () => to.destroy())
        .pipe(to);
    }
  });
  const address = () => `127.0.0.1:${relay.address().port}`;
  // The SDK insists on https here, and then dials it in the clear because the main address is loopback.
  const access = () => ({ url: `https://${address()}`, jwt: TOKEN });
  serve(definitions[0], controlPlane(cloud, access), (metadata) =>
    metadata.get("x-modal-token-id") === TOKEN_ID ? metadata.get("x-modal-token-secret") : undefined,
  );
  serve(definitions[1], commandRouter(cloud), (metadata) => metadata.get("authorization"));
  const port = await server.listen("127.0.0.1:0");
  await once(relay.listen(0, "127.0.0.1"), "listening");

  function close() {
    relay.close();
    dropAll();
    server.forceShutdown();
  }
  return { settings: { url: `http://${address()}`, token_id: TOKEN_ID }, close, calls };
}
