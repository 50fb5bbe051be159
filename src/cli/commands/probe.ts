import { homedir } from "node:os";
import type { Sandbox } from "../../sdk/node.ts";
import type { JsonFlag, SandboxFlags } from "../flags.ts";
import { note, print, printJson, printTable } from "../output.ts";
import { surveySandbox } from "../probe/guest.ts";
import { surveyHost } from "../probe/host.ts";
import { observeProcess } from "../probe/observe.ts";
import { summarize, tableLines } from "../probe/report.ts";
import { compare, type Row } from "../probe/rows.ts";
import { parseTargets } from "../probe/targets.ts";
import { Interrupts } from "../signals.ts";
import { type Closed, inTemporarySandbox, printReceipt } from "../temporary.ts";

interface ProbeFlags extends SandboxFlags, JsonFlag {
  target?: string[];
}

export async function probe(flags: ProbeFlags): Promise<number> {
  const targets = parseTargets(flags.target ?? []);
  const interrupts = new Interrupts();
  let rows: Row[] | undefined;
  let receipt = {};

  const work = async (sandbox: Sandbox) => {
    const files = surveyHost(homedir());
    const [here, guest] = await Promise.all([
      observeProcess(targets),
      surveySandbox(sandbox, files, targets, interrupts.signal),
    ]);
    interrupts.signal.throwIfAborted();
    rows = compare(files, here, guest, targets);
    return 0;
  };
  const onClosed = (closed: Closed) => {
    receipt = { sandbox_id: closed.sandboxId, charged_cents: closed.costCents, transaction_id: closed.transactionId };
    if (!flags.json) printReceipt(closed);
  };

  const exitCode = await interrupts.guard(() => inTemporarySandbox(flags, interrupts, work, onClosed));
  if (!rows) return exitCode;
  if (flags.json) {
    await printJson({ rows, summary: summarize(rows), ...receipt });
  } else {
    if (targets.length === 0) note("The network was not probed. To do so, add --target HOST:PORT.");
    await printTable(tableLines(rows));
    await print(`\n${summarize(rows)}`);
  }
  return exitCode;
}
