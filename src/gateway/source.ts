import { CorralError, hasCode } from "../contract/errors.ts";
import type { Grant } from "../contract/network.ts";
import { covers, parseAddress, parseRule, ruleForUrl } from "../contract/rules.ts";
import type { GitSource } from "../contract/sandboxes.ts";
import { cloneSource } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { refusalsSince, withLoan } from "./egress.ts";

/** The secret that the source names; or else, of the sandbox's own, the first that may go to its host. */
export function secretForSource(source: GitSource, grants: Grant[]): Grant | undefined {
  const { protocol, hostname, port } = new URL(source.url);
  const fits = ({ hosts }: Grant) =>
    protocol === "https:" &&
    hosts.some((text) => covers(parseRule(text), parseAddress(hostname) ?? hostname, Number(port || 443)));
  const grant = grants.find((each) => fits(each) && (source.secret ?? each.name) === each.name);
  if (grant || source.secret === undefined) return grant;
  const message = `The secret ${source.secret} may not be sent to ${source.url}. Use an https URL on one of its hosts.`;
  throw new CorralError("invalid_request", message);
}

/** The source's host is open only for the clone, whatever the sandbox's own network allows. */
export async function fillFromSource(
  context: Context,
  sandbox: { id: string; service: string },
  { source, grant }: { source: GitSource; grant: Grant | undefined },
  signal: AbortSignal,
): Promise<void> {
  const { commands } = serviceOf(context, sandbox.service).provider.computer(sandbox.id);
  const loan = { rule: ruleForUrl(new URL(source.url)), secrets: grant ? [grant.name] : [] };
  try {
    await withLoan(context, sandbox.id, loan, () => cloneSource(commands, source, grant?.placeholder, signal));
  } catch (error) {
    const [refusal] = hasCode(error, "source_failed") ? await refusalsSince(context, sandbox, 1) : [];
    if (!refusal) throw error;
    const message = `Cannot clone ${source.url}: the gate refused ${refusal.host} (${refusal.rule}). ${refusal.message}`;
    throw new CorralError("source_failed", message);
  }
}
