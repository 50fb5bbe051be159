import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CorralError } from "../../contract/errors.ts";

const NAME_FILE = "node.json";

/** Under another name, all that the home has would be taken for strays, and deleted. */
export function requireSameName(home: string, node: string): void {
  const path = join(home, NAME_FILE);
  if (!existsSync(path)) writeFileSync(path, JSON.stringify({ format: 1, node }), { flush: true });
  const known = JSON.parse(readFileSync(path, "utf8")).node;
  if (known === node) return;
  const advice = `Set cluster.node to that; or, to give up what it has, delete ${path}`;
  throw new CorralError("invalid_config", `${home} belongs to the node ${known}, not ${node}. ${advice}.`);
}
