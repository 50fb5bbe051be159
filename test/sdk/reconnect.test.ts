import { describe, expect, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { sequence, sha256 } from "../support/bytes.ts";
import { useServer } from "../support/server.ts";
import { codeOf, cuttableProxy, readUntil, TRANSPORTS } from "./support.ts";

const server = useServer();

describe.each(TRANSPORTS)("over %s", (_, transport) => {
  const connect = (url: string, reconnectMs?: number) =>
    new Corral({ ...transport, url, apiKey: server.key, reconnectMs });

  test("no byte is lost or doubled when every connection is cut in mid-event", async () => {
    const proxy = await cuttableProxy(server.url, 1_000_003);
    await using direct = await Sandbox.create({ client: connect(server.url) });
    const sandbox = await Sandbox.connect(direct.id, { client: connect(proxy.url) });
    const result = await sandbox.exec("seq 500000 >&2 & seq 700000; wait; exit 5", {
      maxOutputBytes: 2 ** 24,
      onStdout: () => {},
    });
    expect(proxy.cuts()).toBeGreaterThan(5);
    expect([result.exitCode, result.truncated]).toEqual([5, false]);
    expect([result.stdout, result.stderr].map(sha256)).toEqual([sequence(700_000), sequence(500_000)].map(sha256));
  });

  test("output, stdin and wait ride out a crash of the server", async () => {
    await using sandbox = await Sandbox.create({ client: connect(server.url) });
    const child = await sandbox.start("seq 2000000; read word; echo $word; exit 6", { stdin: true });
    const exited = child.wait();
    let text = "";
    let outage: Promise<unknown> | undefined;
    for await (const event of child) {
      expect(event.type).toBe("stdout");
      if (event.type === "stdout") text += event.data;
      outage ??= server.crash().then(() => Promise.all([child.write("after\n"), server.restart()]));
    }
    await outage;
    expect(sha256(text)).toBe(sha256(`${sequence(2_000_000)}after\n`));
    expect((await exited).exitCode).toBe(6);
  });

  test("it gives up after reconnectMs, and another handle goes on from there", async () => {
    const proxy = await cuttableProxy(server.url);
    await using direct = await Sandbox.create({ client: connect(server.url) });
    const sandbox = await Sandbox.connect(direct.id, { client: connect(proxy.url, 300) });
    const child = await sandbox.start(["cat"], { stdin: true });
    await child.write("first\n");
    await readUntil(child, "first\n");
    proxy.stop();
    expect(await codeOf(child.wait())).toBe("connection_failed");

    const again = await direct.attach(child.id, { offsets: child.offsets });
    await again.write("second\n");
    expect(await readUntil(again, "\n")).toBe("second\n");
  });
});
