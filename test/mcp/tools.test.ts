import { describe, expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { EVERY_BYTE, sequence } from "../support/bytes.ts";
import { useServer } from "../support/server.ts";
import { overHttp, overStdio, REVISIONS } from "./support.ts";

const server = useServer({ env: { CORRAL_PRICES_SLICE_MS: "2000" } });
const owner = new Api(server, "ownerKey");
const WAYS = REVISIONS.flatMap((revision) => [
  ["HTTP", revision, overHttp],
  ["stdio", revision, overStdio],
]);
const COUNT_SLEEPERS = "cat /proc/[0-9]*/comm | grep -cx sleep || true";

const keyWith = async (name, policy) => (await owner.ok("POST", "/keys", { name, ...policy })).data.key;

describe.each(WAYS)("over %s in %s", (transport, revision, connect) => {
  test("a sandbox is priced, bought, used and closed, and each reply has the charge and the budget", async () => {
    const agent = await connect(server, { revision });
    const names = (await agent.client.listTools()).tools.map(({ name }) => name);
    expect(names).toContain("run_command");
    expect(names.includes("upload_project")).toBe(transport === "stdio");
    expect(agent.client.getInstructions()).toContain("close_sandbox");
    expect(await agent.data("list_services")).toMatchObject({ services: [{ service: "local" }] });
    expect(await agent.data("quote", { action: "sandbox-create" })).toMatchObject({ price_cents: 3 });

    const before = (await agent.data("get_account")).remaining_cents;
    const left = (spentCents) => expect.closeTo(before - spentCents, 4);
    const created = await agent.call("buy", { action: "sandbox-create", max_cost_cents: 3 });
    expect(created).toMatchObject({ ok: true, charged_cents: 3, remaining_cents: left(4) });
    const { sandbox_id } = created.data;
    await agent.data("write_file", { sandbox_id, path: "a/b.py", content: "print(6 * int(input()))" });
    expect(await agent.call("run_command", { sandbox_id, command: "python3 a/b.py", stdin: "7" })).toMatchObject({
      data: { running: false, exit_code: 0, stdout: "42\n", truncated: false },
      charged_cents: 1,
      remaining_cents: left(5),
    });
    expect((await agent.data("list_sandboxes")).sandboxes).toMatchObject([{ sandbox_id }]);
    expect(await agent.call("close_sandbox", { sandbox_id })).toMatchObject({
      data: { state: "ended", cost_cents: 5 },
      remaining_cents: left(5),
    });
    expect(await agent.call("run_command", { sandbox_id, command: "true" })).toMatchObject({ error: "sandbox_ended" });
    await expect(agent.call("no_such_tool")).rejects.toMatchObject({
      code: -32602,
      message: expect.stringMatching(/Use one of/),
    });
    expect(agent.errors).toEqual([]);
  });

  test("cancelling a command kills all that it started, and cancelling a wait does not", async () => {
    const box = await (await connect(server, { revision })).sandbox();
    const { process_id } = await box.data("run_command", { command: "sleep 600", wait_ms: 0 });
    const cancel = new AbortController();
    const calls = Promise.allSettled([
      box.call("wait_command", { process_id }, { signal: cancel.signal }),
      box.call("run_command", { command: "setsid sleep 600 & sleep 600; :" }, { signal: cancel.signal }),
    ]);
    await expect.poll(() => box.sh(COUNT_SLEEPERS)).toBe("3\n");
    cancel.abort();
    expect(await calls).toMatchObject([{ status: "rejected" }, { status: "rejected" }]);
    await expect.poll(() => box.sh(COUNT_SLEEPERS)).toBe("1\n");
    expect(await box.data("wait_command", { process_id, wait_ms: 0 })).toMatchObject({ running: true });
  });
});

test("one client's cancellation leaves alone another's request of the same id", async () => {
  const { sandbox_id, sh } = await (await overHttp(server)).sandbox();
  const [first, second] = await Promise.all([0, 1].map(() => overHttp(server, { revision: REVISIONS[0] })));
  const cancel = new AbortController();
  const cancelled = first.call("run_command", { sandbox_id, command: "sleep 600" }, { signal: cancel.signal });
  await expect.poll(() => sh(COUNT_SLEEPERS)).toBe("1\n");
  const kept = second.data("run_command", { sandbox_id, command: "mkfifo go; cat go" });
  await sh("until [ -p go ]; do read -t 0.05 <> <(:); done; true");
  cancel.abort();
  await expect(cancelled).rejects.toThrow();
  await expect.poll(() => sh(COUNT_SLEEPERS)).toBe("0\n");
  await sh("echo on > go");
  expect(await kept).toMatchObject({ exit_code: 0, stdout: "on\n" });
});

test("a long command is polled by offset, with no character split, and can be killed", async () => {
  const box = await (await overHttp(server)).sandbox();
  const command = String.raw`mkfifo go; printf 'one \xc3'; cat go; printf '\xa9 two'; sleep 600`;
  const first = await box.data("run_command", { command, wait_ms: 3000 });
  expect(first).toMatchObject({
    running: true,
    exit_code: null,
    stdout: "one ",
    message: expect.stringMatching(/wait_command/),
  });
  await box.sh(": > go");
  const { process_id, stdout_offset } = first;
  const second = await box.data("wait_command", { process_id, stdout_offset, wait_ms: 3000 });
  expect(second).toMatchObject({ running: true, stdout: "é two", stdout_offset: 10 });
  const killed = await box.data("wait_command", { process_id, stdout_offset: 10, kill: true });
  expect(killed).toMatchObject({ running: false, signal: "SIGKILL", stdout: "" });
  expect(await box.call("wait_command", { process_id: "0".repeat(12) })).toMatchObject({ error: "process_not_found" });
  expect(await box.data("run_command", { command: "sleep 9", timeout_ms: 50 })).toMatchObject({ timed_out: true });
});

test("long output keeps its head and tail on every route, and its middle can be read again", async () => {
  const agent = await overHttp(server);
  const { sandbox_id, data } = await agent.sandbox();
  const params = { sandbox_id, command: "seq 100000" };
  const whole = sequence(100_000);
  const expected = `${whole.slice(0, 8192)}\n[${whole.length - 16_384} bytes left out, from offset 8192]\n${whole.slice(-8192)}`;
  const ran = await data("run_command", params);
  const bought = await agent.data("buy", { action: "session", params });
  const boughtWithFiles = await agent.data("buy", { action: "session", params: { ...params, files: { a: "b" } } });
  for (const result of [ran, bought, boughtWithFiles])
    expect(result).toMatchObject({ stdout: expected, truncated: true });
  const rest = await data("wait_command", {
    process_id: ran.process_id,
    stdout_offset: 8192,
    max_output_bytes: 2 ** 20,
  });
  expect(rest.stdout === whole.slice(8192)).toBe(true);
});

test("a session reaches the registries that its key allows, and a refusal is shown", async () => {
  const networkFor = async (key) => {
    const agent = await overHttp(server, { key });
    const { sandbox_id, billing, network } = await agent.data("create_sandbox");
    await agent.data("close_sandbox", { sandbox_id });
    expect(billing).toBe("session");
    return network;
  };
  expect(await networkFor(server.key)).toEqual({ allow: ["npm", "pypi", "apt"] });
  expect(await networkFor(await keyWith("npm-only", { network: { allow: ["npm"] } }))).toEqual({ allow: ["npm"] });
  expect(await networkFor(await keyWith("offline", { network: "none" }))).toBe("none");

  const box = await (await overHttp(server)).sandbox();
  const { refused } = await box.data("run_command", { command: "getent hosts nowhere.test" });
  expect(refused).toMatchObject([{ host: "nowhere.test", rule: "none" }]);
  expect((await box.data("run_command", { command: "true" })).refused).toEqual([]);
  expect((await box.data("update_sandbox", { network: { allow: ["npm"] } })).network).toEqual({ allow: ["npm"] });
});

test("an idempotency key makes a create and a command happen once", async () => {
  const agent = await overHttp(server);
  const purchase = { action: "sandbox-create", max_cost_cents: 3, idempotency_key: "create-1" };
  const created = await agent.call("buy", purchase);
  expect(await agent.call("buy", purchase)).toEqual({ ...created, replayed: true });
  const { sandbox_id } = created.data;
  const command = { sandbox_id, command: "cat >> log; cat log", stdin: "once", idempotency_key: "run-1" };
  const ran = await agent.call("run_command", command);
  expect(ran).toMatchObject({ data: { stdout: "once" }, charged_cents: 1 });
  expect(await agent.call("run_command", command)).toEqual({ ...ran, replayed: true });
  expect((await agent.data("close_sandbox", { sandbox_id })).cost_cents).toBe(5);
});

test("a command with an idempotency key outlives a lost call, and a repeat has its result", async () => {
  const box = await (await overHttp(server)).sandbox();
  const command = { command: "mkfifo go; cat go", idempotency_key: "lost" };
  const lose = new AbortController();
  const lost = box.call("run_command", command, { signal: lose.signal });
  await expect.poll(() => box.sh("ls")).toBe("go\n");
  lose.abort();
  await expect(lost).rejects.toThrow();
  await box.sh("sleep 0.2; echo on > go");
  expect(await box.data("run_command", command)).toMatchObject({ exit_code: 0, stdout: "on\n" });
});

test("a command whose session pauses for budget keeps its output, and goes on once the cap is raised", async () => {
  const agent = await overHttp(server);
  const { minimum_cents } = await agent.data("quote", { action: "create_session" });
  const box = await agent.sandbox({ network: "none", max_cost_cents: minimum_cents * 2 });
  const paused = await box.data("run_command", { command: "echo one; until [ -e go ]; do :; done; echo two" });
  expect(paused).toMatchObject({ running: true, stdout: "one\n", message: expect.stringMatching(/paused/) });
  await box.data("update_sandbox", { max_cost_cents: 5 });
  await box.sh(": > go");
  const { process_id, stdout_offset } = paused;
  expect(await box.data("wait_command", { process_id, stdout_offset })).toMatchObject({
    exit_code: 0,
    stdout: "two\n",
  });
});

test("a key's rate never costs it the output of a command that ran", async () => {
  const agent = await overHttp(server, { key: await keyWith("slow", { max_requests_per_minute: 3 }) });
  const box = await agent.sandbox();
  expect(await box.sh("echo hello")).toBe("hello\n");
  expect(await box.call("run_command", { command: "true" })).toMatchObject({ error: "rate_limited" });
});

test("files are read in pages, as text or as bytes, and folders are listed", async () => {
  const box = await (await overHttp(server)).sandbox();
  const content = Buffer.from(EVERY_BYTE).toString("base64");
  await box.data("write_file", { path: "d/bytes", content, encoding: "base64" });
  await box.data("write_file", { path: "d/text", content: "abcédef" });
  expect(await box.data("read_file", { path: "d/bytes" })).toEqual({ content, encoding: "base64", next_offset: null });
  expect(await box.data("read_file", { path: "d/text", max_bytes: 4 })).toMatchObject({
    content: "abc",
    next_offset: 3,
  });
  expect(await box.data("read_file", { path: "d/text", offset: 3 })).toMatchObject({
    content: "édef",
    next_offset: null,
  });
  expect((await box.data("read_file", { path: "d" })).entries).toMatchObject([{ name: "bytes" }, { name: "text" }]);
  await box.sh("truncate -s 1G huge");
  expect((await box.data("read_file", { path: "huge" })).next_offset).toBe(32_768);
  expect(await box.call("read_file", { path: "missing" })).toMatchObject({ error: "file_not_found" });
});

test("a refusal is an error result with Corral's code, and costs nothing", async () => {
  const agent = await overHttp(server, { key: await keyWith("poor", { monthly_limit_cents: 2 }) });
  const { sandbox_id } = await (await overHttp(server)).sandbox();
  const refusals = [
    ["buy", { action: "sandbox-create" }, { error: "max_cost_required", price_cents: 3 }],
    ["buy", { action: "sandbox-create", max_cost_cents: 1 }, { error: "over_max", price_cents: 3 }],
    ["buy", { action: "sandbox-create", max_cost_cents: 9 }, { error: "monthly_limit" }],
    ["buy", { action: "dance" }, { error: "unknown_action" }],
    ["buy", { service: "elsewhere", action: "session", params: { sandbox_id, command: "true" } }, { ok: false }],
    ["run_command", { sandbox_id, command: "true" }, { error: "sandbox_not_found" }],
    [
      "run_command",
      { sandbox_id, cmd: "true" },
      { error: "invalid_request", message: expect.stringMatching(/"cmd".*input schema/) },
    ],
    ["write_file", { sandbox_id, path: "a", content: "?", encoding: "base64" }, { error: "invalid_request" }],
  ];
  for (const [tool, args, expected] of refusals) {
    expect(await agent.call(tool, args)).toMatchObject({ ...expected, remaining_cents: 2 });
  }
});

test("an agent pauses, snapshots, rolls back and forks a sandbox", async () => {
  const agent = await overHttp(server);
  const box = await agent.sandbox();
  await box.sh("echo first > /tmp/n");
  expect(await box.data("snapshots", { action: "take", snapshot: "first" })).toMatchObject({ has_memory: true });
  await box.sh("echo second > /tmp/n");
  expect(await box.data("set_sandbox_state", { action: "pause" })).toMatchObject({ state: "paused" });
  expect(await box.call("run_command", { command: "true" })).toMatchObject({ error: "sandbox_paused" });
  await box.data("set_sandbox_state", { action: "resume" });

  const [{ sandbox_id }] = (await box.data("fork_sandbox", { max_cost_cents: 1 })).sandboxes;
  await box.data("snapshots", { action: "rollback", snapshot: "first" });
  expect(await agent.data("run_command", { sandbox_id, command: "cat /tmp/n" })).toMatchObject({ stdout: "second\n" });
  await agent.data("close_sandbox", { sandbox_id });
  const fromSnapshot = await agent.sandbox({ snapshot: "first" });
  expect([await box.sh("cat /tmp/n"), await fromSnapshot.sh("cat /tmp/n")]).toEqual(["first\n", "first\n"]);

  expect(await agent.call("snapshots", { action: "rollback", snapshot: "first" })).toMatchObject({
    error: "invalid_request",
    message: expect.stringContaining("sandbox_id"),
  });
  await agent.data("snapshots", { action: "remove", snapshot: "first" });
  expect((await agent.data("snapshots", { action: "list" })).snapshots).toEqual([]);
});
