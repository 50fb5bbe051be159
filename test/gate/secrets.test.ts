import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { closeSync, openSync, readdirSync, readFileSync, readSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { brotliCompressSync, createGzip, deflateSync, gzipSync } from "node:zlib";
import { beforeEach, expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { cliWith } from "../cli/support.ts";
import { sha256 } from "../support/bytes.ts";
import { commit, git, gitHandler } from "../support/decoys.ts";
import { pidsIn } from "../support/machine.ts";
import { until } from "../support/server.ts";
import { audit, curl, get, hello, PUBLIC, useLab } from "./lab.ts";

const lab = useLab({ NODE_TLS_REJECT_UNAUTHORIZED: "0" });
const { api, owner, server } = lab;
const VALUE = `sk-${randomBytes(12).toString("hex")}/+x`;
const MASK = "*".repeat(VALUE.length);
const BEARER = '-H "Authorization: Bearer $TOKEN"';
const setSecret = (value, hosts?) => owner.ok("PUT", "/secrets/TOKEN", { value, hosts });
const sandbox = () => api.sandbox({ network: "public", secrets: ["TOKEN"] });
const ask = (box, args) => box.sh(`curl -sS --max-time 30 ${BEARER} ${args}`);

let placeholder = "";
beforeEach(async () => {
  placeholder = (await setSecret(VALUE, ["api.lab.test", PUBLIC])).data.placeholder;
});

/** Records each request, and repeats its Authorization header. */
function mirror(requests) {
  return async (request, response) => {
    const { url, headers } = request;
    const body = Buffer.concat(await request.toArray()).toString();
    requests.push({ url, body, ...headers });
    response.end(`you said ${headers.authorization}`);
  };
}

/** Searches all that the sandbox's processes have mapped on the host, which includes the guest's whole memory. */
function memoryHas(box, text) {
  const piece = Buffer.alloc(2 ** 22);
  const has = (path) => {
    const fd = openSync(path, "r");
    try {
      for (let at = 0, size = 1; size > 0 && at < 2 ** 30; at += piece.length - text.length) {
        size = readSync(fd, piece, 0, piece.length, at);
        if (piece.subarray(0, size).includes(text)) return true;
      }
      return false;
    } finally {
      closeSync(fd);
    }
  };
  const files = pidsIn(server.home, box.id).flatMap((pid) =>
    String(execFileSync("find", [`/proc/${pid}/fd`, "-lname", "*memfd:runsc-memory*"])).split("\n"),
  );
  return files.filter(Boolean).some(has);
}

test("common clients send the value unaided, and it is nowhere to be read", async () => {
  const requests = [];
  await lab.https(mirror(requests));
  const box = await sandbox();
  const url = "https://api.lab.test/";
  const headers = '{"Authorization": "Bearer " + os.environ["TOKEN"]}';
  const commands = [
    `curl -sS ${BEARER} ${url}`,
    `sudo curl -sS ${BEARER} https://${PUBLIC}`,
    `python3 -c 'import os, urllib.request as r; print(r.urlopen(r.Request("${url}", headers=${headers})).read().decode())'`,
    `python3 -c 'import os; from pip._vendor import requests; print(requests.get("${url}", headers=${headers}).text)'`,
    `node -e 'fetch("${url}", { headers: { authorization: "Bearer " + process.env.TOKEN } }).then((r) => r.text()).then(console.log)'`,
  ];
  for (const command of commands) expect(await box.sh(command)).toBe(`you said Bearer ${MASK}`);
  expect(requests.map(({ authorization }) => authorization)).toEqual(commands.map(() => `Bearer ${VALUE}`));
  expect(await box.sh('echo "$TOKEN"')).toBe(placeholder);
  expect((await audit(box))[0]).toMatchObject({ host: "api.lab.test", verdict: "allowed", secrets: ["TOKEN"] });

  await box.start("sleep 600");
  expect([memoryHas(box, placeholder), memoryHas(box, VALUE)]).toEqual([true, false]);
  const paths = ["/secrets", "/history", "/sandboxes", `${box.path}/connections`];
  const replies = await Promise.all(paths.map((path) => api.ok("GET", path)));
  const files = readdirSync(server.home, { withFileTypes: true }).filter((entry) => entry.isFile());
  const stored = files.map(({ name }) => readFileSync(join(server.home, name), "latin1"));
  expect(JSON.stringify([replies, await owner.history(), stored, server.log])).not.toContain(VALUE.slice(3, 20));
});

test("only headers, only over HTTPS, only to its hosts, and only for sandboxes that were given it", async () => {
  const requests = [];
  await Promise.all([lab.https(mirror(requests)), lab.http(mirror(requests))]);
  const [box, other] = [await sandbox(), await api.sandbox({ network: "public", env: { TOKEN: placeholder } })];
  await ask(box, '-H "X-Key: a $TOKEN b $TOKEN" -d "$TOKEN" "https://api.lab.test/?$TOKEN"');
  await box.sh('curl -sS -u "me:$TOKEN" https://api.lab.test');
  expect(requests.splice(0)).toMatchObject([
    { "x-key": `a ${VALUE} b ${VALUE}`, body: placeholder, url: `/?${placeholder}` },
    { authorization: `Basic ${btoa(`me:${VALUE}`)}` },
  ]);

  const issuer = "-o /dev/null -w '%{certs}'";
  expect(await ask(box, `${issuer} https://other.lab.test`)).toMatch(/Issuer:CN ?= ?ca\b/);
  expect(await ask(other, `${issuer} https://api.lab.test`)).toMatch(/Issuer:CN ?= ?ca\b/);
  await ask(box, "http://api.lab.test");
  expect(requests.map(({ authorization }) => authorization)).toEqual(Array(3).fill(`Bearer ${placeholder}`));
  expect(await ask(box, `${issuer} https://api.lab.test`)).toMatch(/Issuer:CN ?= ?Corral gate/);
});

test("nothing is sent for another Host, or to a server that cannot prove its name", async () => {
  const requests = [];
  const { good, misnamed, selfSigned } = lab.certificates;
  for (const [index, identity] of [good, misnamed, selfSigned].entries()) {
    await lab.https(mirror(requests), 8440 + index, identity);
  }
  const box = await sandbox();
  const attempts = {
    "-H 'Host: other.lab.test' https://api.lab.test:8440": "host-header",
    "-H 'Host:' https://api.lab.test:8440": "host-header",
    "--request-target https://other.lab.test/ https://api.lab.test:8440": "host-header",
    "-X CONNECT --request-target other.lab.test:443 https://api.lab.test:8440": "host-header",
    "-H 'Bad Name: x' https://api.lab.test:8440": "malformed",
    "https://api.lab.test:8441": "certificate",
    "https://api.lab.test:8442": "certificate",
    "--cacert /usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt https://api.lab.test:8440": "handshake",
  };
  for (const [args, rule] of Object.entries(attempts)) {
    expect((await box.exec(`curl -fsS ${BEARER} ${args}`)).exit_code, args).not.toBe(0);
    await until(async () => (await audit(box))[0].rule === rule, `${args} to be refused as ${rule}`);
  }
  expect(requests).toEqual([]);
});

test("the value is taken out of replies, however they carry it", async () => {
  const text = (value) => `<${value}|${encodeURIComponent(value)}|${btoa(`me:${value}`)}>`;
  const codings = { gzip: gzipSync, deflate: deflateSync, br: brotliCompressSync, zstd: Buffer.from };
  const accepted = [];
  await lab.https(async ({ url, headers }, response) => {
    const [, coding] = url.split("/");
    accepted.push(headers["accept-encoding"]);
    if (coding in codings) return response.setHeader("content-encoding", coding).end(codings[coding](text(VALUE)));
    response.writeHead(200, VALUE, { "x-echo": VALUE, trailer: "x-last" });
    for (const letter of text(VALUE)) await sleep(2, response.write(letter));
    response.addTrailers({ "x-last": VALUE });
    response.end();
  });
  const box = await sandbox();
  const masked = /<\*{30}\|\*{34}\|bWU6\*{40}>/;
  for (const coding of ["gzip", "deflate", "br"]) {
    expect(await ask(box, `--compressed https://api.lab.test/${coding}`)).toMatch(masked);
  }
  expect(accepted[0]).toBe("deflate, gzip, br");
  const dripped = await ask(box, "-i https://api.lab.test/");
  expect(dripped).toMatch(masked);
  for (const line of [`200 ${MASK}`, `x-echo: ${MASK}`, `x-last: ${MASK}`]) expect(dripped).toContain(line);
  expect(await ask(box, "-i https://api.lab.test/zstd")).toMatch(/^HTTP\/1.1 502 .*cannot keep a secret out/s);
});

test.each(["identity", "gzip"])(
  "a stream in %s arrives as it is sent, and a broken one stays broken",
  async (coding) => {
    let body;
    const web = await lab.https((_, response) => {
      response.setHeader("content-encoding", coding);
      body = coding === "gzip" ? createGzip({ flush: 2 }) : response;
      if (body !== response) body.pipe(response);
      body.write("first s");
    });
    const box = await sandbox();
    const process = await box.start(`curl -sSN --compressed ${BEARER} https://api.lab.test`);
    let text = "";
    for await (const event of box.events(`${process}/output`)) {
      if (event.type === "exit") expect(event.exit_code).not.toBe(0);
      if (event.type !== "stdout") continue;
      text += event.bytes;
      if (text === "first s") body.write(`${VALUE.slice(1)} second`);
      if (text.endsWith("second")) for (const socket of web.sockets) socket.destroy();
    }
    expect(text).toBe(`first s${MASK.slice(1)} second`);
  },
);

test("large bodies pass both ways intact, over one kept connection", async () => {
  const download = randomBytes(30_000_000);
  const web = await lab.https(async (request, response) => {
    if (request.method === "GET") return response.end(download);
    const hash = createHash("sha256");
    for await (const piece of request) hash.update(piece);
    response.end(`${hash.digest("hex")} ${request.headers["content-length"]};`);
  });
  const box = await sandbox();
  const url = "https://api.lab.test/x";
  const parts = [`-o big ${url}`, `-T big ${url}`, `-T - ${url}`, `-X POST ${url}`, `-I -o /dev/null ${url}`];
  expect(await box.sh(`echo -n hi | curl -sS ${parts.map((part) => `${BEARER} ${part}`).join(" --next ")}`)).toBe(
    `${sha256(download)} ${download.length};${sha256("hi")} undefined;${sha256("")} 0;`,
  );
  expect(web.seen.length).toBeLessThanOrEqual(2);
});

test("WebSockets, and clients that speak only HTTP/2", async () => {
  const web = await lab.https();
  new WebSocketServer({ server: web.server, perMessageDeflate: { threshold: 0 } }).on("connection", (peer, request) =>
    peer.on("message", (text) => peer.send(`${text} ${request.headers["x-key"] === VALUE} ${VALUE} yes`)),
  );
  const second = createSecureServer(lab.certificates.good, async (request, response) => {
    response.addTrailers({ "grpc-status": "0", "grpc-message": VALUE });
    response.end(`${Buffer.concat(await request.toArray())} ${request.headers["x-key"] === VALUE} ${VALUE}`);
  });
  await lab.anywhere(second, 8443);
  const box = await sandbox();
  const socket = `const s = new WebSocket("wss://api.lab.test", { headers: { "x-key": process.env.TOKEN } });
s.onopen = () => s.send("hi"); s.onmessage = ({ data }) => { console.log(data); s.close(); }`;
  expect(await box.sh(["node", "--experimental-websocket", "-e", socket], { timeout_ms: 20_000 })).toBe(
    `hi true ${MASK} yes`,
  );
  const call = `const session = require("http2").connect("https://api.lab.test:8443");
const stream = session.request({ ":method": "POST", "x-key": process.env.TOKEN, te: "trailers" }).end("hi");
let trailers; stream.on("trailers", (fields) => (trailers = fields));
stream.toArray().then((body) => { console.log(body.join(""), trailers["grpc-message"]); session.close(); })`;
  expect(await box.sh(["node", "-e", call], { timeout_ms: 20_000 })).toBe(`hi true ${MASK} ${MASK}`);
});

test("git clones and pushes with it", async () => {
  const repository = join(lab.folder, "private");
  commit(repository, { "a.txt": "a" });
  await lab.https(gitHandler(lab.folder, `me:${VALUE}`));
  const box = await sandbox();
  const pushed = await box.sh(`set -e; git clone -q "https://me:$TOKEN@api.lab.test/private"; cd private
head -c 5000000 /dev/urandom > big; git add big; git -c user.name=Test -c user.email=test@example.com commit -qm big
git push -q origin HEAD:refs/heads/pushed; git rev-parse HEAD`);
  expect(git(repository, "rev-parse", "pushed")).toBe(pushed);
  git(repository, "fsck");
});

test("rotation and removal apply at once, on a connection that is already open and after a restart", async () => {
  const requests = [];
  const web = await lab.https(mirror(requests));
  const box = await sandbox();
  const code = `import http.client, os, sys
connection = http.client.HTTPSConnection("api.lab.test")
for line in sys.stdin:
    try: connection.request("GET", "/", headers={"Authorization": os.environ["TOKEN"]}); connection.getresponse().read()
    except OSError: connection.close(); connection.request("GET", "/", headers={"Authorization": os.environ["TOKEN"]}); connection.getresponse().read()
    os.mkdir("/tmp/answered")`;
  const process = await box.start(["python3", "-c", code], { stdin: true });
  async function next() {
    const before = requests.length;
    await api.ok("POST", `${process}/stdin`, undefined, { body: "\n" });
    // The next change must not cut a reply that the guest is still reading.
    await box.sh("timeout 60 sh -c 'until rmdir /tmp/answered; do sleep 0.05; done'");
    return requests[before].authorization;
  }
  expect(await next()).toBe(VALUE);
  await setSecret("second-value");
  expect(await next()).toBe("second-value");
  expect(web.seen).toHaveLength(1);
  await server.restart();
  expect(await next()).toBe("second-value");
  await setSecret("third-value", ["other.lab.test"]);
  expect(await next()).toBe(placeholder);
  await setSecret("fourth-value", ["*.lab.test:443"]);
  expect(await next()).toBe("fourth-value");
  await owner.ok("DELETE", "/secrets/TOKEN");
  await until(() => web.sockets.size === 0, "the connection that carried it to close");
  expect(await next()).toBe(placeholder);
});

test("a secret opens no network by itself", async () => {
  const web = await lab.https(hello);
  const box = await api.sandbox({ secrets: ["TOKEN"] });
  expect((await curl(box, "https://api.lab.test")).refused).toMatchObject([{ rule: "none" }]);
  expect(web.seen).toEqual([]);
  await api.ok("PATCH", box.path, { network: { allow: ["api.lab.test"] } });
  expect(await get(box, "https://api.lab.test")).toBe("hello from api.lab.test");
});

test("bad requests are refused without repeating the value", async () => {
  const put = (body, by = owner) => by.call("PUT", "/secrets/NEW", undefined, { body });
  const hosts = ["api.lab.test"];
  const refusals = [
    [await put(JSON.stringify({ value: VALUE, hosts }), api), "forbidden"],
    [await api.call("DELETE", "/secrets/TOKEN"), "forbidden"],
    [await put(`{"value": ${VALUE}}`), "invalid_json"],
    [await put(VALUE), "invalid_json"],
    [await put(JSON.stringify({ value: VALUE })), "invalid_request"],
    [await put(JSON.stringify({ value: `${VALUE}\r\nX: y`, hosts })), "invalid_request"],
    [await put(JSON.stringify({ value: VALUE, hosts: ["*"] })), "invalid_request"],
    [await owner.call("DELETE", "/secrets/NEW"), "secret_not_found"],
    [await api.buy("sandbox-create", { secrets: ["NEW"] }), "secret_not_found"],
    [await api.buy("sandbox-create", { secrets: ["TOKEN"], env: { TOKEN: "x" } }), "invalid_request"],
  ];
  expect(refusals.map(([reply]) => reply.error)).toEqual(refusals.map(([, code]) => code));
  expect(JSON.stringify([refusals, await owner.history(), await api.history()])).not.toContain(VALUE.slice(0, 7));
});

test.each([
  ["a line", Buffer.from(`${VALUE}\n`)],
  ["a file from Notepad", Buffer.from(`\ufeff ${VALUE}\r\n`)],
  ["a file from PowerShell", Buffer.from(`\ufeff${VALUE}\r\n`, "utf16le")],
])("the command line stores %s from stdin, as the home's owner", async (_, stdin) => {
  const requests = [];
  await lab.https(mirror(requests));
  const { corral } = cliWith(() => ({ CORRAL_HOME: server.home }));
  expect(await corral(["secrets", "set", "KEY", "--host", "API.lab.test"], { stdin })).toMatchObject({ code: 0 });
  expect((await corral(["secrets", "list"])).stdout).toMatch(/KEY .* api\.lab\.test/);
  const command = 'curl -sS -H "Authorization: $KEY" https://api.lab.test';
  expect((await corral(["run", "--network", "api.lab.test", "--secret", "KEY", "--", command])).stdout).toContain(MASK);
  expect(requests).toMatchObject([{ authorization: VALUE }]);
  expect(await corral(["secrets", "remove", "KEY"])).toMatchObject({ code: 0 });
});
