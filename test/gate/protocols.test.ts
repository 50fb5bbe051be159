import { createHash, randomBytes } from "node:crypto";
import { createSecureServer } from "node:http2";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { residentMib } from "../support/machine.ts";
import { until } from "../support/server.ts";
import { audit, get, hello, PUBLIC, useLab } from "./lab.ts";

const lab = useLab({ CORRAL_NETWORK_MAX_CONNECTIONS: "50" });
const { api, server } = lab;
const network = { allow: ["*.lab.test"] };
const python = (box, code) => box.sh(["python3", "-c", `import os, socket, time\n${code}`]);

test("unmodified clients work with no proxy variables, and trust what the host trusts", async () => {
  const web = await lab.https();
  new WebSocketServer({ server: web.server }).on("connection", (peer) => peer.on("message", (m) => peer.send(`${m}!`)));
  await lab.anywhere(
    createSecureServer(lab.certificates.good, (_, response) => response.end("two")),
    8443,
  );
  const box = await api.sandbox({ network });
  const url = "https://a.lab.test/";
  expect(await box.sh("env")).not.toMatch(/proxy/i);
  const commands = [
    ["curl", "-sS", url],
    ["sudo", "curl", "-sS", url],
    ["python3", "-c", `import urllib.request as r; print(r.urlopen("${url}").read().decode())`],
    ["node", "-e", `fetch("${url}").then((reply) => reply.text()).then(console.log)`],
  ];
  for (const command of commands) expect(await box.sh(command)).toBe("hello from a.lab.test");
  expect(await get(box, "--http2", "-w", " %{http_version}", "https://a.lab.test:8443")).toBe("two 2");
  const socket = `const s = new WebSocket("wss://a.lab.test"); s.onopen = () => s.send("hi");
s.onmessage = ({ data }) => { console.log(data); s.close(); }`;
  expect(await box.sh(["node", "--experimental-websocket", "-e", socket])).toBe("hi!");
});

test.each([25, 443])("on port %d a server may speak first, and each side may close its half", async (port) => {
  const speaker = createServer({ allowHalfOpen: true }, async (socket) => {
    socket.write("220 ready\n");
    const hash = createHash("sha256");
    for await (const piece of socket.iterator({ destroyOnReturn: false })) hash.update(piece);
    socket.end(hash.digest("hex"));
  });
  await lab.anywhere(speaker, port);
  const bytes = Buffer.concat([Buffer.from("DATA"), randomBytes(3_000_000)]);
  const box = await api.sandbox({ network });
  await box.write("data", bytes);
  const code = `s = socket.create_connection(("a.lab.test", ${port}), 20); print(s.recv(99).decode(), end="")
s.sendall(open("data", "rb").read()); s.shutdown(socket.SHUT_WR); print(s.makefile().read())`;
  expect(await python(box, code)).toBe(`220 ready\n${createHash("sha256").update(bytes).digest("hex")}`);
  expect(await audit(box)).toMatchObject([{ sent_bytes: bytes.length, received_bytes: 74 }]);
});

test("a server's reset is a reset in the guest, and the end of a sandbox ends its connections", async () => {
  const rude = await lab.anywhere(createServer((socket) => socket.once("data", () => socket.resetAndDestroy())));
  const box = await api.sandbox({ network });
  const dial = `s = socket.create_connection(("a.lab.test", ${rude.port}), 20)`;
  const code = `${dial}; s.send(b"x")\ntry: s.recv(1)\nexcept ConnectionResetError: print("reset")`;
  expect(await python(box, code)).toBe("reset");
  await box.start(["python3", "-c", `import socket, time; ${dial}; time.sleep(600)`]);
  await until(() => rude.sockets.size === 1, "a connection");
  await box.close();
  await until(() => rude.sockets.size === 0, "it to close");
});

test("a slow reader holds the sender back, and does not swell the server", async () => {
  const piece = Buffer.alloc(2 ** 20);
  const firehose = createServer((socket) => {
    const pour = () => {
      while (socket.write(piece));
    };
    socket.on("drain", pour);
    pour();
  });
  const { port, sockets } = await lab.anywhere(firehose);
  const box = await api.sandbox({ network });
  const beforeMib = residentMib(server.child.pid);
  const code = `import socket, time; s = socket.create_connection(("a.lab.test", ${port}))
while s.recv(1000): time.sleep(0.1)`;
  await box.start(["python3", "-c", code]);
  await until(() => sockets.size === 1, "the connection");
  await sleep(2000);
  expect([...sockets][0].bytesWritten / 2 ** 20).toBeLessThan(64);
  expect(residentMib(server.child.pid) - beforeMib).toBeLessThan(40);
});

test("floods and garbage from one sandbox are bounded, and its neighbour goes on", async () => {
  const sink = await lab.anywhere(createServer((socket) => socket.resume()));
  const secure = await lab.https();
  await lab.http(hello, 8080);
  const [noisy, quiet] = [await api.sandbox({ network }), await api.sandbox({ network })];
  await get(noisy, "http://evidence.lab.test:8080");
  const code = `import os, socket, struct, time
udp = socket.socket(type=socket.SOCK_DGRAM); udp.connect(("100.64.0.1", 53))
for n in range(1500):
    udp.send(os.urandom(n % 700))
    udp.send(struct.pack(">6H", n, 256, 1, 0, 0, 0) + b"\\x05%05d\\x04test\\0\\0\\1\\0\\1" % n)
    time.sleep(0.002)
def dial(address, payload=b""):
    s = socket.socket()
    try: s.connect(address); s.send(payload)
    except OSError: pass
    return s
for port in range(1, 500): dial(("${PUBLIC}", port)).close()
for n in range(30): dial(("a.lab.test", 443), b"\\x16\\x03\\x01\\x00\\x09\\x01\\0\\0\\x05" + os.urandom(5)).close()
held = [dial(("a.lab.test", ${sink.port})) for _ in range(200)]
print("done", flush=True); time.sleep(600)`;
  const flood = await noisy.start(["python3", "-c", code]);
  for (let round = 0; round < 5; round++) await get(quiet, "http://a.lab.test:8080");
  for await (const event of noisy.events(`${flood}/output`)) {
    expect(String(event.bytes)).toBe("done\n");
    break;
  }
  await until(() => sink.sockets.size === 50, "the limit to be reached");
  expect(await get(quiet, `https://a.lab.test`)).toMatch(/^hello/);
  expect([sink.seen.length, secure.seen.length]).toEqual([50, 1]);

  const page = await api.ok("GET", `${noisy.path}/connections?verdict=refused&limit=1000`);
  expect(page.next_cursor).toBeNull();
  const countOf = (rule) => page.connections.reduce((sum, entry) => sum + (entry.rule === rule ? entry.count : 0), 0);
  expect(countOf("overflow")).toBeGreaterThan(0);
  expect(await audit(noisy, "?verdict=allowed")).toContainEqual(expect.objectContaining({ host: "evidence.lab.test" }));
});

test("while the server is down nothing leaves, and after a restart the same addresses work", async () => {
  const web = await lab.http();
  const box = await api.sandbox({ network });
  const code = `import socket, time
address = socket.gethostbyname("a.lab.test")
while True:
    try:
        with socket.create_connection((address, 80), 5) as s:
            s.send(b"GET / HTTP/1.0\\r\\n\\r\\n"); print("up" if s.recv(9) else "down", flush=True)
    except OSError: print("down", flush=True)
    time.sleep(0.05)`;
  const process = await box.start(["python3", "-c", code]);
  await until(() => web.seen.length > 0, "the first request");
  await server.crash();
  await sleep(200);
  const seenBefore = web.seen.length;
  await sleep(1000);
  expect(web.seen).toHaveLength(seenBefore);

  await server.start();
  await until(() => web.seen.length > seenBefore + 1, "requests to go on");
  await api.ok("POST", `${process}/signal`, { signal: "KILL" });
  expect(String((await box.follow(process)).stdout)).toMatch(/^(up\n)*(down\n){5,}(up\n)+$/);
  expect(await get(box, "http://b.lab.test")).toBe("hello from b.lab.test");
});
