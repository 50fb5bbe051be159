/** Says what was done to each client. Nothing that reaches here holds a key. */
import { CorralError } from "../../contract/errors.ts";
import { snakeKeys } from "../../sdk/casing.ts";
import { note, printJson, printTable } from "../output.ts";
import type { UninstallFlags } from "./flags.ts";
import type { Table } from "./syntax.ts";

const IN_A_DRY_RUN = {
  added: "would be added",
  updated: "would be updated",
  unchanged: "already there",
  removed: "would be removed",
  absent: "not there",
  foreign: "someone else's",
};

export interface Outcome {
  client: string;
  path: string;
  status: keyof typeof IN_A_DRY_RUN;
  keyName?: string;
  monthlyLimitCents?: number | null;
  keyRevoked?: boolean;
  /** What a dry run would write, with a placeholder for the key. */
  entry?: Table;
  notes: string[];
}

function describeKey({ keyName, monthlyLimitCents, keyRevoked }: Outcome): string {
  if (keyName === undefined) return "";
  if (keyRevoked) return `${keyName}, revoked`;
  return typeof monthlyLimitCents === "number" ? `${keyName}, ${monthlyLimitCents} cents a month` : keyName;
}

export async function report(outcomes: Outcome[], notes: string[], flags: UninstallFlags): Promise<void> {
  if (flags.json) {
    const clients = outcomes.map(({ entry, ...outcome }) => ({ ...snakeKeys(outcome), entry }));
    return printJson({ dry_run: flags.dryRun === true, clients, notes });
  }
  const rows = outcomes.map((outcome) => {
    const { client, status, path } = outcome;
    const asItIs = flags.dryRun || status === "absent" || status === "foreign";
    return [client, asItIs ? IN_A_DRY_RUN[status] : status, describeKey(outcome), path];
  });
  if (rows.length > 0) await printTable([["CLIENT", "ENTRY", "KEY", "FILE"], ...rows]);
  for (const { client, entry } of outcomes) if (entry) await printJson({ [client]: entry });
  for (const line of [...outcomes.flatMap((outcome) => outcome.notes), ...notes]) note(line);
}

/** A failure leaves earlier clients as they now are, and must say so. */
export function afterPartialSuccess(error: unknown, outcomes: Outcome[]): unknown {
  if (!(error instanceof CorralError) || outcomes.length === 0) return error;
  const done = outcomes.map(({ client, status }) => `${client} (${status})`).join(", ");
  return new CorralError(error.code, `${error.message}\nAlready done: ${done}.`, { cause: error });
}
