import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import { act } from "../state/task.ts";
import { Api } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { build, tryBuild } from "./support.ts";

const server = useServer({
  env: {
    CORRAL_POOL_MAX_SIZE: "3",
    CORRAL_POOL_MEMORY_MIB: "400",
    CORRAL_PRICES_SLICE_MS: "1000",
  },
});
const api = new Api(server);
const poolReady = async () => (await api.ok("GET", "/health")).pool_ready;

/** It holds `mib` of memory, and answers with a number that it drew as it started. */
const serverHolding = (mib: number) => ({
  start_command: [
    ...["python3", "-uc"],
    `import os, socket, time
held, drawn = b"x" * (${mib} << 20), os.urandom(8).hex()
print("loading"); time.sleep(0.5)
listener = socket.create_server(("127.0.0.1", 8000))
while True:
    with listener.accept()[0] as client: client.sendall(drawn.encode())`,
  ],
  ready_command: "cat < /dev/tcp/127.0.0.1/8000",
});
const ask = (box) => box.sh("cat < /dev/tcp/127.0.0.1/8000");

beforeAll(async () => {
  expect((await build(api, { name: "warm", memory_mib: 1024, ...serverHolding(1) })).log).toContain("loading");
});

test("a build's own sandboxes are not demand, so none like them is kept ready", async () => {
  await sleep(1500);
  expect(await poolReady()).toBe(0);
});

test("sandboxes start from the warmed memory, and another shape runs the start command before it is returned", async () => {
  const [one, two] = [await api.sandbox({ template: "warm" }), await api.sandbox({ template: "warm" })];
  const drawn = await ask(one);
  expect(await ask(two)).toBe(drawn);
  expect(await one.info()).toMatchObject({ memory_mib: 1024, origin: null, crashes: 0 });
  expect(await ask(await api.sandbox({ template: "warm", memory_mib: 512 }))).not.toBe(drawn);

  await act(one, "stop");
  await act(one, "start");
  await until(
    async () => (await one.exec("cat < /dev/tcp/127.0.0.1/8000")).exit_code === 0,
    "the service to come back",
  );
  expect(await ask(one)).not.toBe(drawn);
});

test("a start command that only waits lets its sandbox sleep, and is there on waking", async () => {
  const box = await api.sandbox({ template: "warm", auto_sleep_ms: 1000 });
  const drawn = await ask(box);
  await until(async () => (await box.info()).state_reason === "idle", "sleep");
  expect(await ask(box)).toBe(drawn);
});

test("a template that is built from it starts its command too", async () => {
  await build(api, { name: "derived", from_template: "warm", steps: [{ type: "env", env: { A: "1" } }] });
  const box = await api.sandbox({ template: "derived" });
  expect([await ask(box), (await box.info()).memory_mib]).toEqual([expect.stringMatching(/^\w{16}$/), 1024]);
  await api.ok("DELETE", "/templates/derived");
});

test.each([
  [{ start_command: "echo broken >&2; exit 4" }, "start command exited with 4", "broken"],
  [
    { start_command: "sleep 600", ready_command: "echo not yet >&2; false", ready_timeout_ms: 1000 },
    "not yet",
    "START",
  ],
])("%j fails its build", async (request, message, log) => {
  const outcome = await tryBuild(api, { name: "unready", ...request });
  expect(outcome).toMatchObject({ message: expect.stringContaining(message), log: expect.stringContaining(log) });
});

test("a sandbox whose template does not start is closed", async () => {
  const agent = await api.withNewKey();
  await build(agent, { name: "picky", start_command: "[ $(nproc) = 2 ] && sleep 600" });
  const { message } = await agent.call("POST", "/sandboxes", { template: "picky", vcpus: 1 });
  expect(message).toContain("did not start");
  expect((await agent.ok("GET", "/sandboxes")).sandboxes).toEqual([]);
});

test("memory that cannot be saved leaves a template that starts cold, and says so", async () => {
  const start_command = "exec 3> held; rm held; touch /tmp/up; sleep 600";
  const { log } = await build(api, { name: "cold", start_command, ready_command: "test -e /tmp/up" });
  expect(log).toContain("no warmed memory");
  await (await api.sandbox({ template: "cold" })).sh("test -e /tmp/up");
  await api.ok("DELETE", "/templates/cold");
});

test("a build stops at its cap", async () => {
  const steps = [{ type: "run", command: "while :; do :; done" }];
  const outcome = await tryBuild(api, { name: "dear", steps, max_cost_cents: 0.004 });
  expect(outcome).toMatchObject({ error: "over_max", cost_cents: expect.toSatisfy((cents) => cents <= 0.004) });
});

test("the pool follows demand, within its memory, and forgets what is no longer asked for", async () => {
  await build(api, { name: "large", ...serverHolding(250) });
  await server.restart({ CORRAL_POOL_REMEMBER_MS: "20000" });
  expect(await poolReady()).toBe(0);
  const burst = async (template, count) => {
    const boxes = await Promise.all(Array.from({ length: count }, () => api.create({ template })));
    const answers = await Promise.all(boxes.map(ask));
    await Promise.all(boxes.map((box) => box.close()));
    return new Set(answers);
  };

  const drawn = await burst("warm", 2);
  await until(async () => (await poolReady()) === 2, "two to be kept ready");
  expect(await burst("warm", 2)).toEqual(drawn);
  await api.ok("DELETE", "/templates/warm");
  expect(await poolReady()).toBe(0);

  await burst("large", 3);
  const counts = new Set();
  await until(
    async () => counts.add(await poolReady()).has(1) && (await poolReady()) === 0,
    "the pool to fill and empty",
  );
  expect(Math.max(...counts)).toBe(1);
});
