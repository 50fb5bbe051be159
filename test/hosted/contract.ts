/** What every service does alike. It needs only a server, so it runs against a live provider too. */
import { randomBytes } from "node:crypto";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { Api } from "../support/api.ts";
import { sha256 } from "../support/bytes.ts";
import { until } from "../support/server.ts";

/** A key that may use the service, and what the service says that it can do. */
export class Customer {
  api: Api;
  client: Corral;
  can;
  /** The narrowest that it can enforce. */
  network: string;

  constructor(
    readonly server,
    readonly service: string,
  ) {}

  async enrol(policy = {}) {
    const { server, service } = this;
    this.api = await new Api(server).withNewKey({ services: [service], isolation: "container", ...policy });
    this.client = new Corral({ url: server.url, apiKey: this.api.key });
    const { hosted } = (await this.client.services()).find((each) => each.service === service);
    this.can = hosted?.abilities ?? { gpus: [], network: ["none"], pause: true, stop: true, snapshots: "memory" };
    this.network = this.can.network.includes("none") ? "none" : "public";
    return this;
  }

  create(options = {}) {
    const { client, service, network } = this;
    return Sandbox.create({ client, service, network, lifetimeMs: 300_000, ...options });
  }

  async sandbox(options = {}) {
    const sandbox = await this.create(options);
    onTestFinished(() => sandbox.close());
    return sandbox;
  }

  buy(action: string, params = {}, rest = {}) {
    return this.api.buy(action, params, { service: this.service, ...rest });
  }
}

export function describeContract(server, service: string) {
  const customer = new Customer(server, service);
  let shared: Sandbox;
  beforeAll(async () => {
    shared = await (await customer.enrol()).create({ env: { FROM_CREATE: "a'b $c" }, files: { "given.txt": "given" } });
  });
  afterAll(() => shared?.close());

  test("a one-off is bought call by call, at its quoted prices", async () => {
    const { network, api } = await new Customer(server, service).enrol();
    const buy = (action, params) => api.buy(action, params, { service });
    const { price_cents } = await api.ok("POST", "/quote", { service, action: "sandbox-create", params: { network } });
    const created = await buy("sandbox-create", { network });
    expect(created).toMatchObject({ charged_cents: price_cents, data: { service, state: "running" } });
    const { sandbox_id } = created.data;
    const ran = await buy("sandbox-exec", { sandbox_id, command: "echo out; echo err >&2; exit 3" });
    expect(ran).toMatchObject({ charged_cents: 1, data: { stdout: "out\n", stderr: "err\n", exit_code: 3 } });
    expect(await buy("sandbox-status", { sandbox_id })).toMatchObject({ charged_cents: 0, data: { state: "running" } });
    expect(await buy("sandbox-terminate", { sandbox_id })).toMatchObject({
      charged_cents: 1,
      data: { state: "ended" },
    });
    expect(await buy("sandbox-exec", { sandbox_id, command: "true" })).toMatchObject({ error: "sandbox_ended" });
    expect(await api.account()).toMatchObject({ spent_cents: expect.closeTo(price_cents + 2), held_cents: 0 });
    expect((await api.history()).at(-1)).toMatchObject({ service, action: "sandbox-create", outcome: "ok" });
  });

  test("text stays text in arguments, variables and stdin", async () => {
    const odd = `'"; echo $(id) \\\n\`x\` é`;
    const script = 'printf "%s|" "$1" "$ODD" "$FROM_CREATE" "$PWD"; cat';
    const { stdout } = await shared.exec(["sh", "-c", script, "sh", odd], {
      env: { ODD: odd },
      cwd: "/tmp",
      stdin: odd,
    });
    expect(stdout).toBe(`${odd}|${odd}|a'b $c|/tmp|${odd}`);
    expect((await shared.exec(["no-such-program"])).exitCode).toBe(127);
    await expect(shared.exec("true", { cwd: "/no/folder" })).rejects.toMatchObject({ code: "file_not_found" });
  });

  test("a timeout kills all that the command started, and output is cut at its limit", async () => {
    const survivor = "until [ -e asked ]; do sleep 0.3; done; touch survived";
    const late = await shared.exec(`(${survivor}) & echo begun; sleep 60`, { timeoutMs: 3000 });
    expect(late).toMatchObject({ timedOut: true, exitCode: 124, stdout: "begun\n" });
    const long = await shared.exec("touch asked; yes | head -c 900000; sleep 2; ls survived", {
      maxOutputBytes: 500_000,
    });
    expect([long.stdout === "y\n".repeat(250_000), long.truncated, long.exitCode > 0]).toEqual([true, true, true]);
  });

  test("a background command is fed, read, listed and signalled", async () => {
    const running = await shared.start(
      "trap 'echo caught; exit 9' INT; read line; echo got $line; while :; do sleep 0.1; done",
      { stdin: true },
    );
    await running.write("hello\n");
    let printed = "";
    for await (const event of running.output()) {
      printed += event.data ?? "";
      if (printed === "got hello\n") {
        expect((await shared.processes()).find(({ processId }) => processId === running.id)).toMatchObject({
          exit: null,
        });
        await running.signal("SIGINT");
      }
    }
    expect([printed, (await running.wait()).exitCode]).toEqual(["got hello\ncaught\n", 9]);
  });

  test("files go in and come out whole, and errors name their cause", async () => {
    const { files } = shared;
    const [path, bytes] = ["deep/it's a $file", randomBytes(9 * 2 ** 20)];
    expect(await files.write(path, bytes, { mode: 0o600 })).toMatchObject({ sizeBytes: bytes.length, mode: 0o600 });
    expect(sha256(await files.read(path))).toBe(sha256(bytes));
    await files.move(path, "deep/er/moved");
    expect((await files.list("deep", { depth: 2 })).map(({ name, type }) => `${name} ${type}`)).toEqual([
      "er directory",
      "moved file",
    ]);
    await expect(files.remove("deep")).rejects.toMatchObject({ code: "directory_not_empty" });
    await expect(files.read("deep")).rejects.toMatchObject({ code: "is_a_directory" });
    await files.remove("deep", { recursive: true });
    await expect(files.stat("deep")).rejects.toMatchObject({ code: "file_not_found" });

    await files.write("from/empty", "");
    await files.writeArchive("to", await files.readArchive("from"));
    const { outputs } = await shared.exec("cat given.txt to/empty > made", { outputs: ["made"] });
    expect(outputs[0].text).toBe("given");
  });

  test("it pauses and stops if it says so, and otherwise refuses and goes on", async () => {
    const sandbox = await customer.sandbox();
    await sandbox.exec("echo kept > file");
    const { id } = await sandbox.start("sleep 600");
    for (const action of ["pause", "stop"]) {
      if (!customer.can[action]) {
        await expect(sandbox[action]()).rejects.toMatchObject({ code: "unsupported" });
        continue;
      }
      expect((await sandbox[action]()).state).toBe(action === "pause" ? "paused" : "stopped");
      await expect(sandbox.exec("true")).rejects.toMatchObject({ code: "sandbox_paused" });
      await sandbox.resume();
      if (action === "pause")
        expect(await sandbox.processes()).toContainEqual(expect.objectContaining({ processId: id, exit: null }));
    }
    expect((await sandbox.exec("cat file")).stdout).toBe("kept\n");
  });

  test("it takes snapshots if it says so", async () => {
    const { snapshots } = customer.can;
    if (snapshots !== "memory") await expect(shared.snapshot()).rejects.toMatchObject({ code: "unsupported" });
    if (snapshots === "none") return;
    await shared.files.write("before", "1");
    const { snapshotId, hasMemory } = await shared.snapshot({ filesOnly: snapshots === "files" });
    await shared.files.write("before", "2");
    const copy = await customer.sandbox({ snapshot: snapshotId });
    expect([hasMemory, (await copy.exec('cat before; echo " $FROM_CREATE"')).stdout]).toEqual([
      snapshots === "memory",
      "1 a'b $c\n",
    ]);
    await copy.close();
    await customer.client.snapshots.remove(snapshotId);
  });

  test("a session is metered, never above its quote, and holds nothing once closed", async () => {
    const { api, network } = await new Customer(server, service).enrol();
    const params = { network, lifetime_ms: 120_000 };
    const { price_cents } = await api.ok("POST", "/quote", { service, action: "create_session", params });
    const box = await api.create({ service, ...params });
    await until(async () => (await box.info()).cost_cents > 0, "the meter to tick");
    const { charged_cents } = await box.close();
    expect(charged_cents).toBeLessThan(price_cents);
    expect(await api.account()).toMatchObject({ spent_cents: charged_cents, held_cents: 0 });
  });
}
