import { snakeKeys } from "../../sdk/casing.ts";
import { Sandbox, type SandboxService, type ServiceOptions } from "../../sdk/node.ts";
import type { JsonFlag } from "../flags.ts";
import { commandOf } from "../foreground.ts";
import { printJson, printTable } from "../output.ts";

type StartFlags = ServiceOptions & JsonFlag & { health?: string; healthInterval?: number; healthGrace?: number };

const jsonOf = (service: SandboxService) =>
  snakeKeys({ ...service, lastExit: service.lastExit && snakeKeys(service.lastExit) });

function printServices(services: SandboxService[]): Promise<void> {
  const rows = services.map(({ name, state, restarts, lastExit, processId, command }) => [
    ...[name, state, `${restarts}`, `${lastExit?.exitCode ?? "-"}`, processId, [command].flat().join(" ")],
  ]);
  return printTable([["NAME", "STATE", "RESTARTS", "LAST EXIT", "PROCESS", "COMMAND"], ...rows]);
}

export async function start(id: string, name: string, words: string[], flags: StartFlags): Promise<void> {
  const { json, health: healthCommand, healthInterval: healthIntervalMs, healthGrace: healthGraceMs, ...rest } = flags;
  const options = { ...rest, healthCommand, healthIntervalMs, healthGraceMs };
  const service = await (await Sandbox.connect(id)).services.start(name, commandOf(words), options);
  return json ? printJson(jsonOf(service)) : printServices([service]);
}

export async function list(id: string, { json }: JsonFlag): Promise<void> {
  const services = await (await Sandbox.connect(id)).services.list();
  return json ? printJson({ services: services.map(jsonOf) }) : printServices(services);
}

export const remove = async (id: string, name: string): Promise<void> =>
  (await Sandbox.connect(id)).services.remove(name);
