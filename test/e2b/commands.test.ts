import { setTimeout as sleep } from "node:timers/promises";
import * as e2b from "e2b";
import { beforeAll, describe, expect, test } from "vitest";
import { overHttp } from "../mcp/support.ts";
import { residentMib } from "../support/machine.ts";
import { CLIENTS, envdHeaders, failureOf, sandboxOf, sh, useE2b } from "./support.ts";

const { server, api, own } = useE2b();
const bytesOf = (text) => new TextEncoder().encode(text);

describe.each(CLIENTS)("$name", ({ e2b }) => {
  let sandbox;
  beforeAll(async () => {
    sandbox = await e2b.Sandbox.create({ envs: { OUTER: "sandbox", BOTH: "sandbox" } });
  });

  test("a command streams its output, and has its user, folder and variables", async () => {
    const seen = [];
    const result = await sandbox.commands.run(
      "echo $(whoami) $PWD $OUTER $BOTH $E2B_SANDBOX_ID $E2B_TEMPLATE_ID; echo é >&2",
      {
        envs: { BOTH: "command" },
        onStdout: (text) => void seen.push(text),
      },
    );
    const stdout = `user /home/user sandbox command ${sandbox.sandboxId} base\n`;
    expect(result).toMatchObject({ exitCode: 0, stdout, stderr: "é\n" });
    expect(seen.join("")).toBe(stdout);
    expect(await sh(sandbox, "echo $(whoami) $PWD", { user: "root", cwd: "/etc" })).toBe("root /etc");
  });

  test("it runs in a login shell, which keeps the PATH that it is given", async () => {
    await sandbox.files.write("/etc/profile.d/mine.sh", "SYSTEM=1", { user: "root" });
    await sh(sandbox, "echo MINE=2 >> ~/.profile");
    expect(await sh(sandbox, "echo $SYSTEM $MINE $PATH", { envs: { PATH: "/opt/bin:/usr/bin" } })).toBe(
      "1 2 /opt/bin:/usr/bin",
    );
  });

  test("failures raise the classes that they do on E2B", async () => {
    const failed = await failureOf(sandbox.commands.run("echo so far; exit 3"));
    expect(failed).toBeInstanceOf(e2b.CommandExitError);
    expect([failed.exitCode, failed.error, failed.stdout]).toEqual([3, "exit status 3", "so far\n"]);
    await expect(sandbox.commands.run("true", { cwd: "/nowhere" })).rejects.toThrow(e2b.InvalidArgumentError);
    await expect(sandbox.commands.run("echo \0")).rejects.toThrow(e2b.InvalidArgumentError);
    for (const user of ["nobody-here", "not a name"]) {
      await expect(sandbox.commands.run("true", { user })).rejects.toThrow(e2b.AuthenticationError);
    }
    await expect(sandbox.commands.connect(999_999)).rejects.toThrow(e2b.NotFoundError);
  });

  test("a timeout kills the command, and spares the server that it started", async () => {
    const running = await sandbox.commands.run("sleep 777 & wait", { background: true, timeoutMs: 4000 });
    await expect(running.wait()).rejects.toThrow(e2b.TimeoutError);
    await expect.poll(() => sandbox.commands.list()).toEqual([]);
    await sh(sandbox, "pkill -fx 'sleep 777'");
  });

  test("a command's output includes that of the children which outlive it", async () => {
    expect(await sh(sandbox, "(sleep 0.3; echo late) & echo early")).toBe("early\nlate");
    expect(await sh(sandbox, "sleep 100 >/dev/null 2>&1 & echo detached")).toBe("detached");
  });

  test("a background command is listed, fed, connected to and killed", async () => {
    const script = `cat # ${"long ".repeat(100)}`;
    const started = await sandbox.commands.run(script, {
      background: true,
      stdin: true,
      envs: { A: "b" },
      cwd: "/tmp",
    });
    const { pid } = started;
    expect(await sandbox.commands.list()).toEqual([
      { pid, cmd: "/bin/bash", args: ["-l", "-c", script], envs: { A: "b" }, cwd: "/tmp" },
    ]);
    await sandbox.commands.sendStdin(pid, "before\n");
    await expect.poll(() => started.stdout).toBe("before\n");
    await started.disconnect();

    const joined = await sandbox.commands.connect(pid);
    await sandbox.commands.sendStdin(pid, "after\n");
    await sandbox.commands.closeStdin(pid);
    expect(await joined.wait()).toMatchObject({ exitCode: 0, stdout: "after\n" });
    await expect(sandbox.commands.sendStdin(pid, "late")).rejects.toThrow(e2b.NotFoundError);

    const deaf = await sandbox.commands.run("sleep 100; echo never", { background: true });
    await expect(sandbox.commands.sendStdin(deaf.pid, "x")).rejects.toThrow(/stdin/);
    expect(await deaf.kill()).toBe(true);
    expect(await failureOf(deaf.wait())).toMatchObject({ exitCode: -1, error: "signal: killed" });
    expect(await deaf.kill()).toBe(false);
  });

  test("a terminal has its size, follows a resize, and can be joined", async () => {
    const shown = [];
    const onData = (bytes) => void shown.push(Buffer.from(bytes));
    const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData });
    await sandbox.pty.sendInput(terminal.pid, bytesOf("stty size\r"));
    await expect.poll(() => shown.join("")).toMatch(/user@sandbox.*30 100/s);
    await expect(sandbox.commands.closeStdin(terminal.pid)).rejects.toThrow(/Ctrl\+D/);
    await terminal.disconnect();

    const joined = await sandbox.pty.connect(terminal.pid, { onData });
    await sandbox.pty.resize(terminal.pid, { cols: 120, rows: 40 });
    await sandbox.pty.sendInput(terminal.pid, bytesOf("stty size; exit 0\r"));
    expect((await joined.wait()).exitCode).toBe(0);
    expect(shown.join("")).toContain("40 120");
  });

  test("killing the sandbox ends its commands as on E2B", async () => {
    const running = await sandbox.commands.run("sleep 100", { background: true });
    expect(await sandbox.kill()).toBe(true);
    const gone = e2b.SandboxNotRunningError ?? e2b.TimeoutError;
    await expect(running.wait()).rejects.toThrow(gone);
    await expect(sandbox.commands.run("true")).rejects.toThrow(e2b.SandboxNotRunningError ?? e2b.SandboxNotFoundError);
    await expect(sandbox.files.read("x")).rejects.toThrow(gone);
    await expect(sandbox.files.list(".")).rejects.toThrow(gone);
    expect(await sandbox.isRunning()).toBe(false);
  });
});

describe("one sandbox", () => {
  let sandbox;
  beforeAll(async () => {
    sandbox = await e2b.Sandbox.create();
  });

  async function stream(method, message, headers = {}) {
    const json = Buffer.from(JSON.stringify(message));
    const body = Buffer.concat([Buffer.from([0, 0, 0, json.length >> 8, json.length & 255]), json]);
    const all = { ...envdHeaders(sandbox), "content-type": "application/connect+json", ...headers };
    return fetch(`${server.url}/process.Process/${method}`, { method: "POST", headers: all, body });
  }

  test("input can be one stream, to a command or to a terminal", async () => {
    const counter = await sandbox.commands.run("wc -c", { background: true, stdin: true });
    const input = sandbox.commands.streamInput(counter.pid);
    for (let round = 0; round < 5; round++) await input.send(new Uint8Array(300_000));
    await input.close();
    await counter.closeStdin();
    expect((await counter.wait()).stdout).toBe("1500000\n");
    await expect(sandbox.commands.streamInput(counter.pid).close()).rejects.toThrow(e2b.NotFoundError);

    const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData() {} });
    const keys = sandbox.pty.streamInput(terminal.pid);
    await keys.send(bytesOf("exit 7\r"));
    expect((await failureOf(terminal.wait())).exitCode).toBe(7);
    await keys.close();
  });

  test("a command can be chosen by its tag, and a quiet stream is kept alive", async () => {
    const process = { cmd: "sleep", args: ["100"] };
    const response = await stream("Start", { process, tag: "napper" }, { "keepalive-ping-interval": "1" });
    const seen = [];
    const reading = response.body.pipeTo(new WritableStream({ write: (bytes) => void seen.push(Buffer.from(bytes)) }));
    await expect.poll(() => seen.join("")).toMatch(/"start".*"keepalive"/s);
    const signal = JSON.stringify({ process: { tag: "napper" }, signal: "SIGNAL_SIGTERM" });
    const headers = { ...envdHeaders(sandbox), "content-type": "application/json" };
    await fetch(`${server.url}/process.Process/SendSignal`, { method: "POST", headers, body: signal });
    await reading;
    expect(seen.join("")).toContain('"exitCode":-1,"exited":false,"status":"signal: terminated"');
  });

  test("a reader that does not read holds the command up, and the server does not swell", async () => {
    const beforeMib = residentMib(server.child.pid);
    const response = await stream("Start", { process: { cmd: "yes", args: ["flood"] } });
    const written = () => sh(sandbox, "grep wchar /proc/$(pgrep -x yes)/io");
    const isStill = async () => (await written()) === (await sleep(300).then(written));
    await expect.poll(isStill).toBe(true);
    expect(residentMib(server.child.pid) - beforeMib).toBeLessThan(100);
    await response.body.cancel();
    await sh(sandbox, "pkill -x yes");
  });

  test("a command too large to list whole is still listed", async () => {
    const envs = { A: "a".repeat(100_000), B: "b".repeat(100_000) };
    const running = await sandbox.commands.run("sleep 100", { background: true, envs });
    expect(await sandbox.commands.list()).toMatchObject([{ pid: running.pid, args: ["-l", "-c", "sleep 100"] }]);
    await running.kill();
  });

  test("commands and file calls are in the key's history", async () => {
    await sh(sandbox, "echo for the record");
    await sandbox.files.write("noted", "x");
    expect((await api.history(`?sandbox_id=${sandbox.sandboxId}&limit=2`)).reverse()).toMatchObject([
      { action: "session", detail: "echo for the record" },
      { action: "file-write", detail: "noted" },
    ]);
    expect(await own(sandbox).info()).toMatchObject({ billing: "session", network: "public" });
  });
});

test("an action costs the same over REST, MCP and E2B", async () => {
  const agent = await overHttp(server);
  const lifetime_ms = 600_000;
  const routes = {
    rest: {
      create: async () => (await api.create({ lifetime_ms })).id,
      run: (id) => api.ok("POST", `/sandboxes/${id}/exec`, { command: "true" }),
      close: (id) => api.ok("DELETE", `/sandboxes/${id}`),
    },
    mcp: {
      create: async () => (await agent.data("create_sandbox", { lifetime_ms, network: "none" })).sandbox_id,
      run: (sandbox_id) => agent.data("run_command", { sandbox_id, command: "true" }),
      close: (sandbox_id) => agent.data("close_sandbox", { sandbox_id }),
    },
    e2b: {
      create: async () => (await e2b.Sandbox.create({ timeoutMs: lifetime_ms })).sandboxId,
      run: async (id) => sh(await e2b.Sandbox.connect(id, { timeoutMs: 1000 }), "true"),
      close: (id) => e2b.Sandbox.kill(id),
    },
  };
  const quote = { service: "local", action: "create_session", params: { lifetime_ms } };
  const { price_cents } = await api.ok("POST", "/quote", quote);
  expect(price_cents).toBeGreaterThan(0);
  for (const [name, route] of Object.entries(routes)) {
    async function billOf(id, column) {
      await route.run(id);
      await route.close(id);
      return (await api.history(`?sandbox_id=${id}`)).reverse().map((entry) => `${entry.action} ${entry[column]}`);
    }
    // What a session is charged depends on time, so its quotes are compared.
    const ofSession = await billOf(await route.create(), "price_cents");
    expect(ofSession, name).toEqual([`create_session ${price_cents}`, "session 0", "close 0"]);
    // E2B's clients cannot create a one-off, but can use one.
    const ofOneOff = await billOf((await api.create({ billing: "one_off" })).id, "charged_cents");
    expect(ofOneOff, name).toEqual(["sandbox-create 3", "sandbox-exec 1", "sandbox-terminate 1"]);
  }
});

test("a background command outlives a crash of the server, and is copied by a fork", async () => {
  const sandbox = await sandboxOf(e2b);
  const started = await sandbox.commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
  await server.crash();
  await expect(started.wait()).rejects.toThrow();
  await server.start();
  const [copy] = await sandbox.fork();
  for (const each of [sandbox, copy]) {
    expect(await each.commands.list()).toMatchObject([{ pid: started.pid, args: ["-l", "-c", "cat"] }]);
    const joined = await each.commands.connect(started.pid);
    await joined.sendStdin(each.sandboxId);
    await joined.closeStdin();
    expect((await joined.wait()).stdout).toBe(each.sandboxId);
  }
});
