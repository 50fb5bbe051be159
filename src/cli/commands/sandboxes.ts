import { snakeKeys } from "../../sdk/casing.ts";
import { Corral, CorralError, Sandbox, type SandboxInfo } from "../../sdk/node.ts";
import type { JsonFlag, SandboxFlags } from "../flags.ts";
import { clip, note, print, printJson, printTable, shortTime } from "../output.ts";
import { EXIT_FAILURE, Interrupts } from "../signals.ts";
import { type Closed, createOptions, createSandbox, printReceipt } from "../temporary.ts";

export function create(flags: SandboxFlags & JsonFlag): Promise<number> {
  const interrupts = new Interrupts();
  return interrupts.guard(async () => {
    const sandbox = await createSandbox(createOptions(flags), interrupts);
    try {
      interrupts.signal.throwIfAborted();
      await (flags.json ? printJson(snakeKeys({ ...(await sandbox.info()), ...sandbox.receipt })) : print(sandbox.id));
      return 0;
    } catch (error) {
      // Nobody has learnt its id.
      await sandbox.close();
      throw error;
    }
  });
}

function row(info: SandboxInfo): string[] {
  const labels = Object.entries(info.metadata).map(([name, value]) => `${name}=${value}`);
  return [
    info.sandboxId,
    info.stateReason ? `${info.state} (${info.stateReason})` : info.state,
    info.template,
    `${info.vcpus}`,
    `${info.memoryMib} MiB`,
    shortTime(info.endedAt ?? info.expiresAt),
    `${info.costCents}`,
    clip(labels.join(" "), 60),
  ];
}

export async function ls(flags: JsonFlag & { all?: boolean; limit?: number; quiet?: boolean }): Promise<void> {
  const sandboxes = await Sandbox.list({ state: flags.all ? "all" : "live", limit: flags.limit });
  if (flags.json) await printJson({ sandboxes: sandboxes.map(snakeKeys) });
  else if (flags.quiet) for (const { sandboxId } of sandboxes) await print(sandboxId);
  else
    await printTable([
      ["ID", "STATE", "TEMPLATE", "VCPUS", "MEMORY", "ENDS", "CENTS", "METADATA"],
      ...sandboxes.map(row),
    ]);
}

/** One bad id does not spare the others. */
export async function kill(ids: string[], flags: JsonFlag): Promise<number> {
  const client = new Corral();
  const closed: Closed[] = [];
  const failures: object[] = [];
  for (const id of ids) {
    try {
      closed.push(await (await Sandbox.connect(id, { client })).close());
    } catch (error) {
      if (!(error instanceof CorralError)) throw error;
      note(`${error.message} [${error.code}]`);
      failures.push({ sandbox_id: id, ...error.toBody() });
    }
  }
  if (flags.json) await printJson({ sandboxes: closed.map(snakeKeys), failures });
  else for (const sandbox of closed) printReceipt(sandbox);
  return failures.length === 0 ? 0 : EXIT_FAILURE;
}
