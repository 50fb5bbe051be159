/** `NodeService` as calls on the wire, and back. A call on a computer is `computer.PART.METHOD`, with the id first. */
import type { Bytes, Computer } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import type { NodeService } from "../../contract/nodes.ts";
import type { Dispatch } from "./answerer.ts";
import { Upload } from "./caller.ts";
import { bridgePort, portOver } from "./ports.ts";

export interface Line {
  call(method: string, args: unknown[]): Promise<unknown>;
  stream(method: string, args: unknown[]): AsyncIterable<unknown>;
}

/** How a method travels. A number is the place of the argument that is uploaded. */
type Manner = "call" | "stream" | number;
type Method = (...args: never[]) => unknown;
type Manners<Service> = { [Name in keyof Service]: Service[Name] extends Method ? Manner : Manners<Service[Name]> };
type Tree = { [name: string]: Manner | Tree };

const calls = <Name extends string>(...names: Name[]) =>
  Object.fromEntries(names.map((name) => [name, "call"])) as Record<Name, "call">;

const COMPUTER: Manners<Computer> = {
  commands: { ...calls("run", "start", "list", "find", "note", "signal", "resize"), output: "stream", feed: 1 },
  files: {
    ...calls("stat", "list", "mkdir", "move", "remove"),
    ...{ read: "stream", watch: "stream", readArchive: "stream", write: 1, writeArchive: 1 },
  },
  interpreter: calls("run", "list", "create", "restart", "remove"),
  services: calls("put", "list", "remove"),
  ports: { connect: "stream" },
};

const NODE: Manners<Omit<NodeService, "computer">> = {
  ...calls("report", "survey", "gauges", "status", "create", "lease", "pause", "saveToDisk", "stop", "load"),
  ...calls("updateImage", "rollBack", "destroy", "setEgress", "collectConnections", "awaitQuiet", "shelve", "fetch"),
  ...calls("snapshot", "removeSnapshot", "snapshotIds", "measureSpace", "pruneAssets"),
  stayAwake: "stream",
  volumes: calls("make", "shelve", "fetch", "remove"),
  images: { pull: "call", load: 2 },
  layers: calls("find", "commit", "foundationOf", "keepOnly"),
  contexts: { ...calls("has", "remove", "sweep"), put: 2, read: "stream" },
  backups: { pack: "stream", unpack: 1 },
  bucket: calls("keysOf", "labels", "snapshotIds", "remove", "keepOnly"),
};

function stubsOf(tree: Tree, line: Line, path = ""): unknown {
  const stubOf = (manner: Manner | Tree, method: string) => {
    if (typeof manner === "object") return stubsOf(manner, line, `${method}.`);
    if (manner === "stream") return (...args: unknown[]) => line.stream(method, args);
    const marked = (each: unknown, index: number) => (index === manner ? new Upload(each as Bytes) : each);
    return (...args: unknown[]) => line.call(method, args.map(marked));
  };
  return Object.fromEntries(Object.entries(tree).map(([name, manner]) => [name, stubOf(manner, path + name)]));
}

const pathsOf = (tree: Tree): string[] =>
  Object.entries(tree).flatMap(([name, manner]) =>
    typeof manner === "object" ? pathsOf(manner).map((path) => `${name}.${path}`) : name,
  );

export function computerOver(line: Line, id: string): Computer {
  const its: Line = {
    call: (method, args) => line.call(`computer.${method}`, [id, ...args]),
    stream: (method, args) => line.stream(`computer.${method}`, [id, ...args]),
  };
  const computer = stubsOf(COMPUTER, its) as Computer;
  computer.commands.feed = async (processId, { bytes, close }, signal) =>
    void (await its.call("commands.feed", [processId, new Upload(bytes), close, signal]));
  computer.ports.connect = (port, signal) =>
    portOver((written, stop) => its.stream("ports.connect", [port, new Upload(written), stop]), signal);
  return computer;
}

export function serviceOver(line: Line): NodeService {
  return { ...(stubsOf(NODE, line) as NodeService), computer: (id) => computerOver(line, id) };
}

function invoke(root: object, path: string, args: unknown[]): unknown {
  const [name = "", ...rest] = path.split(".");
  const member = Reflect.get(root, name);
  return rest.length > 0 ? invoke(member, rest.join("."), args) : member.apply(root, args);
}

function invokeOn(computer: Computer, method: string, args: unknown[]): unknown {
  if (method === "ports.connect") return bridgePort(computer.ports, ...(args as [number, Bytes, AbortSignal]));
  if (method !== "commands.feed") return invoke(computer, method, args);
  const [processId, bytes, close, signal] = args as [string, Bytes, boolean, AbortSignal];
  return computer.commands.feed(processId, { bytes, close }, signal);
}

export function dispatchTo(service: NodeService): Dispatch {
  const known = new Set(pathsOf({ ...NODE, computer: COMPUTER }));
  return (method, args) => {
    if (!known.has(method)) throw new CorralError("unsupported", `This node has no ${method}. Upgrade its worker.`);
    if (!method.startsWith("computer.")) return invoke(service, method, args);
    return invokeOn(service.computer(args[0] as string), method.slice("computer.".length), args.slice(1));
  };
}
