/** Puts together what callers use of one local sandbox. */
import type { Computer } from "../../contract/computer.ts";
import type { Activity } from "../activity.ts";
import { GuestInterpreter } from "../interpreter/interpreter.ts";
import type { BoxSettings } from "../settings.ts";
import type { Body } from "../state/body.ts";
import type { Awake } from "./access.ts";
import { PackageClients } from "./clients.ts";
import { GuestCommands } from "./commands.ts";
import { GuestFiles } from "./files.ts";
import { GuestPorts } from "./ports.ts";
import { Supervisor } from "./supervisor.ts";

export interface GuestComputer extends Computer {
  commands: GuestCommands;
  interpreter: GuestInterpreter;
  ports: GuestPorts;
  services: Supervisor;
}

interface Premises {
  body: Body;
  activity: Activity;
  /** A quiet call does not count as activity. */
  wake(how?: { isQuiet: boolean }): Promise<Awake>;
  hasLease(): boolean;
}

export function assembleComputer(
  settings: BoxSettings,
  { body, activity, wake, hasLease }: Premises,
): { computer: GuestComputer; clients: PackageClients } {
  const { record } = body;
  const files = new GuestFiles(wake);
  const clients = new PackageClients(settings, body, files);
  const wakeForCommand = () => clients.configure().then(() => wake());
  const commands = new GuestCommands(wakeForCommand, record.shape.memoryMib, () =>
    settings.defaultsOf(record.imageDir),
  );
  const services = new Supervisor({
    // Looking after services is not activity, or none could let its sandbox sleep.
    commands: commands.through(() => clients.configure().then(() => wake({ isQuiet: true }))),
    services: () => record.services,
    save: () => body.change({}),
    mayRun: () => hasLease() && !body.isBusy,
  });
  const interpreter = new GuestInterpreter({
    computer: () => computer,
    wake: wakeForCommand,
    services: () => record.services,
    variables: () => commands.variables,
  });
  const computer: GuestComputer = { commands, interpreter, services, ports: new GuestPorts(wake, activity), files };
  return { computer, clients };
}
