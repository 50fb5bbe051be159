import type { SnapshotList } from "../../src/contract/state.ts";
import type { TemplateList } from "../../src/contract/templates.ts";
import { MIB } from "../../src/contract/units.ts";
import type { VolumeList } from "../../src/contract/volumes.ts";
import { type Query, send, useGet, usePages } from "../api.ts";
import { bytes, money, shape, time } from "../format.ts";
import { Amount, Ask, Field } from "../parts/forms.tsx";
import { Card, Loaded, Page } from "../parts/layout.tsx";
import { type Column, More, Table } from "../parts/table.tsx";
import { SandboxLink } from "../sandbox/controls.tsx";

const OWNER: Column<{ key_name: string | null }> = {
  title: "Key",
  kind: "detail",
  cell: ({ key_name }) => key_name ?? "Ships with Corral",
};
const COST: Column<{ cost_cents: number }> = {
  title: "Cost",
  kind: "number",
  cell: ({ cost_cents }) => money(cost_cents),
};

function Delete({ name, path, query }: { name: string; path: string; query?: Query }) {
  return (
    <Ask
      label="Delete"
      subject={name}
      title={`Delete ${name}?`}
      tone="danger"
      act={() => send("DELETE", path, undefined, query)}
    >
      <p>It is gone for good, and its storage is no longer billed.</p>
    </Ask>
  );
}

function Templates() {
  return (
    <Card
      title="Templates"
      actions={
        <span className="quiet">
          Build one with <code>corral templates build</code>
        </span>
      }
    >
      <Loaded query={useGet<TemplateList>("/templates", { key: "*" })}>
        {({ templates }) => (
          <Table
            label="Templates"
            rows={templates}
            keyOf={({ key_name, name, tag }) => `${key_name} ${name} ${tag}`}
            empty=""
            columns={[
              { title: "Name", cell: ({ name, tag }) => `${name}:${tag}` },
              OWNER,
              { title: "Shape", kind: "detail", cell: shape },
              {
                title: "Starts",
                cell: ({ name, build_id, has_memory }) =>
                  has_memory
                    ? "From warmed memory"
                    : build_id || name === "base"
                      ? "From its files"
                      : "Built on first use",
              },
              COST,
              {
                ...{ title: "Actions", kind: "actions" },
                cell: ({ name, tag, key_name }) =>
                  key_name && (
                    <Delete
                      name={`${name}:${tag}`}
                      path={`/templates/${encodeURIComponent(`${name}:${tag}`)}`}
                      query={{ key: key_name }}
                    />
                  ),
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Snapshots() {
  const query = usePages<SnapshotList>("/snapshots", { key: "*" });
  return (
    <Card title="Snapshots">
      <Loaded query={query}>
        {({ pages }) => (
          <Table
            label="Snapshots"
            rows={pages.flatMap(({ snapshots }) => snapshots)}
            keyOf={({ snapshot_id }) => snapshot_id}
            empty={
              <>
                There are none. Take one with <code>corral snapshot ID</code>, and new sandboxes can start from it.
              </>
            }
            columns={[
              {
                title: "Name",
                cell: ({ name, snapshot_id, has_memory }) => (
                  <>
                    {name ?? snapshot_id}
                    <small>{has_memory ? "With memory" : "Files only"}</small>
                  </>
                ),
              },
              OWNER,
              { title: "Of", kind: "detail", cell: ({ sandbox_id }) => <SandboxLink id={sandbox_id} /> },
              { title: "Expires", kind: "detail", cell: ({ expires_at }) => time(expires_at) },
              { title: "Size", kind: "number", cell: ({ size_bytes }) => bytes(size_bytes) },
              COST,
              {
                title: "Actions",
                kind: "actions",
                cell: ({ name, snapshot_id }) => (
                  <Delete name={name ?? snapshot_id} path={`/snapshots/${snapshot_id}`} />
                ),
              },
            ]}
          />
        )}
      </Loaded>
      <More isLeft={query.hasNextPage} onMore={() => query.fetchNextPage()} />
    </Card>
  );
}

function Volumes() {
  const add = (
    <Ask
      label="New volume"
      title="New volume"
      confirm="Create"
      act={({ text, number }) => send("POST", "/volumes", { name: text("name"), size_mib: number("size") })}
    >
      <Field label="Name" name="name" required />
      <Amount label="Size, in MiB" name="size" defaultValue={1024} step={1} hint="All of it is billed, used or not." />
    </Ask>
  );
  return (
    <Card title="Volumes" actions={add}>
      <Loaded query={useGet<VolumeList>("/volumes", { key: "*" })}>
        {({ volumes }) => (
          <Table
            label="Volumes"
            rows={volumes}
            keyOf={({ volume_id }) => volume_id}
            empty="There are none. A volume keeps files after its sandboxes have ended."
            columns={[
              { title: "Name", cell: ({ name }) => name },
              OWNER,
              {
                title: "Mounted by",
                kind: "detail",
                cell: ({ mounted_by }) =>
                  mounted_by.length > 0 ? mounted_by.map((id) => <SandboxLink key={id} id={id} />) : "Nothing",
              },
              { title: "Size", kind: "number", cell: ({ size_mib }) => bytes(size_mib * MIB) },
              COST,
              {
                title: "Actions",
                kind: "actions",
                cell: ({ name, volume_id }) => <Delete name={name} path={`/volumes/${volume_id}`} />,
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

export function Storage() {
  return (
    <Page title="Storage" about="What outlives a sandbox.">
      <Templates />
      <Snapshots />
      <Volumes />
    </Page>
  );
}
