import { abortable } from "../../sdk/abort.ts";
import { snakeKeys } from "../../sdk/casing.ts";
import { CorralError, type Files, Sandbox, type TransferOptions, type TransferSummary } from "../../sdk/node.ts";
import { copyIn, copyOut } from "../copy.ts";
import type { JsonFlag } from "../flags.ts";
import { guestLocation } from "../locations.ts";
import { printJson, write } from "../output.ts";
import { Interrupts } from "../signals.ts";

const STANDARD_STREAM = "-";

async function fromStdin(files: Files, path: string, options: TransferOptions): Promise<TransferSummary> {
  const { sizeBytes } = await files.write(path, process.stdin, options);
  return { entries: 1, sizeBytes, skipped: [] };
}

async function toStdout(files: Files, path: string, options: TransferOptions): Promise<undefined> {
  for await (const chunk of await files.readStream(path, options))
    await abortable(write("stdout", chunk), options.signal);
}

export async function cp(from: string, to: string, flags: JsonFlag & { user?: string }): Promise<number> {
  const [source, target] = [guestLocation(from), guestLocation(to)];
  const guest = source ?? target;
  if (!guest || (source && target)) {
    const message = "Exactly one side must be in a sandbox, as ID:PATH. Write a local name with a colon as ./a:b.";
    throw new CorralError("invalid_request", message);
  }
  if (flags.json && to === STANDARD_STREAM) {
    throw new CorralError("invalid_request", "--json and the file cannot both go to stdout. Leave one out.");
  }
  const { files } = await Sandbox.connect(guest.id);
  const interrupts = new Interrupts();
  const options = { user: flags.user, signal: interrupts.signal };
  const copy = () => {
    if (source)
      return to === STANDARD_STREAM ? toStdout(files, guest.path, options) : copyOut(files, guest.path, to, options);
    return from === STANDARD_STREAM ? fromStdin(files, guest.path, options) : copyIn(files, from, guest.path, options);
  };
  return interrupts.guard(async () => {
    const summary = await copy();
    if (flags.json && summary) await printJson(snakeKeys(summary));
    return 0;
  });
}
