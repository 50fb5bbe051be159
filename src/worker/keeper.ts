/** The server's side of native/keeper, and the only place where the worker starts a process. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, writeFileSync } from "node:fs";
import { connect, type Server, type Socket } from "node:net";
import { join } from "node:path";
import type { Cgroup } from "./cgroup.ts";

export const BOOT_LOG = "boot.log";
const HOST_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const HANDOVER_TIMEOUT_MS = 30_000;

/** A step's name and arguments; native/keeper/plan.c lists them. */
export type Step = readonly string[];

interface Place {
  keeperPath: string;
  dir: string;
  cgroupFolder?: string;
}

async function spawnForListener(
  { keeperPath, dir, cgroupFolder }: Place,
  args: string[],
  port: number,
): Promise<Server> {
  const log = openSync(join(dir, BOOT_LOG), "a");
  try {
    const child = spawn(keeperPath, [...args, `tcp:${port}`], {
      cwd: dir,
      // Its own session and none of the server's variables: it outlives the server, and stands next to the guest.
      detached: true,
      env: { PATH: HOST_PATH, KEEPER_CGROUP: cgroupFolder && join(cgroupFolder, "cgroup.procs") },
      stdio: ["ignore", log, log, "ipc"],
    });
    child.unref();
    const timer = setTimeout(() => child.kill("SIGKILL"), HANDOVER_TIMEOUT_MS);
    return await new Promise<Server>((resolve, reject) => {
      child.once("message", (_name, server) => resolve(server as Server));
      child.once("disconnect", () => reject(new Error("the keeper exited")));
      child.on("error", reject);
    }).finally(() => clearTimeout(timer));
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

  /** Starts a sandbox. The listener is inside its gate's namespace. */
  static async boot(place: Place, cgroup: Cgroup, plan: Step[], port: number): Promise<[Keeper, Server]> {
    const words = plan.flatMap((step) => [step.length, ...step]);
    writeFileSync(join(place.dir, "plan"), `${words.join("\0")}\0`);
    writeFileSync(join(place.dir, BOOT_LOG), "");
    const apart = { ...place, cgroupFolder: cgroup.keeperFolder };
    return Keeper.#pair(place.dir, await spawnForListener(apart, ["boot", ...cgroup.freezer], port));
  }

  /** Takes over a sandbox that an earlier server started. Fails if it no longer runs. */
  static async adopt(place: Place, port: number): Promise<[Keeper, Server]> {
    return Keeper.#pair(place.dir, await spawnForListener(place, ["listen"], port));
  }

  static async connect(dir: string): Promise<Keeper> {
    // A socket's path has at most 108 bytes, which a deep home would exceed.
    const folder = openSync(dir, "r");
    try {
      const socket = connect(`/proc/self/fd/${folder}/keeper.sock`);
      await once(socket, "connect");
      return new Keeper(socket);
    } finally {
      closeSync(folder);
    }
  }

  static async #pair(dir: string, listener: Server): Promise<[Keeper, Server]> {
    // The guest may dial before the link is there to greet it; it dials again.
    const turnAway = (socket: Socket) => socket.destroy();
    listener.on("connection", turnAway);
    try {
      return [await Keeper.connect(dir), listener.off("connection", turnAway)];
    } catch (error) {
      listener.close();
      throw error;
    }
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
