import * as e2b from "e2b";
import { describe, expect, test } from "vitest";
import { Corral } from "../../src/sdk/node.ts";
import { useServer, WITH_POOL } from "../support/server.ts";
import { CLIENTS, failureOf, sandboxOf, sh, useE2b } from "./support.ts";

const { server, api, own, control, newKey } = useE2b(
  useServer({ env: { ...WITH_POOL, CORRAL_SLEEP_AFTER_MS: "1000" } }),
);

const stateOf = async (sandbox) => (await sandbox.getInfo()).state;
const secondsLeft = async (sandbox) => Math.round(((await sandbox.getInfo()).endAt - Date.now()) / 10_000) * 10;
const idsOf = (sandboxes) => sandboxes.map(({ sandboxId }) => sandboxId);

describe.each(CLIENTS)("$name", ({ e2b }) => {
  test("a sandbox is described, given time, and killed", async () => {
    const sandbox = await sandboxOf(e2b, { metadata: { team: "a" } });
    const { sandboxId } = sandbox;
    expect(await sandbox.getInfo()).toMatchObject({
      ...{ sandboxId, templateId: "base", state: "running", metadata: { team: "a" }, cpuCount: 2, memoryMB: 4096 },
      lifecycle: { onTimeout: "kill", autoResume: false },
    });
    expect(await sandbox.isRunning()).toBe(true);
    expect(await secondsLeft(sandbox)).toBe(300);
    await sandbox.setTimeout(100_000);
    expect(await secondsLeft(sandbox)).toBe(100);
    await e2b.Sandbox.connect(sandboxId, { timeoutMs: 50_000 });
    expect(await secondsLeft(sandbox)).toBe(100);
    await e2b.Sandbox.connect(sandboxId, { timeoutMs: 500_000 });
    expect(await secondsLeft(sandbox)).toBe(500);

    expect([await sandbox.kill(), await sandbox.kill(), await e2b.Sandbox.kill("unheardof")]).toEqual([
      true,
      false,
      false,
    ]);
    for (const method of ["getInfo", "connect", "pause", "getMetrics", "createSnapshot", "fork"]) {
      await expect(sandbox[method](), method).rejects.toThrow(e2b.SandboxNotFoundError);
    }
    await expect(sandbox.setTimeout(5000)).rejects.toThrow(e2b.SandboxNotFoundError);
  });

  test("a pause keeps processes, unless only files are asked for", async () => {
    const sandbox = await sandboxOf(e2b);
    const running = await sandbox.commands.run("echo kept > note; exec sleep 100", { background: true });
    await expect.poll(() => sandbox.files.exists("note")).toBe(true);
    expect([await sandbox.pause(), await sandbox.pause()]).toEqual([true, false]);
    expect([await stateOf(sandbox), await sandbox.isRunning()]).toEqual(["paused", false]);
    await expect(running.wait()).rejects.toThrow(e2b.TimeoutError);
    await expect(sandbox.files.read("note")).rejects.toThrow(/was not found running.*is paused/);
    await sandbox.connect({ timeoutMs: 60_000 });
    expect(await secondsLeft(sandbox)).toBe(60);
    expect(await sandbox.commands.list()).toMatchObject([{ pid: running.pid }]);

    await sandbox.pause({ keepMemory: false });
    expect((await control("GET", `/sandboxes/${sandbox.sandboxId}`)).body).toMatchObject({
      state: "paused",
      pauseMode: "filesystem",
    });
    await sandbox.connect();
    expect([await sandbox.commands.list(), await sandbox.files.read("note")]).toEqual([[], "kept\n"]);
  });

  test("a list is filtered and paged", async () => {
    const { apiKey } = await newKey();
    const labels = { "a b": "c&d=%25+é" };
    const [first, second, third] = [
      await sandboxOf(e2b, { apiKey, metadata: labels }),
      await sandboxOf(e2b, { apiKey }),
      await sandboxOf(e2b, { apiKey, metadata: { ...labels, more: "1" } }),
    ];
    await first.pause();
    const found = async (query) => idsOf(await e2b.Sandbox.list({ apiKey, query }).nextItems());
    expect(await found({})).toEqual(idsOf([third, second, first]));
    expect(await found({ metadata: labels })).toEqual(idsOf([third, first]));
    expect(await found({ metadata: labels, state: ["paused"] })).toEqual(idsOf([first]));
    expect(await found({ state: ["running"] })).toEqual(idsOf([third, second]));
    expect(await found({ template: "other" })).toEqual([]);
    expect(await found({ template: "base", startedAfter: (await second.getInfo()).startedAt })).toEqual(
      idsOf([third, second]),
    );

    const pages = e2b.Sandbox.list({ apiKey, limit: 2, order: "asc" });
    expect([idsOf(await pages.nextItems()), pages.hasNext]).toEqual([idsOf([first, second]), true]);
    expect([idsOf(await pages.nextItems()), pages.hasNext]).toEqual([idsOf([third]), false]);
    const oldRoute = await control("GET", "/sandboxes", undefined, { "x-api-key": apiKey });
    expect(oldRoute.body.map(({ sandboxID }) => sandboxID)).toEqual(idsOf([third, second]));

    await expect(e2b.Sandbox.connect(first.sandboxId)).rejects.toThrow(e2b.SandboxNotFoundError);
    expect(await e2b.Sandbox.kill(first.sandboxId)).toBe(false);
  });

  test("a snapshot is a template, and one of the same name replaces it", async () => {
    const sandbox = await sandboxOf(e2b, { envs: { KEPT: "yes" } });
    await sandbox.files.write("/tmp/state", "1");
    const unnamed = await sandbox.createSnapshot();
    await sandbox.createSnapshot({ name: "Mine:v1.2" });
    await sandbox.files.write("/tmp/state", "2", { metadata: { at: "2" } });
    const named = await sandbox.createSnapshot({ name: "mine:v1.2" });
    expect(named).toEqual({ snapshotId: "mine:v1.2", names: ["mine:v1.2"] });
    const pages = sandbox.listSnapshots({ limit: 1 });
    expect([await pages.nextItems(), await pages.nextItems(), pages.hasNext]).toEqual([[named], [unnamed], false]);
    expect(await e2b.Sandbox.listSnapshots({ name: "mine" }).nextItems()).toEqual([named]);

    const copy = await sandboxOf(e2b, { template: named.snapshotId });
    expect(await sh(copy, "echo $(cat /tmp/state) $KEPT $E2B_TEMPLATE_ID")).toBe("2 yes mine:v1.2");
    expect((await copy.files.getInfo("/tmp/state")).metadata).toEqual({ at: "2" });
    for (const { snapshotId } of [named, unnamed]) {
      expect([await e2b.Sandbox.deleteSnapshot(snapshotId), await e2b.Sandbox.deleteSnapshot(snapshotId)]).toEqual([
        true,
        false,
      ]);
    }
    await expect(e2b.Sandbox.create(named.snapshotId)).rejects.toThrow(e2b.SandboxError);
  });

  test("a bad key, a spent budget and a full quota each raise their class, at the first try", async () => {
    await expect(e2b.Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` })).rejects.toThrow(e2b.AuthenticationError);
    for (const [policy, raised, words] of [
      [{ monthly_limit_cents: 0 }, e2b.SandboxError, /402.*limit/],
      [{ max_call_cents: 0.0001 }, e2b.SandboxError, /402.*max_call_cents/],
      [{ max_sandboxes: 0 }, e2b.RateLimitError, /max_sandboxes/],
    ]) {
      const { api, apiKey } = await newKey(policy);
      const error = await failureOf(e2b.Sandbox.create({ apiKey }));
      expect(error).toBeInstanceOf(raised);
      expect(error.message).toMatch(words);
      expect(await api.history("?action=create_session")).toMatchObject([{ outcome: "refused" }]);
      expect(
        (await control("POST", "/v2/sandboxes", { templateID: "base" }, { "x-api-key": apiKey })).headers.get(
          "should-retry",
        ),
      ).toBe("false");
    }
  });
});

describe.concurrent("with time passing", () => {
  test("auto-sleep is invisible, and the timeout still fires", async ({ expect, onTestFinished }) => {
    const sandbox = await sandboxOf(e2b, {}, onTestFinished);
    const asleep = () => expect.poll(async () => (await own(sandbox).info()).state_reason).toBe("idle");
    await asleep();
    expect([await stateOf(sandbox), await sandbox.isRunning()]).toEqual(["running", true]);
    expect(idsOf(await e2b.Sandbox.list({ query: { state: ["running"] } }).nextItems())).toContain(sandbox.sandboxId);
    expect(await sh(sandbox, "echo awake")).toBe("awake");
    await asleep();
    await sandbox.setTimeout(1000);
    await expect.poll(async () => (await own(sandbox).info()).state_reason).toBe("expired");
    await expect(sandbox.getInfo()).rejects.toThrow(e2b.SandboxNotFoundError);
  });

  test("a timeout can pause, and a call can resume, in a fork too", async ({ expect, onTestFinished }) => {
    const parent = await sandboxOf(e2b, { lifecycle: { onTimeout: "pause", autoResume: true } }, onTestFinished);
    await parent.files.write("/tmp/memory", "kept");
    const [sandbox] = await parent.fork({ timeoutMs: 1000 });
    await expect.poll(async () => (await own(sandbox).info()).state_reason).toBe("timeout");
    expect([await sandbox.isRunning(), await stateOf(sandbox)]).toEqual([false, "paused"]);
    expect(await Promise.all([sandbox.files.read("/tmp/memory"), sh(sandbox, "echo up")])).toEqual(["kept", "up"]);
    expect(await secondsLeft(sandbox)).toBe(300);
    await sandbox.pause();
    expect(await (await fetch(await sandbox.downloadUrl("/tmp/memory"))).text()).toBe("kept");
    expect(await api.history(`?sandbox_id=${sandbox.sandboxId}&action=resume`)).toMatchObject([
      { detail: "automatic" },
      {},
    ]);
    await sandbox.pause({ mode: "filesystem" });
    await expect(sandbox.commands.run("true")).rejects.toThrow(e2b.SandboxNotRunningError);
    await sandbox.kill();
  });

  test("a timeout can keep only the files", async ({ expect, onTestFinished }) => {
    const lifecycle = { onTimeout: { action: "pause", mode: "filesystem" } };
    const sandbox = await sandboxOf(e2b, { lifecycle }, onTestFinished);
    await sh(sandbox, "touch file /tmp/file");
    await sandbox.setTimeout(0);
    await expect.poll(async () => (await own(sandbox).info()).memory).toBe("none");
    await sandbox.connect();
    expect([await sandbox.files.exists("file"), await sandbox.files.exists("/tmp/file")]).toEqual([true, false]);
  });

  test("metrics show what the sandbox uses", async ({ expect, onTestFinished }) => {
    const sandbox = await sandboxOf(e2b, {}, onTestFinished);
    const [first] = await sandbox.getMetrics();
    expect(first).toMatchObject({ cpuCount: 2, memTotal: 4096 * 2 ** 20, diskTotal: 10_240 * 2 ** 20 });
    await sh(sandbox, "head -c 60M /dev/zero > /tmp/memory; head -c 20M /dev/zero > disk; sync disk");
    const latest = async () => (await sandbox.getMetrics({ start: first.timestamp })).at(-1);
    await expect.poll(async () => (await latest())?.diskUsed - first.diskUsed).toBeGreaterThan(19 * 2 ** 20);
    expect((await latest()).memUsed - first.memUsed).toBeGreaterThan(50 * 2 ** 20);
    expect((await sandbox.getMetrics()).some(({ cpuUsedPct }) => cpuUsedPct > 0.1 && cpuUsedPct <= 100)).toBe(true);
    expect(await sandbox.getMetrics({ end: new Date(1000) })).toEqual([]);
    const { body } = await control("GET", `/sandboxes/metrics?sandbox_ids=${sandbox.sandboxId},gone`);
    expect(Object.keys(body.sandboxes)).toEqual([sandbox.sandboxId]);
  });
});

test("forks have their parent's memory, and tokens of their own", async () => {
  const parent = await sandboxOf(e2b, { metadata: { line: "a" }, allowInternetAccess: false });
  await parent.files.write("/tmp/n", "1");
  const forks = await parent.fork({ count: 2, timeoutMs: 40_000 });
  await forks[0].files.write("/tmp/n", "2");
  expect(await Promise.all([parent, ...forks].map(({ files }) => files.read("/tmp/n")))).toEqual(["1", "2", "1"]);
  expect(new Set([parent, ...forks].map((each) => each.envdAccessToken)).size).toBe(3);
  expect(await forks[1].getInfo()).toMatchObject({ metadata: { line: "a" }, allowInternetAccess: false });
  expect(await secondsLeft(forks[1])).toBe(40);

  await forks[1].pause();
  await forks[1].connect({ onResume: "reboot" });
  expect(await forks[1].files.exists("/tmp/n")).toBe(false);
  for (const fork of forks) await fork.kill();
});

test("a template of Corral's gives its user and folder to calls that name none", async () => {
  const steps = [
    { type: "user", user: "root" },
    { type: "workdir", path: "/srv" },
  ];
  await new Corral({ url: server.url, apiKey: server.key }).templates.build("rooted:v1", { steps, network: "none" });
  const sandbox = await sandboxOf(e2b, { template: "rooted:v1" });
  expect(await sh(sandbox, "ln -s /etc ~/link; echo $(whoami) $PWD $E2B_TEMPLATE_ID")).toBe("root /srv rooted:v1");
  expect((await sandbox.files.write("note", "x")).path).toBe("/root/note");
  expect(await sandbox.files.makeDir("link")).toBe(false);
  expect((await control("DELETE", "/templates/rooted%3Av1")).status).toBe(204);
  await expect(e2b.Sandbox.create("rooted:v1")).rejects.toThrow(/404/);
});

test("a create with an idempotency key happens once", async () => {
  const options = { idempotencyKey: "once-only-please" };
  const [first, twin] = await Promise.all([sandboxOf(e2b, options), e2b.Sandbox.create(options)]);
  expect([twin.sandboxId, twin.envdAccessToken]).toEqual([first.sandboxId, first.envdAccessToken]);
  const other = await control(
    "POST",
    "/v2/sandboxes",
    { templateID: "base", timeout: 9 },
    { "idempotency-key": options.idempotencyKey },
  );
  expect(other.body).toMatchObject({ code: 409, error_code: "idempotency_request_mismatch" });
});

test("the key's limits stand in for those that a client cannot state", async () => {
  const { api, apiKey } = await newKey({
    max_call_cents: 7,
    max_lifetime_ms: 60_000,
    network: { allow: ["example.com"] },
  });
  const sandbox = await sandboxOf(e2b, { apiKey });
  const info = await api.ok("GET", `/sandboxes/${sandbox.sandboxId}`);
  expect(info).toMatchObject({ max_cost_cents: 7, network: { allow: ["example.com"] } });
  await sandbox.connect();
  expect(await secondsLeft(sandbox)).toBe(60);
  await expect(sandbox.setTimeout(90_000)).rejects.toThrow(/403.*may live 60000 ms/);
  await expect(sandbox.updateNetwork({ allowOut: ["example.org"], denyOut: [e2b.ALL_TRAFFIC] })).rejects.toThrow(
    /may not open example.org/,
  );
});

test("a key's rate refuses no pause and no kill, and its rotation ends its tokens", async () => {
  const { api, apiKey } = await newKey({ max_requests_per_minute: 1 });
  const owner = new api.constructor(server, "ownerKey");
  const sandbox = await e2b.Sandbox.create({ apiKey, retries: 0 });
  await expect(sandbox.getInfo()).rejects.toThrow(e2b.RateLimitError);
  await expect(sandbox.files.list(".")).rejects.toThrow(e2b.RateLimitError);
  expect(await sandbox.pause()).toBe(true);
  const { data } = await owner.ok("POST", `/keys/${api.name}/rotate`);
  await expect(sandbox.files.list(".")).rejects.toThrow(e2b.AuthenticationError);
  expect(await sandbox.kill({ apiKey: data.key })).toBe(true);
});

test("the routes that only the oldest clients use still work, as do the logs", async () => {
  const sandbox = await sandboxOf(e2b, { timeoutMs: 20_000 });
  const path = `/sandboxes/${sandbox.sandboxId}`;
  expect((await control("POST", `${path}/refreshes`, { duration: 70 })).status).toBe(204);
  expect(await secondsLeft(sandbox)).toBe(70);
  expect((await control("POST", `${path}/resume`, {})).status).toBe(409);
  await sandbox.pause();
  expect((await control("POST", `${path}/timeout`, { timeout: 5 })).status).toBe(404);
  expect((await control("POST", `${path}/resume`, { timeout: 30 })).status).toBe(201);
  await failureOf(sandbox.files.read("missing"));
  await sandbox.kill();

  const actions = async (query) =>
    (await control("GET", `/v2${path}/logs?${query}`)).body.logs.map(({ fields }) => fields.action);
  expect(await actions("")).toEqual(["create_session", "update", "pause", "resume", "file-read", "close"]);
  expect(await actions("direction=backward&limit=1")).toEqual(["close"]);
  expect(await actions("level=error&search=missing")).toEqual(["file-read"]);
});

test("what is not supported is refused by name, and starts nothing", async () => {
  const before = await api.history("?action=create_session");
  const refused = {
    iam: { iam: { tokens: { t: { audience: "a", tokenType: "JWT-SVID" } } } },
    mcp: { mcp: {} },
    egressProxy: { network: { egressProxy: { address: "proxy.example.com:1080" } } },
    dnsServers: { network: { dnsServers: ["192.0.2.1"] } },
  };
  for (const [name, options] of Object.entries(refused)) {
    await expect(e2b.Sandbox.create(options)).rejects.toThrow(new RegExp(`${name}: is not supported`));
  }
  expect((await control("POST", "/v2/sandboxes", { templateID: "base", novelty: 1 })).body.message).toContain(
    'unknown field "novelty"',
  );
  expect(await api.history("?action=create_session")).toEqual(before);
  expect(await control("GET", "/teams")).toMatchObject({
    status: 501,
    body: { message: expect.stringContaining("GET /teams") },
  });
});
