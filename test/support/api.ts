import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { expect, onTestFinished } from "vitest";
import type { TestServer } from "./server.ts";

/** The REST API through plain `fetch`, so that these tests hold whatever the SDK does. */
export class Api {
  constructor(
    readonly server: TestServer,
    /** One of the server's own two, or a secret. */
    readonly key = "key",
  ) {}

  raw(method: string, path: string, init = {}) {
    const headers = { authorization: `Bearer ${this.server[this.key] ?? this.key}`, ...init.headers };
    return fetch(`${this.server.url}/api/v1${path}`, { method, duplex: "half", ...init, headers });
  }

  async call(method: string, path: string, body?, init = {}) {
    const response = await this.raw(method, path, { body: body && JSON.stringify(body), ...init });
    return { status: response.status, ...(await response.json()) };
  }

  async ok(method: string, path: string, body?, init = {}) {
    const { status, ...reply } = await this.call(method, path, body, init);
    expect(status, JSON.stringify(reply)).toBe(200);
    return reply;
  }

  buy(action: string, params = {}, rest = {}) {
    return this.call("POST", "/run", { service: "local", action, params, max_cost_cents: 100, ...rest });
  }

  /** The API under a new key, which has that `name`. */
  async withNewKey(policy = {}) {
    const name = `key-${crypto.randomUUID()}`;
    const { data } = await new Api(this.server, "ownerKey").ok("POST", "/keys", { name, ...policy });
    return Object.assign(new Api(this.server, data.key), { name });
  }

  account() {
    return this.ok("GET", "/account");
  }

  async history(query = "") {
    return (await this.ok("GET", `/history${query}`)).entries;
  }

  async create(params = {}) {
    return new Box(this, (await this.ok("POST", "/sandboxes", params)).data.sandbox_id);
  }

  /** Closed when the test ends. */
  async sandbox(params = {}) {
    const box = await this.create(params);
    onTestFinished(async () => void (this.server.isRunning && (await box.close())));
    return box;
  }
}

export class Box {
  readonly path: string;

  constructor(
    readonly api: Api,
    readonly id: string,
  ) {
    this.path = `/sandboxes/${id}`;
  }

  info() {
    return this.api.ok("GET", this.path);
  }

  close() {
    return this.api.ok("DELETE", this.path);
  }

  tryExec(command, options = {}) {
    return this.api.call("POST", `${this.path}/exec`, { command, ...options });
  }

  async exec(command, options = {}) {
    return (await this.api.ok("POST", `${this.path}/exec`, { command, ...options })).data;
  }

  /** The output of a command that must succeed. */
  async sh(command, options = {}) {
    const result = await this.exec(command, options);
    expect(result.exit_code, JSON.stringify(result)).toBe(0);
    return result.stdout.trim();
  }

  /** Returns the path of the process. */
  async start(command, options = {}) {
    const { data } = await this.api.ok("POST", `${this.path}/processes`, { command, ...options });
    return `${this.path}/processes/${data.process_id}`;
  }

  /** Leaving the loop drops the connection. */
  async *events(path: string) {
    const leaving = new AbortController();
    const response = await this.api.raw("GET", path, { signal: leaving.signal });
    expect(response.status).toBe(200);
    const input = Readable.fromWeb(response.body);
    try {
      for await (const line of createInterface({ input }).on("error", () => {})) {
        const event = JSON.parse(line);
        if (event.type !== "ping")
          yield event.data === undefined ? event : { ...event, bytes: Buffer.from(event.data, "base64") };
      }
    } finally {
      leaving.abort();
    }
  }

  /** All of a process's output, and its last event. */
  async follow(process: string, query = "") {
    const events = [];
    for await (const event of this.events(`${process}/output${query}`)) events.push(event);
    const of = (type) => Buffer.concat(events.filter((event) => event.type === type).map((event) => event.bytes));
    return { stdout: of("stdout"), stderr: of("stderr"), last: events.at(-1), events };
  }

  file(route: string, query: Record<string, unknown>) {
    return `${this.path}/files${route}?${new URLSearchParams(query)}`;
  }

  write(path: string, body, query = {}) {
    return this.api.call("PUT", this.file("/content", { path, ...query }), undefined, { body });
  }

  async read(path: string) {
    const response = await this.api.raw("GET", this.file("/content", { path }));
    expect(response.status).toBe(200);
    return Buffer.from(await response.arrayBuffer());
  }
}
