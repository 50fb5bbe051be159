/** The server's side of native/keeper. */
import { spawn } from "node:child_process";
import { closeSync, openSync, rmSync, writeFileSync } from "node:fs";
import type { Server, Socket } from "node:net";
import { join } from "node:path";
import type { Writable } from "node:stream";
import { DNS_PORT, GATE_ADDRESS, LINK_PORT, RELAY_ADDRESS, RELAY_PORT } from "../gate/addresses.ts";
import type { GateSockets } from "../gate/gate.ts";
import type { Cgroup } from "./cgroup.ts";
import { connectIn } from "./unix-socket.ts";

export const BOOT_LOG = "boot.log";
/** Holds the host's id of the sandbox's first process, while its keeper lives. */
export const FIRST_PID_FILE = "first.pid";
export const HOST_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const HANDOVER_TIMEOUT_MS = 30_000;

/** A step's name and arguments; native/keeper/plan.c lists them. */
export type Step = readonly string[];

export const encodeSteps = (steps: Step[]): string => `${steps.flatMap((step) => [step.length, ...step]).join("\0")}\0`;

interface Place {
  keeperPath: string;
  dir: string;
  cgroupFolder?: string;
  /** No guest is started before this has resolved, and none at all if it rejects. */
  goAhead?: Promise<unknown> | undefined;
}

/** Overwriting a file makes ext4 write it out, and the next overwrite wait for that, for seconds on a busy disk. */
export function writeAfresh(dir: string, name: string, text: string): void {
  rmSync(join(dir, name), { force: true });
  writeFileSync(join(dir, name), text);
}

/** The server's sockets inside one gate's namespace. */
export interface Listeners extends GateSockets {
  link: Server;
}

const LISTENERS: Record<keyof Listeners, string> = {
  link: `tcp:${GATE_ADDRESS}:${LINK_PORT}`,
  relay: `tproxy:${RELAY_ADDRESS}:${RELAY_PORT}`,
  dns: `udp:${GATE_ADDRESS}:${DNS_PORT}`,
};

/** The guest may dial before anything is there to greet it; it dials again. */
const turnAway = (socket: Socket) => socket.destroy();

/** Runs the keeper for the listeners that it hands over, and gives them to `use`. If that fails, they are closed. */
async function withListeners<Result>(
  { keeperPath, dir, cgroupFolder, goAhead }: Place,
  args: string[],
  use: (listeners: Listeners) => Promise<Result>,
): Promise<Result> {
  const received = new Map<unknown, Listeners[keyof Listeners]>();
  let word: Writable | undefined;
  const log = openSync(join(dir, BOOT_LOG), "a");
  try {
    const child = spawn(keeperPath, [...args, ...Object.values(LISTENERS)], {
      cwd: dir,
      // Its own session and none of the server's variables: it outlives the server, and stands next to the guest.
      detached: true,
      env: { PATH: HOST_PATH, KEEPER_CGROUP: cgroupFolder && join(cgroupFolder, "cgroup.procs") },
      stdio: ["ignore", log, log, "ipc", "pipe"],
    });
    child.unref();
    word = (child.stdio?.[4] as Writable | undefined)?.on("error", () => {});
    const timer = setTimeout(() => child.kill("SIGKILL"), HANDOVER_TIMEOUT_MS);
    await new Promise<void>((resolve, reject) => {
      child.on("message", (name, listener) => {
        received.set(name, (listener as Server).on("connection", turnAway));
        if (received.size === Object.keys(LISTENERS).length) resolve();
      });
      child.once("disconnect", () => reject(new Error("the keeper exited")));
      child.on("error", reject);
    }).finally(() => clearTimeout(timer));
    const named = Object.entries(LISTENERS).map(([role, name]) => [role, received.get(name)]);
    const result = await use(Object.fromEntries(named));
    for (const listener of received.values()) listener.off("connection", turnAway);
    Promise.resolve(goAhead).then(
      () => word?.end("y", () => word?.destroy()),
      () => word?.destroy(),
    );
    return result;
  } catch (error) {
    word?.destroy();
    for (const listener of received.values()) listener.close();
    throw error;
  } finally {
    closeSync(log);
  }
}

/** A connection to one sandbox's keeper. */
export class Keeper {
  /** Resolves when the keeper has exited, and with it every process, mount and namespace of the sandbox. */
  readonly gone: Promise<void>;
  readonly #socket: Socket;

  private constructor(socket: Socket) {
    this.#socket = socket.on("error", () => {}).resume();
    this.gone = new Promise((resolve) => socket.once("close", () => resolve()));
  }

  /** Starts a sandbox. */
  static async boot(place: Place, cgroup: Cgroup, plan: Step[]): Promise<[Keeper, Listeners]> {
    writeAfresh(place.dir, "plan", encodeSteps(plan));
    writeAfresh(place.dir, BOOT_LOG, "");
    return Keeper.#start({ ...place, cgroupFolder: cgroup.keeperFolder }, ["boot", ...cgroup.freezer]);
  }

  /** Takes over a sandbox that an earlier server started. Fails if it no longer runs. */
  static async adopt(place: Place): Promise<[Keeper, Listeners]> {
    return Keeper.#start(place, ["listen"]);
  }

  static async connect(dir: string): Promise<Keeper> {
    return new Keeper(await connectIn(dir, "keeper.sock"));
  }

  static #start(place: Place, args: string[]): Promise<[Keeper, Listeners]> {
    return withListeners(place, args, async (listeners) => [await Keeper.connect(place.dir), listeners]);
  }

  /** The keeper freezes the sandbox at this time, whether or not a server is running. */
  lease(untilMs: number): void {
    this.#socket.write(`lease ${Math.floor(untilMs)}\n`);
  }

  onFreeze(listener: () => void): void {
    this.#socket.on("data", listener);
  }

  kill(): Promise<void> {
    this.#socket.write("kill\n");
    return this.gone;
  }
}
