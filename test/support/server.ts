import { spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect } from "vitest";
import { leftovers } from "./leftovers.ts";
import { cgroupOf } from "./machine.ts";
import type { TestUser } from "./user.ts";

const CORRAL = fileURLToPath(new URL("../../bin/corral", import.meta.url));

export interface ServerOptions {
  env?: Record<string, string>;
  /** Where to make the temporary home. */
  under?: string;
  args?: string[];
  /** Runs it without root. */
  user?: TestUser;
}

/** Test servers have no pool unless they ask: warming and refilling one is work that most tests gain nothing by. */
export const WITH_POOL = { CORRAL_POOL_SIZE: "1" };

/** Polls until `check` returns something truthy, and returns it. The last look begins after the time is up. */
export async function until(check, what: string, timeoutMs = 60_000) {
  const startMs = Date.now();
  for (;;) {
    const lookMs = Date.now();
    const result = await check();
    if (result) return result;
    if (lookMs - startMs >= timeoutMs) throw new Error(`Waited ${timeoutMs} ms for ${what}`);
    // A costly check or a long wait is polled less often, which leaves the CPUs to what is awaited.
    await sleep(Math.min(Math.max(25, 3 * (Date.now() - lookMs), (lookMs - startMs) / 20), 250));
  }
}

/** The kernel lets go of a loop device a moment after its last user, so this waits before it fails. */
export async function expectNoLeftovers(home: string, log?: string) {
  await until(() => leftovers(home).length === 0, "a clean machine", 30_000).catch(() =>
    expect(leftovers(home), log).toEqual([]),
  );
}

/** A real server process with a home of its own. */
export class TestServer {
  url = "";
  key = "";
  ownerKey = "";
  home = "";
  log = "";
  child;
  #options: ServerOptions;

  constructor(options: ServerOptions = {}) {
    this.#options = options;
  }

  get env() {
    return { CORRAL_HOME: this.home, CORRAL_URL: this.url, CORRAL_API_KEY: this.key };
  }

  get isRunning() {
    return this.child?.exitCode === null && this.child.signalCode === null;
  }

  async start(env: Record<string, string> = {}) {
    const { user, under = user?.home ?? tmpdir() } = this.#options;
    this.home ||= mkdtempSync(join(under, "corral-test-"));
    if (user) chownSync(this.home, user.uid, user.gid);
    const inherited = Object.entries(process.env).filter(([name]) => !/^CORRAL_(?!ASSETS_DIR)/.test(name));
    const port = this.url ? new URL(this.url).port : "0";
    const args = ["serve", "--port", port, ...(this.#options.args ?? [])];
    const variables = {
      ...Object.fromEntries(inherited),
      CORRAL_HOME: this.home,
      CORRAL_POOL_SIZE: "0",
      // A pool that grew with demand would spend the tests' two cores on sandboxes that nobody takes.
      CORRAL_POOL_MAX_SIZE: "0",
      ...this.#options.env,
      ...env,
    };
    const [program, argv, options] = user?.command(args, variables) ?? [
      process.execPath,
      [CORRAL, ...args],
      { env: variables },
    ];
    const read = (name) => existsSync(join(this.home, name)) && JSON.parse(readFileSync(join(this.home, name), "utf8"));
    const earlier = read("server.json").instance;
    this.child = spawn(program, argv, { ...options, stdio: ["ignore", "ignore", "pipe"] });
    this.child.stderr.on("data", (text) => (this.log += text));
    const isListening = () => ![earlier, undefined].includes(read("server.json").instance);
    await until(() => !this.isRunning || isListening(), "the server to listen", 600_000);
    if (!this.isRunning) throw new Error(`The server did not start:\n${this.log}`);
    this.url = read("server.json").url;
    ({ default: this.key, owner: this.ownerKey } = read("credentials.json"));
    return this;
  }

  cgroupOf(sandboxId: string) {
    return cgroupOf(this.home, sandboxId);
  }

  async signal(name) {
    if (!this.isRunning) return;
    this.child.kill(name);
    await once(this.child, "exit");
  }

  crash() {
    return this.signal("SIGKILL");
  }

  async restart(env: Record<string, string> = {}) {
    await this.signal("SIGTERM");
    await this.start(env);
  }

  /** Ends its sandboxes too, and fails if anything is left on the machine. */
  async stop() {
    if (!this.home) return;
    if (!this.isRunning) await this.start({ CORRAL_POOL_SIZE: "0" });
    const exited = once(this.child, "exit");
    const headers = { authorization: `Bearer ${this.ownerKey}` };
    await fetch(`${this.url}/api/v1/shutdown`, { method: "POST", headers, body: '{"all":true}' });
    expect(await exited, this.log).toEqual([0, null]);
    await expectNoLeftovers(this.home, this.log);
    expect(this.log).not.toContain("was not handled");
    rmSync(this.home, { recursive: true });
    this.home = "";
  }
}

export function startServer(options: ServerOptions = {}) {
  return new TestServer(options).start();
}

/** One server around a whole test file. */
export function useServer(options: ServerOptions = {}) {
  const server = new TestServer(options);
  beforeAll(async () => void (await server.start()), 620_000);
  afterAll(() => server.stop());
  return server;
}
