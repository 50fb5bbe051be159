/** How a sandbox is shown and steered, in a list and on its own page. */
import { useEffect, useState } from "react";
import { Link, useLocation } from "wouter";
import type { Receipt } from "../../src/contract/purchase.ts";
import type { SandboxInfo } from "../../src/contract/sandboxes.ts";
import { send } from "../api.ts";
import { money, shape, span, time } from "../format.ts";
import { Act, Amount, Ask, Choice, Field, type Values } from "../parts/forms.tsx";
import { Badge, type Tone } from "../parts/layout.tsx";
import type { Column } from "../parts/table.tsx";
import { hangUp } from "./shells.ts";

const TONES: Record<SandboxInfo["state"], Tone> = {
  creating: "warn",
  running: "good",
  paused: "warn",
  stopped: "plain",
  ended: "plain",
};

/** Pauses that nobody asked for, and that any call ends or waits out. */
const SLEEPS: Record<string, string> = { idle: "asleep", moving: "moving" };

export const takesCalls = ({ state, state_reason }: SandboxInfo) =>
  state === "running" || (state_reason ?? "") in SLEEPS;

export function StateBadge({ state, state_reason: reason }: SandboxInfo) {
  const isTelling = reason && !["requested", "terminated", "stopped"].includes(reason);
  const words = isTelling ? (SLEEPS[reason] ?? `${state}: ${reason.replaceAll("_", " ")}`) : state;
  return <Badge tone={TONES[state]}>{words}</Badge>;
}

export const SandboxLink = ({ id }: { id: string }) => (
  <Link href={`/sandboxes/${id}`} className="id">
    {id}
  </Link>
);

/** It keeps its own time, since a sandbox that has not changed is not drawn again. */
export function Age({ created_at, ended_at }: SandboxInfo) {
  const [nowMs, setNowMs] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNowMs(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return (
    <time title={time(created_at)}>{span((ended_at ? Date.parse(ended_at) : nowMs) - Date.parse(created_at))}</time>
  );
}

export const labelsOf = ({ metadata }: SandboxInfo) =>
  Object.entries(metadata)
    .map((pair) => pair.join("="))
    .join(", ");

export function Kill({ sandbox_id: id }: SandboxInfo) {
  return (
    <Ask label="Kill" subject={id} title={`Kill ${id}?`} tone="danger" act={() => send("DELETE", `/sandboxes/${id}`)}>
      <p>Its meter stops, and its files and processes are gone for good. Its snapshots, volumes and history stay.</p>
    </Ask>
  );
}

export function Controls(sandbox: SandboxInfo) {
  const { sandbox_id: id, state, state_reason, billing } = sandbox;
  const post = (action: string, json: object = {}) => send("POST", `/sandboxes/${id}/${action}`, json);
  if (state === "ended") return null;
  const fork = ({ number, text }: Values) =>
    post("fork", {
      count: number("count"),
      files_only: text("copy") === "files" || undefined,
      max_cost_cents: number("cap"),
    });
  return (
    <div className="actions">
      {billing === "session" && (
        <>
          {takesCalls(sandbox) ? (
            <Act label="Pause" subject={id} act={() => hangUp(id).then(() => post("pause"))} />
          ) : state_reason === "budget" ? (
            <Ask
              label="Resume"
              subject={id}
              title={`Resume ${id}`}
              act={({ number }) => post("resume", { max_cost_cents: number("cap") })}
            >
              <p>
                It has cost {money(sandbox.cost_cents)}, and has reached its cap or a limit of {sandbox.key_name}.
              </p>
              <Amount label="New cap, in cents" name="cap" defaultValue={sandbox.max_cost_cents ?? ""} />
            </Ask>
          ) : (
            <Act label="Resume" subject={id} act={() => post("resume")} />
          )}
          <Ask label="Fork" subject={id} title={`Fork ${id}`} act={fork}>
            <p>Each copy is a session of its own, billed to {sandbox.key_name}.</p>
            <Amount label="Copies" name="count" defaultValue={1} min={1} step={1} required />
            <Choice label="Copy" name="copy" options={{ memory: "Files and running processes", files: "Files only" }} />
            <Amount label="Cap, in cents" name="cap" hint="Leave empty for the key's own limits." />
          </Ask>
        </>
      )}
      <Kill {...sandbox} />
    </div>
  );
}

export function NewSandbox() {
  const [, navigate] = useLocation();
  async function create({ text, number }: Values) {
    const params = { template: text("template"), network: text("network"), max_cost_cents: number("cap") };
    navigate(`/sandboxes/${(await send<Receipt<SandboxInfo>>("POST", "/sandboxes", params)).data.sandbox_id}/terminal`);
  }
  return (
    <Ask label="New sandbox" title="New sandbox" confirm="Create" tone="primary" act={create}>
      <p>A session on this machine. It sleeps when idle, and ends after an hour.</p>
      <Field label="Template" name="template" defaultValue="base" />
      <Choice label="Network" name="network" options={{ none: "None", public: "The public internet" }} />
      <Amount label="Cap, in cents" name="cap" defaultValue={10} hint="It pauses before it would cost more." />
    </Ask>
  );
}

function placeOf({ service, node }: SandboxInfo): string {
  if (node) return ` on ${node}`;
  return service === "local" ? "" : ` at ${service}`;
}

export const COLUMNS = {
  id: {
    title: "Sandbox",
    cell: (sandbox) => (
      <>
        <SandboxLink id={sandbox.sandbox_id} />
        <small className="clipped">{labelsOf(sandbox) || sandbox.template}</small>
      </>
    ),
  },
  state: { title: "State", cell: StateBadge },
  owner: { title: "Key", kind: "detail", cell: ({ key_name }) => key_name },
  shape: {
    title: "Shape",
    kind: "detail",
    cell: (sandbox) => `${shape(sandbox)}${placeOf(sandbox)}`,
  },
  age: {
    title: "Age",
    kind: "number",
    cell: (sandbox) => <Age {...sandbox} />,
  },
  cost: { title: "Cost", kind: "number", cell: ({ cost_cents }) => money(cost_cents) },
} satisfies Record<string, Column<SandboxInfo>>;
