/** The mark, format 1, on a home whose installation has moved to a cluster. Deleting it undoes nothing else. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../../contract/errors.ts";

const MARK_FILE = "imported.json";

export const markOf = (home: string): string => join(home, MARK_FILE);

/** `database` has no credentials in it. */
export function markImported(home: string, database: string): void {
  writeFileSync(markOf(home), `${JSON.stringify({ format: 1, database, at: new Date() })}\n`, { flush: true });
}

/** The database that it went to, which is empty if the mark cannot be read. */
export function importedInto(home: string): string | undefined {
  if (!existsSync(markOf(home))) return undefined;
  try {
    return String(JSON.parse(readFileSync(markOf(home), "utf8")).database);
  } catch {
    return "";
  }
}

/** Two copies of one ledger would each spend the same money, and end each other's hosted sandboxes. */
export function refuseIfImported(home: string): void {
  const database = importedInto(home);
  if (database === undefined) return;
  const advice = `Use the cluster; or, to go back to this copy, stop the cluster for good and delete ${markOf(home)}`;
  throw new CorralError("invalid_config", `${home} has been imported into a cluster (${database}). ${advice}.`);
}
