import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer as createHttpServer, type RequestListener } from "node:http";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { type ClientOptions, CorralError, type Process, type Sandbox } from "../../src/sdk/node.ts";

export const TRANSPORTS: [string, ClientOptions][] = [
  ["node:http", {}],
  ["fetch", { fetch }],
];

export async function failureOf(call: Promise<unknown>): Promise<CorralError> {
  const error = await call.then(
    () => "no error",
    (error: unknown) => error,
  );
  expect(error).toBeInstanceOf(CorralError);
  return error as CorralError;
}

export const codeOf = async (call: Promise<unknown>) => (await failureOf(call)).code;

export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "corral-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** How many of the sandbox's processes have this among their arguments. */
export async function countRunning(sandbox: Sandbox, argument: string): Promise<number> {
  const { stdout } = await sandbox.exec("cat /proc/[0-9]*/cmdline");
  return stdout.split("\0").filter((word) => word === argument).length;
}

/** Reads on until the output has `expected` in it. */
export async function readUntil(child: Process, expected: string): Promise<string> {
  let text = "";
  for await (const event of child.output({ signal: AbortSignal.timeout(30_000) })) {
    if (event.type !== "gap") text += event.data;
    if (text.includes(expected)) return text;
  }
  throw new Error(`The output ended without "${expected}": ${text}`);
}

/** A loopback server that stands in for a broken or foreign one, until the test ends. */
export async function standIn(listener: RequestListener) {
  const server = createHttpServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  const stop = async () => {
    server.closeAllConnections();
    await new Promise((resolve) => server.close(resolve));
  };
  onTestFinished(stop);
  return { server, stop, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

/** A loopback TCP relay to `target`. With `bytesPerConnection`, it cuts each connection once that much came back. */
export async function cuttableProxy(target: string, bytesPerConnection = Number.POSITIVE_INFINITY) {
  const sockets = new Set<Socket>();
  let cuts = 0;
  const server = createServer((client) => {
    const upstream = connect(Number(new URL(target).port), "127.0.0.1");
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => sockets.delete(socket));
    }
    client.on("close", () => upstream.destroy()).pipe(upstream);
    let room = bytesPerConnection;
    upstream.on("close", () => client.end());
    upstream.on("data", (data) => {
      client.write(data.subarray(0, room));
      room -= data.length;
      if (room > 0) return;
      cuts += 1;
      upstream.destroy();
    });
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const cut = () => {
    for (const socket of sockets) socket.destroy();
  };
  const stop = () => {
    server.close();
    cut();
  };
  onTestFinished(stop);
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, cut, stop, cuts: () => cuts };
}
