import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import type { SandboxInfo, SandboxList } from "../../src/contract/sandboxes.ts";
import { get, LIVE_MS, useGet } from "../api.ts";
import { count } from "../format.ts";
import { Choice, Field } from "../parts/forms.tsx";
import { Card, Loaded, Page } from "../parts/layout.tsx";
import { More, Table } from "../parts/table.tsx";
import { COLUMNS, Controls, labelsOf, NewSandbox } from "../sandbox/controls.tsx";

const PAGE_ROWS = 50;
const VIEWS = { live: "Live", running: "Running", paused: "Paused or stopped", all: "The last 1,000, ended too" };
const RANKS = {
  oldest: ({ created_at }: SandboxInfo) => Date.parse(created_at),
  newest: ({ created_at }: SandboxInfo) => -Date.parse(created_at),
  dearest: ({ cost_cents }: SandboxInfo) => -cost_cents,
};

/** Every live one, so that a search or an order never misses any. */
async function fetchSandboxes(state: "live" | "all", signal: AbortSignal): Promise<SandboxInfo[]> {
  const found: SandboxInfo[] = [];
  let cursor: string | undefined;
  do {
    const page = await get<SandboxList>("/sandboxes", { state, key: "*", limit: 1000, cursor }, signal);
    found.push(...page.sandboxes);
    cursor = state === "live" ? (page.next_cursor ?? undefined) : undefined;
  } while (cursor);
  return found;
}

/** The newest come first and alone, so that a long list does not hold the page up. */
function useSandboxes(state: "live" | "all") {
  const newest = useGet<SandboxList>("/sandboxes", { state, key: "*", limit: PAGE_ROWS }, LIVE_MS);
  const isLong = Boolean(newest.data?.next_cursor);
  const whole = useQuery({
    queryKey: ["sandboxes", state],
    queryFn: ({ signal }) => fetchSandboxes(state, signal),
    enabled: isLong,
    // A long list is fetched less often, so that watching it does not slow the server.
    refetchInterval: (current) => Math.max(LIVE_MS, 5 * (current.state.data?.length ?? 0)),
  });
  if (!isLong) return { data: newest.data?.sandboxes, error: newest.error, isPartial: false };
  return { data: whole.data ?? newest.data?.sandboxes, error: whole.error, isPartial: !whole.data };
}

function matches(sandbox: SandboxInfo, view: string, search: string): boolean {
  const { sandbox_id, key_name, template, service, node, state } = sandbox;
  if (view === "running" ? state !== "running" : view === "paused" && state !== "paused" && state !== "stopped")
    return false;
  return [sandbox_id, key_name, template, service, node, labelsOf(sandbox)]
    .join(" ")
    .toLowerCase()
    .includes(search.trim().toLowerCase());
}

export function Sandboxes() {
  const [{ view, order, search, rows }, setChoices] = useState({
    view: "live",
    order: "newest",
    search: "",
    rows: PAGE_ROWS,
  });
  const choose = (change: object) => setChoices({ view, order, search, rows: PAGE_ROWS, ...change });
  const query = useSandboxes(view === "all" ? "all" : "live");
  const rank = RANKS[order as keyof typeof RANKS];
  const found = query.data?.filter((each) => matches(each, view, search)).sort((a, b) => rank(a) - rank(b)) ?? [];
  const total = `${count(found.length)} ${found.length === 1 ? "sandbox" : "sandboxes"}`;
  return (
    <Page title="Sandboxes" actions={<NewSandbox />}>
      <search className="filters">
        <Field
          label="Search"
          type="search"
          placeholder="Id, key, template or metadata"
          value={search}
          onChange={({ target }) => choose({ search: target.value })}
        />
        <Choice label="Show" options={VIEWS} value={view} onChange={({ target }) => choose({ view: target.value })} />
        <Choice
          label="First"
          options={{ newest: "Newest", oldest: "Oldest", dearest: "Dearest" }}
          value={order}
          onChange={({ target }) => choose({ order: target.value })}
        />
      </search>
      <Loaded query={query}>
        {(all) => (
          <Card title={query.isPartial ? `Of the newest ${PAGE_ROWS}, until the rest have come` : total}>
            <Table
              label="Sandboxes"
              rows={found.slice(0, rows)}
              keyOf={({ sandbox_id }) => sandbox_id}
              empty={
                all.length > 0
                  ? "None matches. Clear the search, or show others."
                  : "There are none. Press New sandbox to start one."
              }
              columns={[
                ...Object.values(COLUMNS),
                { title: "Actions", kind: "actions", cell: (sandbox) => <Controls {...sandbox} /> },
              ]}
            />
            <More isLeft={found.length > rows} onMore={() => choose({ rows: rows + PAGE_ROWS })} />
          </Card>
        )}
      </Loaded>
    </Page>
  );
}
