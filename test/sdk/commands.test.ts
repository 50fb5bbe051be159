import { randomBytes } from "node:crypto";
import { PassThrough, Readable } from "node:stream";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { EVERY_BYTE, sequence, sha256, zeros } from "../support/bytes.ts";
import { useServer } from "../support/server.ts";
import { codeOf, countRunning, failureOf, readUntil, TRANSPORTS } from "./support.ts";

const server = useServer();

describe.each(TRANSPORTS)("over %s", (_, transport) => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await Sandbox.create({ client: new Corral({ ...transport, url: server.url, apiKey: server.key }) });
  });
  afterAll(() => sandbox.close());
  const running = (argument: string) => expect.poll(() => countRunning(sandbox, argument));

  // A callback sends exec down its other path, and the two must agree.
  describe.each([
    ["in one request", {}],
    ["streamed", { onStdout: () => {} }],
  ])("exec %s", (_, mode) => {
    test("gives both streams and the exit code", async () => {
      const options = { ...mode, cwd: "/tmp", user: "root", env: { WORD: "é" } };
      expect(await sandbox.exec("echo $WORD $PWD $(whoami); cat; echo oops >&2; exit 3", options)).toEqual({
        stdout: "é /tmp root\n",
        stderr: "oops\n",
        exitCode: 3,
        signal: null,
        timedOut: false,
        reason: null,
        message: null,
        truncated: false,
        outputs: [],
        refused: [],
        durationMs: expect.any(Number),
        chargedCents: 0,
        transactionId: expect.any(String),
      });
    });

    test("carries exact bytes and text", async () => {
      const { stdout } = await sandbox.exec(["cat"], { ...mode, stdin: EVERY_BYTE, encoding: "bytes" });
      expect(stdout).toEqual(EVERY_BYTE);
      expect((await sandbox.exec(["cat"], { ...mode, stdin: Buffer.from("\ufeff€") })).stdout).toBe("\ufeff€");
      expect((await sandbox.exec(["cat"], { ...mode, stdin: "" })).stdout).toBe("");
    });

    test("writes files first and brings outputs back", async () => {
      const files = [
        { path: "tool", content: "#!/bin/sh\ncp in.bin out.bin; echo done > out.txt", mode: 0o755 },
        { path: "in.bin", content: EVERY_BYTE },
      ];
      const { outputs } = await sandbox.exec("./tool", { ...mode, files, outputs: ["out.bin", "out.txt", "none"] });
      expect(outputs[0]?.bytes).toEqual(EVERY_BYTE);
      expect([outputs[1]?.text, outputs[2]?.error?.code]).toEqual(["done\n", "file_not_found"]);
    });

    test("reports its limits", async () => {
      const cut = await sandbox.exec("seq 1000", { ...mode, maxOutputBytes: 4 });
      expect(cut).toMatchObject({ stdout: "1\n2\n", truncated: true, exitCode: 0 });
      const late = await sandbox.exec("sleep 100", { ...mode, timeoutMs: 200 });
      expect(late).toMatchObject({ exitCode: 124, timedOut: true, reason: "timeout", message: expect.any(String) });
      expect(await codeOf(sandbox.exec("true", { ...mode, maxOutputBytes: -1 }))).toBe("invalid_request");
    });

    test("abort ends the command and its children", async () => {
      const controller = new AbortController();
      const outcome = codeOf(sandbox.exec("sleep 701 & sleep 701", { ...mode, signal: controller.signal }));
      await running("701").toBe(2);
      controller.abort();
      expect(await outcome).toBe("aborted");
      await running("701").toBe(0);
    });
  });

  test("callbacks get all of the output, with no character split", async () => {
    const pieces: string[] = [];
    const onStdout = (data: string) => pieces.push(data);
    const result = await sandbox.exec(String.raw`printf '\xe2\x82'; sleep 0.2; printf '\xac'; seq 400000`, {
      onStdout,
    });
    expect(sha256(pieces.join(""))).toBe(sha256(`€${sequence(400_000)}`));
    expect(result.truncated).toBe(true);
  });

  test("a callback that throws ends the command", async () => {
    const cause = new Error("enough");
    const error = await failureOf(sandbox.exec("echo go; sleep 702", { onStdout: () => Promise.reject(cause) }));
    expect([error.code, error.cause]).toEqual(["aborted", cause]);
    await running("702").toBe(0);
  });

  test("stdin may be larger than a request, never end, or go unread", async () => {
    const big = randomBytes(20 * 2 ** 20);
    expect((await sandbox.exec("sha256sum", { stdin: big })).stdout).toContain(sha256(big));
    expect((await sandbox.exec("head -c 3 | wc -c", { stdin: big })).stdout).toBe("3\n");
    expect((await sandbox.exec("echo ok", { stdin: new PassThrough() })).stdout).toBe("ok\n");
  });

  test("stdin that fails is never taken for complete", async () => {
    const stdin = Readable.from(
      (async function* () {
        yield "half";
        throw new Error("the source broke");
      })(),
    );
    expect(await codeOf(sandbox.exec("cat && touch finished", { stdin }))).toBe("upload_incomplete");
    expect(await sandbox.files.exists("finished")).toBe(false);
  });

  test("a process is fed in order, listed and attached to from an offset", async () => {
    const child = await sandbox.start(["cat"], { stdin: true });
    await Promise.all(["one ", "two ", "three\n"].map((word) => child.write(word)));
    expect(await readUntil(child, "\n")).toBe("one two three\n");
    expect(await sandbox.processes()).toContainEqual(expect.objectContaining({ processId: child.id, exit: null }));

    const again = await sandbox.attach(child.id, { offsets: child.offsets });
    await again.write("four\n");
    await again.closeStdin();
    expect((await again.wait()).exitCode).toBe(0);
    expect(await readUntil(again, "\n")).toBe("four\n");
    expect((await child.info()).exit?.exitCode).toBe(0);
    expect(await codeOf(child.write("late"))).toBe("stdin_closed");
  });

  test("a process is signalled, and killed by its block", async () => {
    {
      await using child = await sandbox.start(
        "trap 'echo caught' USR1; echo ready; while :; do sleep 703 & wait; done",
      );
      await readUntil(child, "ready");
      await child.signal("SIGUSR1");
      await readUntil(child, "caught");
      expect(await codeOf(child.wait({ signal: AbortSignal.timeout(50) }))).toBe("aborted");
    }
    await running("703").toBe(0);
  });

  test("wait neither steals from a slow reader nor hangs inside its loop", async () => {
    const child = await sandbox.start(`${zeros(50)}; echo end >&2; sleep 100`);
    const exited = child.wait();
    let sizeBytes = 0;
    for await (const event of child.output({ encoding: "bytes" })) {
      expect(event.type).not.toBe("gap");
      if (event.type === "stdout" && sizeBytes === 0) await new Promise((resolve) => setTimeout(resolve, 1000));
      if (event.type === "stdout") sizeBytes += event.data.length;
      if (event.type === "stderr") await child.kill().then(() => child.wait());
    }
    expect(sizeBytes).toBe(50_000_000);
    expect(await exited).toMatchObject({ exitCode: 137, signal: "SIGKILL" });
  });

  test("output that is no longer kept comes as a gap", async () => {
    const child = await sandbox.start(zeros(40));
    await child.wait();
    const sizes = { gap: 0, stdout: 0, stderr: 0 };
    for await (const event of child) sizes[event.type] += event.type === "gap" ? event.sizeBytes : event.data.length;
    expect(sizes.gap).toBeGreaterThan(0);
    expect(sizes.gap + sizes.stdout).toBe(40_000_000);
  });

  test("a terminal has a size that can change", async () => {
    await using terminal = await sandbox.terminal({ cols: 100, rows: 30 });
    await terminal.write("echo $(stty size) $TERM\n");
    await readUntil(terminal, "30 100 xterm-256color");
    await terminal.resize({ cols: 50, rows: 20 });
    await terminal.write("stty size; exit 4\n");
    await readUntil(terminal, "20 50");
    expect((await terminal.wait()).exitCode).toBe(4);
  });
});
