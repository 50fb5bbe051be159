import { createServer } from "node:net";
import { expect, test } from "vitest";
import { cliWith } from "../cli/support.ts";
import { until, WITH_POOL } from "../support/server.ts";
import { audit, curl, get, hello, OWN, PUBLIC, refusedBy, setNetwork, useLab } from "./lab.ts";

const lab = useLab({
  ...WITH_POOL,
  CORRAL_NETWORK_ALLOW_PRIVATE: "10.9.0.0/16:8080, db.corp.test, 127.0.0.1:1024-65535",
});
const { api, dns, server } = lab;

test("by default nothing leaves, even for root, and the same decoy is reached once it is allowed", async () => {
  const web = await lab.http();
  const box = await api.sandbox();
  const udp = `import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(20); s.connect(("${PUBLIC}", 53))`;
  const sent = await box.exec(["python3", "-c", `${udp}; s.send(b"x"); s.recv(1)`], { user: "root" });
  expect(sent.stderr).toContain("ConnectionRefusedError");
  expect((await box.exec(`curl -sS http://a.lab.test http://${PUBLIC}`, { user: "root" })).refused).toMatchObject([
    { host: PUBLIC, port: 80, rule: "none" },
    { host: "a.lab.test", port: null, rule: "none" },
  ]);
  expect([web.seen, dns.asked]).toEqual([[], []]);

  await setNetwork(box, "public");
  expect(await get(box, "http://a.lab.test")).toBe("hello from a.lab.test");
  expect(await get(box, `http://${PUBLIC}`)).toBe(`hello from ${PUBLIC}`);
  expect(web.seen).toEqual([PUBLIC, PUBLIC]);
});

test("names, wildcards, ranges and ports, with deny over allow", async () => {
  const [web, other] = [await lab.http(), await lab.http(hello, 8001)];
  dns.zone["shady.sub.lab.test"] = { A: ["11.6.6.6"] };
  const allow = [" A.Lab.Test. ", "*.sub.lab.test:80", "11.5.0.0/16:8000-8100", "Bücher.test", "in-hosts.test"];
  const box = await api.sandbox({ network: { allow, deny: ["no.sub.lab.test", "11.6.0.0/16", "11.5.5.5"] } });
  expect((await box.info()).network.allow).toEqual([
    "a.lab.test",
    ...allow.slice(1, 3),
    "xn--bcher-kva.test",
    allow[4],
  ]);

  const refusals = {
    "b.lab.test": "not-allowed",
    "x.a.lab.test": "not-allowed",
    "sub.lab.test": "not-allowed",
    "xsub.lab.test": "not-allowed",
    "no.sub.lab.test": "deny no.sub.lab.test",
    "x.sub.lab.test:8001": "not-allowed",
    "shady.sub.lab.test": "deny 11.6.0.0/16",
    "11.5.0.1": "not-allowed",
    "11.5.5.5:8001": "deny 11.5.5.5",
    [PUBLIC]: "not-allowed",
    "198.19.7.7": "unknown-address",
  };
  for (const [host, rule] of Object.entries(refusals)) expect(await refusedBy(box, `http://${host}`), host).toBe(rule);
  expect([web.seen, other.seen]).toEqual([[], []]);
  expect(new Set(dns.asked)).toEqual(new Set(["x.sub.lab.test", "shady.sub.lab.test"]));

  const allowed = ["a.lab.test", "A.LAB.test.:8001", "x.y.sub.lab.test", "11.5.0.1:8001", "xn--bcher-kva.test"];
  for (const host of [...allowed, "in-hosts.test"]) expect(await get(box, `http://${host}`)).toMatch(/^hello/);
  expect(web.seen.at(-1)).toBe("11.0.0.9");
});

test("what is not public is refused on the address dialled, whatever the caller allows", async () => {
  const web = await lab.http();
  const box = await api.sandbox({ network: { allow: ["public", "0.0.0.0/0", "10.0.0.0/8", "host.corral.internal"] } });
  const records = [
    ...["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.7.7", "100.64.0.1"].map((A) => ({
      A,
    })),
    ...["::1", "::", "::ffff:7f00:1", "::ffff:a01:203", "64:ff9b::a01:203", "fd00::1", "fe80::1"].map((AAAA) => ({
      AAAA,
    })),
  ];
  for (const [index, record] of records.entries()) {
    const [[type, address]] = Object.entries(record);
    dns.zone[`n${index}.lab.test`] = { [type]: [address] };
    expect(await refusedBy(box, `http://n${index}.lab.test`), address).toBe("non-public");
  }
  for (const host of ["10.1.2.3", "0xa010203", "[::ffff:10.1.2.3]", "100.64.0.1", "host.corral.internal"]) {
    expect(await refusedBy(box, `http://${host}`), host).toBe("non-public");
  }
  dns.zone["own.lab.test"] = { AAAA: ["::ffff:b00:1"] };
  for (const host of [OWN, "own.lab.test"]) expect(await refusedBy(box, `http://${host}`)).toBe("host-address");
  expect(web.seen).toEqual([]);

  dns.zone["mixed.lab.test"] = { A: ["10.1.2.3", PUBLIC] };
  dns.zone["six.lab.test"] = { AAAA: ["2a00::7"] };
  await get(box, "http://mixed.lab.test", "http://six.lab.test");
  expect(web.seen).toEqual([PUBLIC, "2a00::7"]);
});

test("a name that turns private after its lookup is refused", async () => {
  const web = await lab.http();
  const box = await api.sandbox({ network: "public" });
  const [standIn] = (await box.sh("getent ahostsv4 turncoat.lab.test")).split(" ");
  dns.zone["turncoat.lab.test"] = { A: ["127.0.0.1"] };
  await until(async () => (await refusedBy(box, `http://${standIn}`)) === "non-public", "the new address to be used");
  expect(web.seen.filter((address) => address !== PUBLIC)).toEqual([]);
});

test("the operator's list opens private hosts to policies that allow them, but never Corral's API", async () => {
  const web = await lab.http(hello, 8080);
  dns.zone["db.corp.test"] = { A: ["192.168.7.7"] };
  const urls = ["10.9.1.1", "db.corp.test", "host.corral.internal"].map((host) => `http://${host}:8080`);
  const box = await api.sandbox({ network: { allow: ["a.lab.test"] } });
  for (const url of urls) expect(await refusedBy(box, url)).toBe("not-allowed");
  expect(web.seen).toEqual([]);

  await setNetwork(box, "public");
  await get(box, ...urls);
  expect(web.seen).toEqual(["10.9.1.1", "192.168.7.7", "127.0.0.1"]);
  expect(await refusedBy(box, "http://10.9.1.1:8081")).toBe("non-public");
  const health = `http://host.corral.internal:${new URL(server.url).port}/api/v1/health`;
  expect(await refusedBy(box, health)).toBe("corral-api");
});

test("sandboxes cannot reach each other, and a stand-in address means nothing in another", async () => {
  await lab.http();
  const [first, second] = [await api.sandbox({ network: "public" }), await api.sandbox({ network: "public" })];
  await first.start("python3 -m http.server 8000");
  await until(async () => (await curl(first, "http://100.64.0.2:8000")).exit_code === 0, "the guest's server");
  const [standIn] = (await first.sh("getent ahostsv4 a.lab.test")).split(" ");
  expect((await curl(second, "http://100.64.0.2:8000")).exit_code).toBe(7);
  expect(await refusedBy(second, `http://${standIn}`)).toBe("unknown-address");
});

test("a name that is not allowed is never looked up, by any kind of query", async () => {
  dns.zone["_db._tcp.ok.lab.test"] = {
    SRV: [{ target: "ok.lab.test", port: 5, weight: 1, priority: 2 }],
    TXT: ["a=b"],
  };
  dns.zone["gone.ok.lab.test"] = null;
  const box = await api.sandbox({ network: { allow: ["*.ok.lab.test"] } });
  const code = `
const dns = require("dns").promises, ask = (name, type) => dns.resolve(name, type).catch((error) => error.code);
const leaks = ["A", "AAAA", "TXT", "MX", "SRV", "NS", "CNAME", "ANY"].map((type) => ask("stolen.lab.test", type));
const name = "_db._tcp.ok.lab.test";
Promise.all([ask(name, "SRV"), ask(name, "TXT"), ask("gone.ok.lab.test", "A"), ...leaks]).then((all) => console.log(JSON.stringify(all)))`;
  const [srv, txt, ...rest] = JSON.parse(await box.sh(["node", "-e", code]));
  expect([srv, txt]).toMatchObject([[{ name: "ok.lab.test", port: 5, weight: 1, priority: 2 }], [["a=b"]]]);
  expect(rest).toEqual(Array(9).fill("ENOTFOUND"));
  expect(new Set(dns.asked)).toEqual(new Set(["_db._tcp.ok.lab.test", "gone.ok.lab.test"]));
});

test("TLS may name only the server that was allowed", async () => {
  const servers = [await lab.https(), await lab.https(hello, 8443)];
  const greeted = [];
  for (const { server } of servers) server.on("secureConnection", (socket) => greeted.push(socket.servername));
  const box = await api.sandbox({ network: { allow: ["a.lab.test", PUBLIC], deny: ["c.lab.test"] } });
  expect(await refusedBy(box, "--connect-to", "::a.lab.test:", "https://b.lab.test")).toBe("server-name");
  expect(await refusedBy(box, "--connect-to", "::a.lab.test:", "https://b.lab.test:8443")).toBe("server-name");
  expect(await refusedBy(box, "--connect-to", `::${PUBLIC}:`, "https://c.lab.test:8443")).toBe("deny c.lab.test");
  expect(greeted).toEqual([]);
  expect(await get(box, "https://a.lab.test")).toBe("hello from a.lab.test");
  await get(box, "https://a.lab.test:8443");
  expect(greeted).toEqual(["a.lab.test", "a.lab.test"]);
});

test("tightening closes the connections that are no longer allowed, and only those", async () => {
  const echo = await lab.anywhere(createServer((socket) => socket.pipe(socket)));
  dns.zone["ranged.lab.test"] = { A: ["11.7.7.7"] };
  const box = await api.sandbox({ network: "public", billing: "one_off" });
  const code = `
import socket, sys
def works(s):
    try: s.sendall(b"x"); return s.recv(1) == b"x"
    except OSError: return False
sockets = [socket.create_connection((name + ".lab.test", ${echo.port}), 20) for name in ["kept", "dropped", "ranged"]]
print(*map(works, sockets), flush=True); sys.stdin.read(); print(*map(works, sockets))`;
  const process = await box.start(["python3", "-c", code], { stdin: true });
  for await (const event of box.events(`${process}/output`)) if (event.type === "stdout") break;
  expect(echo.sockets.size).toBe(3);
  await setNetwork(box, { allow: ["kept.lab.test", "ranged.lab.test"], deny: ["11.7.0.0/16"] });
  await until(() => echo.sockets.size === 1, "two connections to close");
  await api.ok("POST", `${process}/stdin?close=true`);
  expect(String((await box.follow(process)).stdout)).toBe("True True True\nTrue False False\n");
});

test("an invalid rule is refused with its position, and changes nothing", async () => {
  const box = await api.sandbox({ network: { allow: ["a.lab.test"] } });
  const refusal = await api.call("PATCH", box.path, { network: { allow: ["npm", "https://b.lab.test/"] } });
  expect(refusal).toMatchObject({ status: 400, message: expect.stringMatching(/network\.allow\.1: .* is a URL/) });
  expect((await box.info()).network).toEqual({ allow: ["a.lab.test"] });
  expect((await api.buy("sandbox-create", { network: { deny: ["a", "b", "10.0.0.0/40"] } })).message).toMatch(
    /network\.deny\.2: "10.0.0.0\/40" needs a prefix length/,
  );
});

test("the audit has each connection, and the command line shows it beside the commands", async () => {
  const web = await lab.http();
  const { corral } = cliWith(() => server.env);
  const id = (await corral(["create", "--network", "a.lab.test", "--network", "npm"])).stdout.trim();
  const ran = await corral(["exec", id, "--", "curl -s http://a.lab.test http://b.lab.test http://a.lab.test:81"]);
  expect(ran.stderr).toContain("corral: refused b.lab.test (not-allowed)");
  expect((await corral(["network", id, "public", "--deny", "a.lab.test"])).stdout).toMatch(
    /allow +public\ndeny +a\.lab/,
  );
  await corral(["kill", id]);

  expect(await audit({ api, path: `/sandboxes/${id}` })).toMatchObject([
    { host: "a.lab.test", port: 81, verdict: "failed", message: expect.stringContaining("ECONNREFUSED") },
    { host: "b.lab.test", port: null, verdict: "refused", rule: "not-allowed" },
    { host: "a.lab.test", port: 80, address: PUBLIC, verdict: "allowed", rule: "a.lab.test", sent_bytes: 74 },
  ]);
  expect(web.seen).toHaveLength(1);
  expect((await corral(["logs", id])).stdout).toMatch(
    /create_session.*\n.*session .*curl.*\n.*connect +allowed \(a\.lab\.test\) +a\.lab\.test:80; sent 74 B, received 1\d\d B\n.*lookup +refused.*\n.*failed.*\n.*update.*\n.*close/,
  );
  expect(JSON.parse((await corral(["logs", id, "--refused", "--json"])).stdout).entries).toMatchObject([
    { type: "connection", host: "b.lab.test" },
  ]);
  expect(await (await api.withNewKey()).call("GET", `/sandboxes/${id}/connections`)).toMatchObject({
    error: "sandbox_not_found",
  });
});

test("the probe tells a target that the gate lets through from one that it refuses", async () => {
  await lab.anywhere(
    createServer((socket) => socket.end("hello")),
    7000,
  );
  const targets = ["a.lab.test:7000", "b.lab.test:7000", "10.1.1.1:7000"].flatMap((target) => ["--target", target]);
  const { stdout } = await cliWith(() => server.env).corral(["probe", "--json", "--network", "a.lab.test", ...targets]);
  const verdicts = JSON.parse(stdout).rows.map(({ verdict }) => verdict);
  expect(verdicts.slice(-3)).toEqual(["exposed", "isolated", "isolated"]);
});
