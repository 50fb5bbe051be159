import type { ReactNode } from "react";
import type { Connection, ConnectionList } from "../../src/contract/network.ts";
import type { History, HistoryEntry } from "../../src/contract/purchase.ts";
import type { SandboxInfo } from "../../src/contract/sandboxes.ts";
import { LIVE_MS, usePages } from "../api.ts";
import { bytes, money, time } from "../format.ts";
import { CallDetail, OutcomeBadge } from "../pages/history.tsx";
import { Badge, Card, Loaded, QueryFault } from "../parts/layout.tsx";
import { More, Table } from "../parts/table.tsx";

interface Moment {
  id: string;
  at: string;
  what: string;
  detail: ReactNode;
  outcome: ReactNode;
  cents: number;
}

const ofCall = (entry: HistoryEntry): Moment => ({
  ...{ id: entry.transaction_id, at: entry.created_at, what: entry.action === "session" ? "command" : entry.action },
  ...{ detail: <CallDetail {...entry} />, outcome: <OutcomeBadge {...entry} />, cents: entry.charged_cents },
});

function ofConnection({ connection_id: id, started_at: at, host, port, verdict, count, ...rest }: Connection): Moment {
  const traffic = `${bytes(rest.sent_bytes)} sent, ${bytes(rest.received_bytes)} received`;
  const detail = (
    <>
      <code>{port === null ? host : `${host}:${port}`}</code> {count > 1 && `× ${count}`}
      <small>{rest.message ?? traffic}</small>
    </>
  );
  const outcome = (
    <Badge tone={verdict === "allowed" ? "good" : verdict === "failed" ? "bad" : "warn"}>{verdict}</Badge>
  );
  return { id, at, what: port === null ? "lookup" : "connection", detail, outcome, cents: 0 };
}

/** A session's meter is no call, so its sum so far leads the list until the closing entry has it. */
function ofMeter({ billing, state, cost_cents: cents }: SandboxInfo): Moment[] {
  if (billing !== "session" || state === "ended") return [];
  const detail = "CPU, memory and storage so far";
  return [
    {
      id: "meter",
      at: new Date().toISOString(),
      what: "meter",
      detail,
      outcome: <Badge tone="plain">open</Badge>,
      cents,
    },
  ];
}

export function Timeline(sandbox: SandboxInfo) {
  const { sandbox_id } = sandbox;
  const calls = usePages<History>("/history", { sandbox_id }, LIVE_MS);
  const connections = usePages<ConnectionList>(`/sandboxes/${sandbox_id}/connections`, {}, LIVE_MS);
  const lists = [
    { query: calls, moments: calls.data?.pages.flatMap(({ entries }) => entries.map(ofCall)) ?? [] },
    {
      query: connections,
      moments: connections.data?.pages.flatMap((page) => page.connections.map(ofConnection)) ?? [],
    },
  ];
  // Past the end of a list that has more, the other would look like the whole story.
  const unfinished = lists.filter(({ query }) => query.hasNextPage);
  const wholeSince =
    unfinished
      .map(({ moments }) => moments.at(-1)?.at ?? "")
      .sort()
      .at(-1) ?? "";
  const moments = lists.flatMap((list) => list.moments).filter(({ at }) => at >= wholeSince);
  return (
    <Card title="Commands, connections and charges">
      <QueryFault error={calls.error ? null : connections.error} />
      <Loaded query={calls}>
        {() => (
          <Table
            label="Timeline"
            rows={[...ofMeter(sandbox), ...moments.sort((a, b) => b.at.localeCompare(a.at))]}
            keyOf={({ id }) => id}
            empty="Nothing is recorded for this sandbox."
            columns={[
              { title: "Time", kind: "detail", cell: ({ at }) => time(at) },
              { title: "What", cell: ({ what }) => what },
              { title: "Detail", kind: "text", cell: ({ detail }) => detail },
              { title: "Outcome", cell: ({ outcome }) => outcome },
              { title: "Charged", kind: "number", cell: ({ cents }) => cents > 0 && money(cents) },
            ]}
          />
        )}
      </Loaded>
      <More isLeft={unfinished.length > 0} onMore={() => unfinished.map(({ query }) => query.fetchNextPage())} />
    </Card>
  );
}
