/**
 * A provider's account, behind each stand-in. The stand-in speaks the provider's wire protocol; this keeps the state,
 * enforces deadlines, injects faults, and runs commands for real.
 */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { Guest } from "./guest.ts";

export const TOKEN = "e2b_0123456789abcdef0123456789abcdef01234567";
/** Small, so that every list has several pages. */
const PAGE_SIZE = 2;

/** What a stand-in turns into its own kind of failure. `drop` closes the socket with no reply. */
export class Fault extends Error {
  constructor(readonly status: number | "drop") {
    super(`planned or deserved failure: ${status}`);
  }
}

/** `after` faults strike once the work is done. `hang` then never answers. */
type Plan = { status: number | "drop" | "hang"; after?: boolean } | { empty: true };

export interface Machine {
  id: string;
  /** Corral's name for it, or anything else for a sandbox of someone else's. */
  name: string;
  state: "running" | "paused" | "stopped" | "gone";
  createdAtMs: number;
  deadlineMs?: number;
  pausesAtDeadline?: boolean;
  vcpus?: number;
  memoryMib?: number;
  /** As `H100:2`, or `H100`. */
  gpu?: string;
  image?: string;
  snapshotId?: string;
  /** As `HostedNetwork` has it, worked out from what came over the wire. */
  network?: object;
  /** Whatever else the stand-in wants to remember. */
  wire?: unknown;
}

export class Cloud {
  machines: Machine[] = [];
  snapshots = new Map<string, string>();
  /** Calls that would have woken a resting sandbox, and all that was sent in URLs. */
  wakings: string[] = [];
  urls: string[] = [];
  #plans = new Map<string, Plan[]>();
  #guests = new Map<string, Guest>();
  #folder = mkdtempSync(join(tmpdir(), "corral-cloud-"));

  get live() {
    return this.machines.filter((machine) => this.find(machine.id).state !== "gone");
  }

  /** The next calls of that kind go wrong. */
  plan(operation: "create" | "list" | "terminate" | "pause" | "exec", ...plans: Plan[]) {
    this.#plans.set(operation, plans);
  }

  pending(operation: string) {
    return this.#plans.get(operation)?.length ?? 0;
  }

  authenticate(token: string | undefined) {
    if (token?.replace(/^Bearer /, "") !== TOKEN) throw new Fault(401);
  }

  /** `guard` is for a provider that refuses a second sandbox of one name, or replays the first. */
  create(fields: Partial<Machine>, guard?: "refuse" | "replay"): Promise<Machine> {
    return this.#attempt("create", () => {
      const twin = guard && this.live.find(({ name }) => name === fields.name);
      if (twin && guard === "refuse") throw new Fault(409);
      return twin || this.add(fields);
    });
  }

  add(fields: Partial<Machine>): Machine {
    const machine = { id: `m${randomBytes(8).toString("hex")}`, state: "running", createdAtMs: Date.now(), ...fields };
    this.machines.push(machine);
    return machine;
  }

  /** In any state. */
  find(id: string): Machine {
    const machine = this.machines.find((each) => each.id === id);
    if (!machine) throw new Fault(404);
    if (machine.state === "running" && Date.now() >= (machine.deadlineMs ?? Infinity)) {
      machine.state = machine.pausesAtDeadline ? "paused" : "gone";
    }
    return machine;
  }

  /** The live ones that `matches`, oldest first, after the one whose id is `cursor`. */
  page(matches: (machine: Machine) => boolean, cursor?: string): Promise<{ machines: Machine[]; next?: string }> {
    return this.#attempt("list", (plan) => {
      const later = this.machines.slice(this.machines.findIndex(({ id }) => id === cursor) + 1);
      const found = plan?.empty ? [] : later.filter((machine) => this.live.includes(machine) && matches(machine));
      return {
        machines: found.slice(0, PAGE_SIZE),
        next: found.length > PAGE_SIZE ? found[PAGE_SIZE - 1].id : undefined,
      };
    });
  }

  terminate(id: string) {
    return this.#attempt("terminate", () => {
      this.find(id).state = "gone";
      return this.#guests.get(id)?.halt();
    });
  }

  rest(id: string, state: "paused" | "stopped") {
    return this.#attempt("pause", async () => {
      if (state === "stopped") await this.#guest(id).halt();
      this.find(id).state = state;
    });
  }

  resume(id: string, changes: Partial<Machine> = {}) {
    if (this.find(id).state === "gone") throw new Fault(404);
    Object.assign(this.find(id), { state: "running", ...changes });
  }

  /** It copies only the files, even where the provider's would take the memory. */
  snapshot(id: string) {
    const snapshotId = `s${randomBytes(8).toString("hex")}`;
    this.snapshots.set(snapshotId, this.#guest(id).copyTo(join(this.#folder, snapshotId)));
    return snapshotId;
  }

  removeSnapshot(snapshotId: string) {
    if (!this.snapshots.delete(snapshotId)) throw new Fault(404);
  }

  /** A string is run by bash. */
  exec(id: string, command: string | string[], stdin?: Buffer) {
    const argv = typeof command === "string" ? ["bash", "--norc", "-c", command] : command;
    return this.#attempt("exec", () => this.#guest(id).run(argv, stdin));
  }

  async write(id: string, path: string, content: Uint8Array) {
    if ((await this.#guest(id).run(["sh", "-c", 'cat > "$0"', path], content)).exitCode !== 0) throw new Fault(400);
  }

  async read(id: string, path: string) {
    const { exitCode, stdout } = await this.#guest(id).run(["cat", path]);
    if (exitCode !== 0) throw new Fault(404);
    return stdout;
  }

  async close() {
    await Promise.all([...this.#guests.values()].map((guest) => guest.halt()));
    rmSync(this.#folder, { recursive: true });
  }

  #guest(id: string) {
    const { state, snapshotId } = this.find(id);
    if (state === "gone") throw new Fault(404);
    if (state !== "running") {
      this.wakings.push(id);
      throw new Fault(409);
    }
    if (!this.#guests.has(id)) this.#guests.set(id, new Guest(join(this.#folder, id), this.snapshots.get(snapshotId)));
    return this.#guests.get(id);
  }

  async #attempt(operation: string, work) {
    const plan = this.#plans.get(operation)?.shift();
    if (plan?.status && !plan.after) throw new Fault(plan.status);
    const result = await work(plan);
    if (plan?.status === "hang") await new Promise(() => {});
    if (plan?.status) throw new Fault(plan.status);
    return result;
  }
}

export interface StandIn {
  /** For `corral services connect`. */
  settings: Record<string, string>;
  close(): unknown;
}

/** For a stand-in that speaks HTTP. `errorBody` gives a fault the provider's own form. */
export async function serveHttp(cloud: Cloud, route: (app: Hono) => void, errorBody: (status: number) => object) {
  const app = new Hono();
  app.use((c, next) => {
    cloud.urls.push(c.req.url);
    return next();
  });
  route(app);
  app.notFound((c) => c.json({ message: `The stand-in has no route ${c.req.method} ${c.req.path}` }, 501));
  app.onError((error, c) => {
    if (!(error instanceof Fault)) console.error(error);
    if (error.status === "drop") c.env.incoming.socket.destroy();
    const status = typeof error.status === "number" ? error.status : 500;
    return c.json(errorBody(status), status);
  });
  const server = createServer(getRequestListener(app.fetch, { overrideGlobalObjects: false })).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => server.close().closeAllConnections();
  return { server, url: `http://127.0.0.1:${server.address().port}`, close };
}
