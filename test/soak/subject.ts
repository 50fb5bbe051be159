import { expect } from "vitest";
import { type Client, DEATHS } from "./client.ts";
import type { Dice } from "./dice.ts";

const TERMINATE_CENTS = 1;
const MEMORY_MARK = "/tmp/mark";
const ROOT = "root";

/** A sandbox, and all that its owner has been promised about it. */
export class Subject {
  readonly path: string;
  /** Acknowledged contents, by path. */
  files = new Map<string, Buffer>();
  /** What /tmp must still hold, unless it was killed. */
  mark: Buffer | undefined;
  #paidCents = 0;

  constructor(
    readonly client: Client,
    readonly dice: Dice,
    readonly id: string,
  ) {
    this.path = `/sandboxes/${id}`;
    client.sandboxIds.add(id);
  }

  static async create(client: Client, dice: Dice, params = {}) {
    const { data, charged_cents } = await client.call("POST", "/sandboxes", params);
    const subject = new Subject(client, dice, data.sandbox_id);
    subject.#paidCents = charged_cents;
    return subject;
  }

  get wasKilled() {
    return this.client.faults.wasKilled(this.id);
  }

  async call(method: string, route: string, body?: object, accept?: string[]) {
    // A download that has begun can only be cut.
    const isExcused = (code) => [...DEATHS, "connection_failed"].includes(code) && this.wasKilled;
    const reply = await this.client.call(method, this.path + route, body, { accept, isExcused });
    this.#paidCents += reply.charged_cents ?? 0;
    return reply;
  }

  async act(action: string, params = {}) {
    return (await this.call("POST", `/${action}`, params)).data;
  }

  /** The command must be safe to repeat. */
  async exec(command: string | string[], options = {}) {
    for (let attempts = 1; ; attempts++) {
      const result = await this.act("exec", { command, ...options });
      if (result.reason !== "sandbox_crashed" || !this.wasKilled || attempts === 5) return result;
    }
  }

  async sh(command: string | string[], options = {}) {
    const { exit_code, stdout, stderr, message } = await this.exec(command, options);
    expect(exit_code, `${this.id}: ${command}: ${message ?? stderr}`).toBe(0);
    return stdout;
  }

  contentRoute(path: string) {
    return `/files/content?${new URLSearchParams({ path, user: ROOT })}`;
  }

  /** There are few names, so that files are replaced too. */
  async writeFile(folder = this.dice.pick(["/home/user", "/home/user/deep/er", "/etc"])) {
    const { dice } = this;
    const path = `${folder}/file-${dice.between(1, 6)}`;
    const content = dice.bytes(dice.between(0, dice.oneIn(20) ? 1_000_000 : 8000));
    if (dice.oneIn(4)) {
      // An earlier attempt may still be running, with its input cut short.
      const script = `mkdir -p ${folder} && cat > ${path}.$$ && [ $(stat -c %s ${path}.$$) = ${content.length} ] && mv ${path}.$$ ${path}`;
      await this.sh(script, { user: ROOT, stdin: content.toString("base64"), encoding: "base64" });
    } else {
      await this.call("PUT", this.contentRoute(path), content);
    }
    this.files.set(path, content);
  }

  async markMemory() {
    this.mark = this.dice.bytes(16);
    await this.call("PUT", this.contentRoute(MEMORY_MARK), this.mark);
  }

  /** What a copy that is taken now must have. */
  promises({ files_only = false } = {}) {
    return { files: new Map(this.files), mark: files_only || this.wasKilled ? undefined : this.mark };
  }

  async verify() {
    for (const [path, content] of this.files) {
      const { bytes } = await this.call("GET", this.contentRoute(path));
      expect(bytes.equals(content), `${this.id}: ${path} has ${bytes.length} bytes, not its ${content.length}`).toBe(
        true,
      );
      this.client.tally.filesChecked++;
    }
    if (!this.mark) return;
    const { bytes } = await this.call("GET", this.contentRoute(MEMORY_MARK), undefined, ["file_not_found"]);
    if (!this.wasKilled) expect(bytes, `${this.id} lost its memory`).toEqual(this.mark);
  }

  async close() {
    await this.verify();
    const [paidCents, wasKilled] = [this.#paidCents, this.wasKilled];
    const { data } = await this.call("DELETE", "");
    expect(data, `${this.id}: ${data.state_reason}, ${data.last_crash}`).toMatchObject({
      state: "ended",
      state_reason: "terminated",
      ...(!wasKilled && { crashes: 0 }),
    });
    if (data.billing === "one_off") expect(data.cost_cents, `the cost of ${this.id}`).toBe(paidCents + TERMINATE_CENTS);
  }
}
