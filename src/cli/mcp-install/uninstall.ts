/** `corral mcp uninstall`: revokes each client's key and takes its entry out again. */
import { CorralError, messageOf } from "../../contract/errors.ts";
import { type ClientFile, checkAll, cluesIn, withFile } from "./client-file.ts";
import { type Client, knownClients, namedClients } from "./clients.ts";
import { removeFile, replaceFile, requireWritable } from "./disk.ts";
import { asSetting, isSameServer, type ServerAddress } from "./entry.ts";
import type { UninstallFlags } from "./flags.ts";
import { ClientKeys, type Clues, keyNameFor } from "./keys.ts";
import { lockReceipts, receiptFor, setReceipt, sha256 } from "./receipts.ts";
import { afterPartialSuccess, type Outcome, report } from "./report.ts";
import { currentServer, hasLocalKeys, isLocal } from "./server.ts";

function preview(file: ClientFile): Outcome {
  const { client, document, ours } = file;
  if (ours) {
    requireWritable(file);
    document.remove(receiptFor(file.path)?.scaffold);
  }
  const status = ours ? "removed" : document.entry === undefined ? "absent" : "foreign";
  return { client: client.name, path: client.path, status, notes: [] };
}

function removeEntry(file: ClientFile): void {
  const { scaffold, original, madeFolders } = receiptFor(file.path) ?? {};
  const bytes = file.document.remove(scaffold);
  // A file that has changed since may have gained other secrets, so only the original gets its old mode back.
  const mode = original?.sha256 === sha256(bytes) ? original.mode : (file.stats?.mode ?? 0) & 0o777;
  if (bytes.length === 0 && madeFolders !== undefined) removeFile(file, madeFolders);
  else replaceFile(file, bytes, mode);
}

class Uninstaller {
  /** Keys that are still valid, each with the way to revoke it. */
  readonly failures: CorralError[] = [];
  readonly #server: ServerAddress;
  #keys: Promise<ClientKeys> | undefined;

  constructor(server: ServerAddress) {
    this.#server = server;
  }

  async removeFrom(client: Client): Promise<Outcome> {
    const { outcome, file } = withFile(client, (file) => {
      const outcome = preview(file);
      if (file.ours) removeEntry(file);
      return { outcome, file };
    });
    const server = file.ours?.server ?? receiptFor(file.path)?.server;
    if (!server) return outcome;
    const clues = cluesIn(file, server);
    try {
      const key = await this.#revoke(server, clues);
      setReceipt(file.path, undefined);
      if (key?.isRevoked === false) outcome.notes.push(`The key "${key.name}" was put there by hand, and stays valid.`);
      return { ...outcome, keyName: key?.name, keyRevoked: key?.isRevoked };
    } catch (cause) {
      if (!(cause instanceof CorralError)) throw cause;
      const fix = `With ${asSetting(server)} and its owner's key, run \`corral keys revoke ${clues.name ?? keyNameFor(client)}\`.`;
      const message = `${client.title} has no entry now, but its key was not revoked. ${messageOf(cause)}\n${fix}`;
      this.failures.push(new CorralError(cause.code, message, { cause }));
      return outcome;
    }
  }

  async #revoke(server: ServerAddress, clues: Clues) {
    if (!isSameServer(server, this.#server)) throw new CorralError("invalid_config", "It belongs to another server.");
    // A deleted home took its keys with it, and setting up a new one would help nobody.
    if (isLocal(server) && !hasLocalKeys()) return undefined;
    this.#keys ??= ClientKeys.open(server);
    return (await this.#keys).withdraw(clues);
  }
}

export async function uninstall(names: string[], flags: UninstallFlags): Promise<void> {
  const clients = names.length > 0 ? namedClients(names) : knownClients();
  const server = currentServer();
  const plans = checkAll(clients, (file) => ({
    outcome: preview(file),
    hasWork: file.ours !== undefined || receiptFor(file.path) !== undefined,
  }));
  const hasWork = plans.some((plan) => plan.hasWork);
  if (flags.dryRun || !hasWork) {
    const previews = plans.map((plan) => plan.outcome);
    const summary = hasWork ? "Nothing was changed. A real run would also revoke the keys." : "Nothing to remove.";
    return report(previews, [summary], flags);
  }

  using _lock = await lockReceipts();
  const uninstaller = new Uninstaller(server);
  const outcomes: Outcome[] = [];
  try {
    for (const client of clients) outcomes.push(await uninstaller.removeFrom(client));
    const [first] = uninstaller.failures;
    if (first) throw new CorralError(first.code, uninstaller.failures.map(messageOf).join("\n"));
  } catch (error) {
    throw afterPartialSuccess(error, outcomes);
  }
  return report(outcomes, [], flags);
}
