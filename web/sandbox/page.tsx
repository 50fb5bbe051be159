import { lazy, Suspense } from "react";
import { Link } from "wouter";
import type { SandboxInfo } from "../../src/contract/sandboxes.ts";
import { MIB } from "../../src/contract/units.ts";
import { LIVE_MS, useGet } from "../api.ts";
import { bytes, money, shape, time } from "../format.ts";
import { Empty, Loaded, Loading, Page } from "../parts/layout.tsx";
import { Age, Controls, labelsOf, StateBadge, takesCalls } from "./controls.tsx";
import { Files } from "./files.tsx";
import { Timeline } from "./timeline.tsx";
import { Usage } from "./usage.tsx";

const Terminal = lazy(() => import("./terminal.tsx"));
const TABS = { timeline: "Timeline", terminal: "Terminal", files: "Files", usage: "Usage" };

function Facts(sandbox: SandboxInfo) {
  const { network, max_cost_cents: cap, ended_at } = sandbox;
  const facts = {
    State: <StateBadge {...sandbox} />,
    Key: sandbox.key_name,
    "Cost so far": `${money(sandbox.cost_cents)}${cap === null ? "" : ` of ${money(cap)}`}`,
    Age: <Age {...sandbox} />,
    [ended_at ? "Ended" : "Expires"]: time(ended_at ?? sandbox.expires_at),
    Shape: `${shape(sandbox)}, ${bytes(sandbox.disk_mib * MIB)} disk`,
    Template: `${sandbox.template} on ${sandbox.service}, ${sandbox.isolation}`,
    ...(sandbox.node && { Node: sandbox.node }),
    Network: typeof network === "string" ? network : (network.allow?.join(", ") ?? "public"),
  };
  return (
    <dl className="card facts">
      {Object.entries(facts).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Tab({ tab, sandbox }: { tab: string; sandbox: SandboxInfo }) {
  const { sandbox_id: id, state } = sandbox;
  if (tab === "usage") return <Usage {...sandbox} />;
  if (tab !== "terminal" && tab !== "files") return <Timeline {...sandbox} />;
  if (state === "ended") return <Empty>It has ended, and its files and processes are gone. Its timeline stays.</Empty>;
  if (!takesCalls(sandbox)) return <Empty>It is not running. Resume it to go inside.</Empty>;
  if (tab === "files") return <Files id={id} />;
  return (
    <Suspense fallback={<Loading />}>
      <Terminal id={id} isPaid={sandbox.billing === "one_off"} />
    </Suspense>
  );
}

export function SandboxPage({ id, tab = "timeline" }: { id: string; tab: string | undefined }) {
  const query = useGet<SandboxInfo>(`/sandboxes/${id}`, {}, LIVE_MS);
  return (
    <Page title={id} about={query.data && labelsOf(query.data)} actions={query.data && <Controls {...query.data} />}>
      <Loaded query={query}>
        {(sandbox) => (
          <>
            <Facts {...sandbox} />
            <nav className="tabs" aria-label="Parts of the sandbox">
              {Object.entries(TABS).map(([name, title]) => (
                <Link key={name} href={`/sandboxes/${id}/${name}`} aria-current={name === tab ? "page" : undefined}>
                  {title}
                </Link>
              ))}
            </nav>
            <Tab tab={tab} sandbox={sandbox} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
