/** Opens clients' files, and words whatever goes wrong with one. */
import { CorralError, messageOf } from "../../contract/errors.ts";
import type { Client } from "./clients.ts";
import { type Snapshot, snapshot } from "./disk.ts";
import { ClientDocument } from "./document.ts";
import { isSameServer, type OurEntry, recognize, type ServerAddress } from "./entry.ts";
import type { Clues } from "./keys.ts";
import { receiptFor } from "./receipts.ts";

export interface ClientFile extends Snapshot {
  client: Client;
  document: ClientDocument;
  ours: OurEntry | undefined;
}

const describe = (client: Client, error: unknown) =>
  `Cannot change ${client.title}'s file ${client.path}: ${messageOf(error)}.`;

function open(client: Client): ClientFile {
  const file = snapshot(client.path);
  const document = new ClientDocument(client, file.bytes);
  return { ...file, client, document, ours: recognize(document.entry) };
}

/** The receipt still knows the key of an entry that was deleted by hand. */
export function cluesIn({ ours, path }: ClientFile, server: ServerAddress): Clues {
  const receipt = receiptFor(path);
  return { secret: ours?.secret, name: receipt && isSameServer(receipt.server, server) ? receipt.keyName : undefined };
}

/** Reads the file afresh each time: set-up can take minutes, during which a running client may save it. */
export function withFile<Result>(client: Client, work: (file: ClientFile) => Result): Result {
  try {
    return work(open(client));
  } catch (cause) {
    throw new CorralError("file_error", `${describe(client, cause)} Fix that, then try again.`, { cause });
  }
}

/** Passes every file through `check`, and refuses with all the problems at once. */
export function checkAll<Result>(clients: Client[], check: (file: ClientFile) => Result): Result[] {
  const problems: string[] = [];
  const results = clients.flatMap((client) => {
    try {
      return [check(open(client))];
    } catch (error) {
      problems.push(describe(client, error));
      return [];
    }
  });
  if (problems.length === 0) return results;
  const advice = `Nothing was changed. Fix that${results.length > 0 ? ", or name only the other clients" : ""}.`;
  throw new CorralError("file_error", [...problems, advice].join("\n"));
}
