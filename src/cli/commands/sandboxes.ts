import { snakeKeys } from "../../sdk/casing.ts";
import { Corral, CorralError, hasCode, type Routing, Sandbox, type SandboxInfo } from "../../sdk/node.ts";
import { type JsonFlag, previewSettingsOf, type SandboxFlags } from "../flags.ts";
import { clip, note, print, printJson, printTable, shortTime } from "../output.ts";
import { EXIT_FAILURE, Interrupts } from "../signals.ts";
import { type Closed, createOptions, createSandbox, printReceipt } from "../temporary.ts";

export function jsonOfSandbox({ volumes, routing, ...rest }: SandboxInfo & { routing?: Routing }) {
  const mounts = volumes.map(({ name, path, readOnly }) => ({ name, path, read_only: readOnly }));
  return snakeKeys({ ...rest, volumes: mounts, routing: routing && snakeKeys(routing) });
}

export function create(flags: SandboxFlags & JsonFlag): Promise<number> {
  const interrupts = new Interrupts();
  return interrupts.guard(async () => {
    const sandbox = await createSandbox(createOptions(flags), interrupts);
    try {
      interrupts.signal.throwIfAborted();
      await (flags.json
        ? printJson(jsonOfSandbox({ ...(await sandbox.info()), ...sandbox.receipt }))
        : print(sandbox.id));
      return 0;
    } catch (error) {
      // Nobody has learnt its id.
      await sandbox.close();
      throw error;
    }
  });
}

const HEADINGS = ["ID", "STATE", "KEY", "TEMPLATE", "VCPUS", "MEMORY", "ENDS", "CENTS", "METADATA"];

function row(info: SandboxInfo): string[] {
  const labels = Object.entries(info.metadata).map(([name, value]) => `${name}=${value}`);
  return [
    info.sandboxId,
    info.stateReason && info.state !== "stopped" ? `${info.state} (${info.stateReason})` : info.state,
    info.keyName,
    info.isolation === "gvisor" ? info.template : `${info.template} (${info.isolation})`,
    `${info.vcpus}`,
    `${info.memoryMib} MiB`,
    shortTime(info.endedAt ?? info.expiresAt),
    `${info.costCents}`,
    clip(labels.join(" "), 60),
  ];
}

export async function ls(
  flags: JsonFlag & { all?: boolean; limit?: number; quiet?: boolean; key?: string },
): Promise<void> {
  const { key, limit } = flags;
  const client = new Corral({ owner: key !== undefined });
  const sandboxes = await Sandbox.list({ client, key, limit, state: flags.all ? "all" : "live" });
  if (flags.json) await printJson({ sandboxes: sandboxes.map(jsonOfSandbox) });
  else if (flags.quiet) for (const { sandboxId } of sandboxes) await print(sandboxId);
  else await printTable([HEADINGS, ...sandboxes.map(row)]);
}

/** On the server's own machine with no key set, another key's sandbox is reached as the owner. */
export function connectToAny(id: string): Promise<Sandbox> {
  return Sandbox.connect(id).catch((error: unknown) => {
    if (!hasCode(error, "sandbox_not_found", "key_revoked", "key_expired")) throw error;
    return Sandbox.connect(id, { client: new Corral({ owner: true }) });
  });
}

export function printSandbox(info: SandboxInfo, flags: JsonFlag): Promise<void> {
  if (info.saveFailure) note(`it stays frozen in memory. ${info.saveFailure}`);
  return flags.json ? printJson(jsonOfSandbox(info)) : printTable([HEADINGS, row(info)]);
}

export async function update(id: string, flags: SandboxFlags & JsonFlag): Promise<void> {
  const { maxCostCents, lifetime: lifetimeMs, autoSleep: autoSleepMs } = flags;
  const changes = { maxCostCents, lifetimeMs, autoSleepMs, ...previewSettingsOf(flags) };
  return printSandbox(await (await connectToAny(id)).update(changes), flags);
}

/** One bad id does not spare the others. */
export async function kill(ids: string[], flags: JsonFlag): Promise<number> {
  const closed: Closed[] = [];
  const failures: object[] = [];
  for (const id of ids) {
    try {
      closed.push(await (await connectToAny(id)).close());
    } catch (error) {
      if (!(error instanceof CorralError)) throw error;
      note(`${error.message} [${error.code}]`);
      failures.push({ sandbox_id: id, ...error.toBody() });
    }
  }
  if (flags.json) await printJson({ sandboxes: closed.map(jsonOfSandbox), failures });
  else for (const sandbox of closed) printReceipt(sandbox);
  return failures.length === 0 ? 0 : EXIT_FAILURE;
}
