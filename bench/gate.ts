/** The gate beside a direct connection and beside a relay that checks nothing. Every server is on loopback. */
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Server, type Socket } from "node:net";
import { promisify } from "node:util";
import { GATE_ADDRESS, HOST_ALIAS } from "../src/gate/addresses.ts";
import { Sandbox } from "../src/sdk/node.ts";
import type { Assets } from "../src/server/setup/index.ts";
import { fieldMib } from "./footprint.ts";
import { median, type Report, summarise } from "./report.ts";
import { type BenchServer, startServer } from "./server.ts";

const run = promisify(execFile);
const ROUNDS = 5;
const BARE_PORT = 2;

// Each takes a host and a port.
const TIME_CONNECTIONS = `
import socket, sys, time
host, port, each_time = sys.argv[1], int(sys.argv[2]), len(sys.argv) > 3
address = socket.gethostbyname(host)
for _ in range(200):
    time.sleep(0.002)
    start = time.perf_counter()
    with socket.socket() as s:
        s.connect((host if each_time else address, port)); s.send(b"x"); assert s.recv(1) == b"x"
        print((time.perf_counter() - start) * 1000)`;
const DOWNLOAD = `
import socket, sys, time
s, piece, size, start = socket.create_connection(sys.argv[1:3]), bytearray(1 << 20), 0, time.perf_counter()
while size < 256 << 20: size += s.recv_into(piece) or sys.exit("cut short")
print(size / (time.perf_counter() - start) / (1 << 20))`;
const READ_SLOWLY = `
import socket, sys, time
sockets = [socket.create_connection(sys.argv[1:3]) for _ in range(10)]
for _ in range(150): time.sleep(0.1); assert all(s.recv(10_000) for s in sockets)`;
/** It has a process of its own, since the bare relay runs in this one. */
const FIREHOSE = `
const piece = Buffer.alloc(1 << 20), pour = (socket) => socket.write(piece, (error) => error || pour(socket));
const server = net.createServer((socket) => pour(socket.on("error", () => {})));
server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));`;

async function listen(onConnection: (socket: Socket) => void) {
  const server = createServer({ noDelay: true }, (socket) => onConnection(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return String((server.address() as AddressInfo).port);
}

/** A second transparent listener in the sandbox's gate namespace, which only pipes to `port`. */
async function startBareRelay(server: BenchServer, sandbox: Sandbox, assets: Assets, port: string): Promise<Server> {
  const keepers = readFileSync(`/proc/${server.pid}/task/${server.pid}/children`, "utf8").trim().split(" ");
  const keeper = keepers.find((pid) => readlinkSync(`/proc/${pid}/cwd`).endsWith(sandbox.id));
  const enter = `--net=/proc/${keeper}/ns/net`;
  const opener = spawn("nsenter", [enter, assets.keeperPath, "open", `tproxy:127.0.0.1:${BARE_PORT}`], {
    stdio: ["ignore", "inherit", "inherit", "ipc"],
  });
  const [, relay] = (await once(opener, "message", { signal: AbortSignal.timeout(10_000) })) as [string, Server];
  const rule = `insert rule ip gate prerouting tcp dport ${BARE_PORT} tproxy to 127.0.0.1:${BARE_PORT} accept`;
  await run("nsenter", [enter, "nft", rule]);
  return relay.on("connection", (guest) => {
    const upstream = connect(Number(port), "127.0.0.1");
    for (const socket of [guest, upstream]) socket.on("error", () => [guest.destroy(), upstream.destroy()]);
    guest.pipe(upstream).pipe(guest);
  });
}

export async function gate(report: Report, assets: Assets): Promise<void> {
  const echo = await listen((socket) => socket.pipe(socket));
  const source = spawn(process.execPath, ["-e", FIREHOSE]);
  using _stopSource = { [Symbol.dispose]: () => void source.kill() };
  const firehose = String((await once(source.stdout, "data"))[0]).trim();
  await using server = await startServer({ CORRAL_NETWORK_ALLOW_PRIVATE: `127.0.0.1:${echo},127.0.0.1:${firehose}` });
  await using sandbox = await Sandbox.create({ client: server.client, network: { allow: [HOST_ALIAS] } });
  await using _relay = await startBareRelay(server, sandbox, assets, firehose);
  await server.settle();

  const numbers = ({ stdout }: { stdout: string }) => stdout.trim().split("\n").map(Number);
  const onHost = async (...args: string[]) =>
    numbers(await run("chroot", [assets.images.base, "python3", "-c", ...args]));
  async function inGuest(...args: string[]): Promise<number[]> {
    const result = await sandbox.exec(["python3", "-c", ...args], { timeoutMs: 120_000 });
    if (result.exitCode !== 0) throw new Error(result.stderr);
    return numbers(result);
  }

  writeFileSync(`/proc/${server.pid}/clear_refs`, "5");
  const beforeMib = fieldMib(`/proc/${server.pid}/status`, "VmRSS");
  await inGuest(READ_SLOWLY, HOST_ALIAS, firehose);
  const growthMib = fieldMib(`/proc/${server.pid}/status`, "VmHWM") - beforeMib;
  report.atMost("10 slow readers for 15 s: the server's peak growth", growthMib, 50, " MiB");

  const none = (): number[] => [];
  const samples = { direct: none(), gate: none(), lookup: none(), bareRate: none(), gateRate: none() };
  for (let round = 0; round < ROUNDS; round++) {
    samples.direct.push(...(await onHost(TIME_CONNECTIONS, "127.0.0.1", echo)));
    samples.gate.push(...(await inGuest(TIME_CONNECTIONS, HOST_ALIAS, echo)));
    samples.lookup.push(...(await inGuest(TIME_CONNECTIONS, HOST_ALIAS, echo, "look it up each time")));
    samples.bareRate.push(...(await inGuest(DOWNLOAD, GATE_ADDRESS, String(BARE_PORT))));
    samples.gateRate.push(...(await inGuest(DOWNLOAD, HOST_ALIAS, firehose)));
  }
  const [direct, gated] = [summarise(samples.direct), summarise(samples.gate)];
  report.timing("connect and one round trip: from the host, direct", direct);
  report.timing("the same from a sandbox, through the gate", gated);
  report.timing("the same with a lookup first", summarise(samples.lookup));
  report.atMost("added per connection", gated.medianMs - direct.medianMs, 3, " ms");
  const [bareRate, gateRate] = [median(samples.bareRate), median(samples.gateRate)];
  report.figure("download through a bare TPROXY relay", bareRate, "MiB/s");
  report.figure("download through the gate", gateRate, "MiB/s");
  report.atLeast("gate / bare relay", gateRate / bareRate, 0.6);
}
