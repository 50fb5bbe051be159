/** Keeps each sandbox's gate in line with the database, and the database's audit in line with the gates. */
import { type Key, readKey } from "../billing/index.ts";
import type { Network } from "../contract/network.ts";
import { distinctRefusals } from "../contract/refusals.ts";
import { findSandbox, listConnections, type Sandbox, saveConnections, secretsOf } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { injectionsFor } from "./header-rules.ts";
import { permits, widerThanKey, withKeysDenials } from "./policy.ts";

const MAX_UNSAVED_CONNECTIONS = 10_000;

/** What a sandbox may use only while it is being created: its source's host, and the secret for it. */
export interface Loan {
  rule: string;
  secrets: string[];
}

/** A key may have been narrowed since its sandbox was made. A network that it no longer allows is shut. */
function networkFor(sandbox: Sandbox, key: Key, loan: Loan | undefined): Network {
  const asked: Network = JSON.parse(sandbox.network);
  const { allow, deny } = withKeysDenials(key, asked);
  const network = { allow: [...allow, ...(loan ? [loan.rule] : [])], deny };
  return (asked === "none" && !loan) || widerThanKey(key, network) !== undefined ? "none" : network;
}

/** Reads the sandbox afresh and in turn, so that the last change to the database is the last that the gate hears. */
export function applyEgress(context: Context, id: string): Promise<void> {
  return context.turns.take(`egress of ${id}`, async () => {
    const sandbox = await findSandbox(context.store.db, id);
    if (!sandbox) return;
    const loan = context.loans.get(id);
    const names = new Set([...secretsOf(sandbox), ...(loan?.secrets ?? [])]);
    const key = await readKey(context.store.db, "id", sandbox.key_id);
    const allowed = [...names].filter((name) => permits(key.policy.secrets, name));
    const grants = await context.vault.grants(context.store.db, allowed);
    const injections = await injectionsFor(context, sandbox);
    const network = networkFor(sandbox, key, loan);
    const { provider } = serviceOf(context, sandbox.service);
    await provider.setEgress(id, { network, grants, injections }).catch((error: unknown) => {
      // One that is paused on a node that is out of reach is told before it runs again.
      if (!provider.nodes || sandbox.state !== "paused") throw error;
    });
  });
}

export async function withLoan(context: Context, id: string, loan: Loan, work: () => Promise<void>): Promise<void> {
  context.loans.set(id, loan);
  try {
    await applyEgress(context, id);
    await work();
  } finally {
    context.loans.delete(id);
    await applyEgress(context, id);
  }
}

export function collectConnections(context: Context): Promise<void> {
  // In turn, so that a reader who comes second finds what the first has collected.
  return context.turns.take("the audit", async () => {
    const unsaved = context.unsavedConnections;
    for (const { provider } of context.services.values()) {
      // While the database fails, the rest waits at the gates, which sum up what they cannot list.
      if (unsaved.size >= MAX_UNSAVED_CONNECTIONS) break;
      for (const report of await provider.collectConnections()) unsaved.set(report.connection_id, report);
    }
    if (unsaved.size > 0) await context.store.transact((tx) => saveConnections(tx, [...unsaved.values()]));
    unsaved.clear();
  });
}

/** The different things that the gate has refused a sandbox since then, latest first. */
export async function refusalsSince(context: Context, sandbox: Pick<Sandbox, "id" | "service">, sinceMs: number) {
  const condition = await serviceOf(context, sandbox.service).provider.condition(sandbox.id);
  if (!condition || condition.lastRefusalMs < sinceMs) return [];
  await collectConnections(context);
  const refused = await listConnections(context.store.db, sandbox.id, { verdict: "refused", sinceMs, limit: 100 });
  return distinctRefusals(refused);
}
