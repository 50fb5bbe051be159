import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import type { NetworkPolicy, Sandbox } from "@vercel/sandbox";
import { extract } from "tar-stream";
import { type Cloud, Fault, type Machine, serveHttp } from "../cloud.ts";

type SandboxView = Awaited<ReturnType<typeof Sandbox.list>>["sandboxes"][number];
type SessionView = Awaited<ReturnType<Sandbox["listSessions"]>>["sessions"][number];

const ACCOUNT = { team_id: "team_ours", project_id: "prj_ours" };
const LOG_LINE_CHARS = 65_536;

const commonOf = ({ state, createdAtMs, vcpus = 2 }: Machine) => ({
  ...{ status: state === "running" ? ("running" as const) : ("stopped" as const), vcpus, memory: vcpus * 2048 },
  ...{ region: "iad1", cwd: "/tmp/home", timeout: 300_000, createdAt: createdAtMs, updatedAt: createdAtMs },
});
const sandboxOf = (machine: Machine): SandboxView => ({
  ...commonOf(machine),
  ...{ name: machine.name, persistent: machine.wire?.persistent ?? true, currentSessionId: machine.id },
});
const sessionOf = (machine: Machine): SessionView => ({
  ...commonOf(machine),
  ...{ id: machine.id, requestedAt: machine.createdAtMs },
});
const viewOf = (machine: Machine) => ({ sandbox: sandboxOf(machine), session: sessionOf(machine), routes: [] });

function networkOf(policy: Exclude<NetworkPolicy, string> & { mode?: string } = { mode: "allow-all" }) {
  const { mode, allow: names = [], subnets: { allow: ranges = [], deny: deniedRanges = [] } = {} } = policy;
  if (mode === "deny-all") return { kind: "none" };
  const isOpen = mode === "allow-all" || (names.includes("*") && ranges.includes("0.0.0.0/0"));
  return isOpen ? { kind: "public", deniedRanges } : { kind: "list", names, ranges };
}

/** A machine that is gone is a session that has stopped. Its sandbox stays, and can be woken, until it is deleted. */
export async function vercelStandIn(cloud: Cloud) {
  const deleted = new Set<string>();
  function named(name: string) {
    const machine = cloud.machines.findLast((each) => each.name === name);
    if (!machine || deleted.has(machine.id)) throw new Fault(404);
    return cloud.find(machine.id);
  }

  function route(app) {
    const on = (action: string, work) =>
      app.post(`/api/v2/sandboxes/sessions/:id/${action}`, async (c) => {
        const machine = cloud.find(c.req.param("id"));
        if (machine.state !== "running") throw new Fault(410);
        return (await work(machine, c)) ?? c.json({ session: sessionOf(machine) });
      });
    app.use((c, next) => {
      cloud.authenticate(c.req.header("authorization"));
      const { teamId, project, projectId = project ?? ACCOUNT.project_id } = c.req.query();
      if (teamId !== ACCOUNT.team_id || projectId !== ACCOUNT.project_id) throw new Fault(403);
      return next();
    });
    app.post("/api/v3/sandboxes", async (c) => {
      const wire = await c.req.json();
      if (wire.projectId !== ACCOUNT.project_id) throw new Fault(403);
      const limits = { deadlineMs: Date.now() + (wire.timeout ?? 300_000), network: networkOf(wire.networkPolicy) };
      return c.json(viewOf(await cloud.create({ name: wire.name, ...wire.resources, ...limits, wire }, "refuse")));
    });
    app.get("/api/v2/sandboxes", async (c) => {
      const { namePrefix = "", sortBy, cursor } = c.req.query();
      if (namePrefix && sortBy !== "name") throw new Fault(400);
      const matches = ({ name }: Machine) => name.startsWith(namePrefix);
      const { machines, next = null } = await cloud.page(matches, cursor);
      const isKept = (each: Machine) => each.state === "gone" && matches(each) && !deleted.has(each.id);
      const sandboxes = [...machines, ...(next ? [] : cloud.machines.filter(isKept))].map(sandboxOf);
      return c.json({ sandboxes, pagination: { count: sandboxes.length, next } });
    });
    app.get("/api/v2/sandboxes/:name", (c) => {
      const machine = named(c.req.param("name"));
      if (machine.state !== "running" && c.req.query("resume") !== "false") cloud.wakings.push(machine.id);
      return c.json(viewOf(machine));
    });
    app.delete("/api/v2/sandboxes/:name", async (c) => {
      const machine = named(c.req.param("name"));
      await cloud.terminate(machine.id);
      deleted.add(machine.id);
      if (c.req.query("deleteOrphanSnapshots") === "true") cloud.snapshots.delete(machine.id);
      return c.json({ sandbox: sandboxOf(machine) });
    });
    on("stop", async (machine) => {
      await cloud.terminate(machine.id);
      if (sandboxOf(machine).persistent) cloud.snapshots.set(machine.id, "");
    });
    on("network-policy", async (machine, c) => {
      machine.network = networkOf(await c.req.json());
    });
    on("fs/read", async ({ id }, c) =>
      c.body(await cloud.read(id, (await c.req.json()).path), 200, { "content-type": "application/octet-stream" }),
    );
    on("fs/write", async ({ id }, c) => {
      const archive = extract();
      archive.end(gunzipSync(await c.req.arrayBuffer()));
      for await (const entry of archive) {
        await cloud.write(id, `${c.req.header("x-cwd")}${entry.header.name}`, await buffer(entry));
      }
    });
    on("cmd", async ({ id }, c) => {
      const { command: name, args } = await c.req.json();
      const result = await cloud.exec(id, [name, ...args]);
      const command = { id: "cmd_1", name, args, cwd: "/tmp/home", sessionId: id, exitCode: null, startedAt: 0 };
      const logs = ["stderr", "stdout"].flatMap((stream) =>
        (`${result[stream]}`.match(new RegExp(`.{1,${LOG_LINE_CHARS}}`, "gs")) ?? []).map((data) => ({ stream, data })),
      );
      const records = [{ command }, ...logs, { command: { ...command, exitCode: result.exitCode } }];
      const lines = records.map((record) => `${JSON.stringify(record)}\n`);
      return c.body(lines.join(""), 200, { "content-type": "application/x-ndjson" });
    });
  }
  const errorBody = (status) => ({ error: { code: "failed", message: `failed with ${status}` } });
  const { url, close } = await serveHttp(cloud, route, errorBody);
  return { settings: { url, ...ACCOUNT }, close, deleted };
}
