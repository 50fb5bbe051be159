import { snakeKeys } from "../../sdk/casing.ts";
import { type Connection, Corral, type HistoryEntry, Sandbox } from "../../sdk/node.ts";
import { type JsonFlag, type NetworkFlags, networkOf } from "../flags.ts";
import { clip, endpointOf, note, print, printJson, printTable, shortTime } from "../output.ts";

export async function network(id: string, flags: NetworkFlags & JsonFlag): Promise<void> {
  const sandbox = await Sandbox.connect(id);
  const wanted = networkOf(flags);
  const { network } = await (wanted ? sandbox.update({ network: wanted }) : sandbox.info());
  if (flags.json) return printJson({ network });
  if (typeof network === "string") return print(network);
  const { allow = ["public"], deny = [] } = network;
  return printTable([...allow.map((rule) => ["allow", rule]), ...deny.map((rule) => ["deny", rule])]);
}

function callRow({ createdAt, action, outcome, error, detail }: HistoryEntry): string[] {
  return [shortTime(createdAt), action, error ? `${outcome} (${error})` : outcome, clip(detail ?? "", 100)];
}

function connectionRow(connection: Connection): string[] {
  const { startedAt, port, verdict, rule, count, sentBytes, receivedBytes, secrets, message } = connection;
  const facts = [
    endpointOf(connection),
    count > 1 && `${count} times`,
    sentBytes + receivedBytes > 0 && `sent ${sentBytes} B, received ${receivedBytes} B`,
    secrets.length > 0 && `with ${secrets.join(", ")}`,
    verdict === "failed" && message,
  ];
  return [
    shortTime(startedAt),
    port === null ? "lookup" : "connect",
    `${verdict} (${rule})`,
    facts.filter(Boolean).join("; "),
  ];
}

/** A sandbox's calls and connections on one timeline, oldest first. */
export async function logs(id: string, flags: JsonFlag & { limit: number; refused?: boolean }): Promise<void> {
  const { limit, refused } = flags;
  const client = new Corral({ owner: true });
  const sandbox = await Sandbox.connect(id, { client });
  const audit = await sandbox.connections({ limit, verdict: refused ? "refused" : undefined });
  const history = refused ? { entries: [], nextCursor: null } : await client.history({ limit, sandboxId: id });
  const timeline = [
    ...history.entries.reverse().map((entry) => ({ at: entry.createdAt, type: "call", entry, row: callRow(entry) })),
    ...audit.connections
      .reverse()
      .map((entry) => ({ at: entry.startedAt, type: "connection", entry, row: connectionRow(entry) })),
  ].sort((a, b) => Date.parse(a.at) - Date.parse(b.at));
  const shown = timeline.slice(-limit);
  if (flags.json) return printJson({ entries: shown.map(({ type, entry }) => ({ type, ...snakeKeys(entry) })) });
  await printTable([["TIME", "WHAT", "OUTCOME", "DETAIL"], ...shown.map(({ row }) => row)]);
  if (shown.length < timeline.length || audit.nextCursor || history.nextCursor)
    note("for older entries, raise --limit");
}
