import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { Agent } from "node:http";
import { connect } from "node:net";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { overHttp } from "../mcp/support.ts";
import { codeOf } from "../sdk/support.ts";
import { Api } from "../support/api.ts";
import { cases, damaged } from "../support/cases.ts";
import { until, useServer } from "../support/server.ts";
import { open, openSocket, sandboxWithApp, setting, sh, visit } from "./support.ts";

const MIB = 2 ** 20;
const PAGE = { accept: "text/html" };
const LOCALHOST_PORT = "localhost:$".concat("{PORT}");
const server = useServer({ env: { CORRAL_NETWORK_ALLOW_PRIVATE: "127.0.0.1" } });
const md5 = (bytes) => createHash("md5").update(bytes).digest("hex");

let sandbox;
/** The private preview of its port 3000. */
let web;
const at = (preview, path = "/") =>
  `${preview.origin}${path}${path.includes("?") ? "&" : "?"}corral_token=${preview.token}`;
const statusOf = async (url, options = {}) => (await visit(url, options)).status;
const failureOf = async (url) => {
  const { status, json, headers } = await visit(url);
  expect(json()).toMatchObject({ code: status, error: headers["corral-error"] });
  return json();
};

beforeAll(async () => {
  sandbox = await sandboxWithApp(server);
  web = await sandbox.preview(3000);
});

describe("a request", () => {
  test("reaches a server on localhost, which sees the preview's host and no token", async () => {
    const { host, port } = new URL(web.origin);
    expect(web.url).toBe(`http://3000-${sandbox.id}.localhost:${port}/?corral_token=${web.token}`);
    expect((await new Api(server).ok("GET", "/health")).previews_url).toBe(`http://localhost:${port}`);
    const headers = {
      ...{ ...web.headers, "e2b-traffic-access-token": web.token, authorization: "Bearer mine" },
      cookie: `a=1; corral-preview=${web.token}; __Host-corral-preview=${web.token}; b=2`,
      ...{ "x-forwarded-host": "forged", forwarded: "host=forged", connection: "close, x-hop", "x-hop": "1" },
    };
    const seen = (await visit(`${at(web, "/a%20b?x=%7e+")}&y`, { headers })).json();
    expect(seen.url).toBe("/a%20b?x=%7e+&y");
    expect(seen.headers).toEqual({
      ...{ host, authorization: "Bearer mine", cookie: "a=1; b=2", connection: "keep-alive" },
      ...{ "x-forwarded-for": "127.0.0.1", "x-forwarded-host": host },
      ...{ "x-forwarded-proto": "http", "x-forwarded-port": port },
    });
  });

  test("may be routed by Corral's headers or E2B's, and then no browser renders its reply", async () => {
    const e2b = { "e2b-sandbox-id": sandbox.id, "e2b-sandbox-port": "3000", "e2b-traffic-access-token": web.token };
    for (const headers of [web.headers, e2b]) {
      const reply = await fetch(`${web.directUrl}/?${setting("Cache-Control: max-age=60")}`, { headers });
      expect((await reply.json()).headers.host).toBe("localhost:3000");
      expect(Object.fromEntries(reply.headers)).toMatchObject({
        ...{ "content-security-policy": "sandbox; default-src 'none'", "content-disposition": "attachment" },
        ...{ "x-content-type-options": "nosniff", "cache-control": "no-store" },
      });
    }
    expect(await failureOf(web.directUrl)).toMatchObject({ code: 404, message: expect.stringContaining("PORT-ID") });
    expect(await statusOf(web.directUrl, { headers: { ...web.headers, "corral-sandbox-port": "65536" } })).toBe(400);
    const other = await sandbox.preview(3001);
    expect(await statusOf(other.origin, { headers: web.headers }), "the name wins").toBe(403);
  });

  test("never reaches a guest through the API's port, nor the API through the previews'", async () => {
    const reply = await visit(`${server.url}/page`, { headers: { host: new URL(web.origin).host, ...web.headers } });
    expect([reply.status, reply.json().error]).toEqual([404, "not_found"]);
    expect(await statusOf(`${web.directUrl}/api/v1/health`)).toBe(404);
    const fromPreview = { authorization: `Bearer ${server.key}`, origin: web.origin };
    expect(await statusOf(`${server.url}/mcp`, { method: "POST", headers: fromPreview, body: "{}" })).toBe(403);
  });

  test("keeps its body, however it is framed, and an offer of h2c is passed over", async () => {
    const body = randomBytes(100_000);
    const h2c = { connection: "Upgrade, HTTP2-Settings", upgrade: "h2c", "http2-settings": "" };
    const framings = [{}, { "transfer-encoding": "chunked" }, { connection: "content-length" }, h2c];
    for (const method of ["POST", "GET"]) {
      for (const framing of framings) {
        const headers = { ...(framing["transfer-encoding"] ? {} : { "content-length": body.length }), ...framing };
        expect((await visit(at(web), { method, headers, body })).json()).toMatchObject({ method, md5: md5(body) });
      }
    }
    expect((await visit(at(web), { method: "HEAD" })).text).toBe("");
    expect(await visit(at(web, "/?status=304"))).toMatchObject({ status: 304, text: "" });
  });

  test("uses a kept connection, and a new one if that has just died", async () => {
    const count = async () => (await visit(at(web))).json().connections;
    const first = await count();
    for (let round = 0; round < 20; round++) await count();
    expect((await count()) - first).toBeLessThan(5);
    expect(server.log).not.toContain("Warning");
    for (let round = 0; round < 4; round++) {
      expect((await parrot("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", "once")).text).toBe("ok");
    }
  });
});

describe("streams", () => {
  test("32 MiB go up and come down at once", async () => {
    const body = randomBytes(32 * MIB);
    expect(md5((await visit(at(web, "/mirror"), { method: "PUT", body })).bytes)).toBe(md5(body));
  });

  test("a reply that comes before the upload has ended arrives, and the connection serves on", async () => {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    const early = await visit(at(web, "/early?status=413"), { agent, method: "POST", body: Buffer.alloc(8 * MIB) });
    expect(early).toMatchObject({ status: 413, text: "enough" });
    expect(await statusOf(at(web), { agent })).toBe(200);
    agent.destroy();
  });

  test("events arrive as they are sent, and the server sees the client leave", async () => {
    const events = await open(at(web, "/events"));
    for (const word of ["one", "two"]) {
      const [[event]] = await Promise.all([once(events, "data"), visit(at(web, `/announce?text=${word}`))]);
      expect(`${event}`).toBe(`data: ${word}\n\n`);
    }
    events.destroy();
    await until(async () => (await visit(at(web))).json().streams === 0, "the stream to close", 20_000);
  });

  test("a WebSocket carries messages both ways, and its refusals are ordinary replies", async () => {
    const { socket, seen } = await openSocket(at(web, "/socket"));
    expect(JSON.stringify(seen)).not.toContain(web.token);
    const message = randomBytes(4 * MIB);
    socket.send(message);
    expect(md5((await once(socket, "message"))[0])).toBe(md5(message));
    socket.close(4000);
    expect((await once(socket, "close"))[0]).toBe(4000);
    await expect(openSocket(`${web.origin}/socket`)).rejects.toThrow("403");
    await expect(openSocket(at(web, "/elsewhere"))).rejects.toThrow("400");
    await expect(openSocket(at(await sandbox.preview(9), "/socket"))).rejects.toThrow("502");
  });

  test("pipelined requests are answered in turn, and too many, or an upgrade among them, end the connection", async () => {
    const { host, port } = new URL(web.origin);
    const get = (path, more = "") => `GET ${path}?corral_token=${web.token} HTTP/1.1\r\nHost: ${host}\r\n${more}\r\n`;
    async function send(...requests) {
      const socket = connect(Number(port), "127.0.0.1");
      socket.write(requests.join(""));
      return text(socket).catch(() => "");
    }
    expect(await send(get("/page"), get("/early"), get("/script", "Connection: close\r\n"))).toMatch(
      /page.*enough.*leak/s,
    );
    await send(get("/events").repeat(20));
    await send(get("/events"), get("/events"), get("/socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n"));
    await until(async () => (await visit(at(web))).json().streams === 0, "no stream to be left", 20_000);
  });

  test("visitors have a limit of connections, which leaves the sandbox usable", async () => {
    // Kept connections to other ports would count too.
    await sleep(1100);
    const replies = await Promise.all(Array.from({ length: 490 }, () => open(at(web, "/events"))));
    expect(replies.filter(({ statusCode }) => statusCode === 200)).toHaveLength(480);
    expect(replies.filter(({ statusCode }) => statusCode === 429)).toHaveLength(10);
    expect(await sh(sandbox, "echo fine")).toBe("fine\n");
    for (const reply of replies) reply.destroy();
    await until(async () => (await visit(at(web))).json().streams === 0, "the places to be free", 20_000);
  });
});

describe("a token", () => {
  test("is needed, and opens one port of one sandbox", async () => {
    await using stranger = await Sandbox.create({ url: server.url, apiKey: server.key });
    expect(await failureOf(web.origin)).toMatchObject({ code: 403, message: expect.stringContaining("private") });
    const others = await Promise.all([sandbox.preview(3001), stranger.preview(3000)]);
    for (const token of [...others.map((other) => other.token), `zzzzzzzzz${web.token.slice(1)}`, "", server.key]) {
      expect(await statusOf(at({ ...web, token }))).toBe(403);
    }
    const outsider = await new Api(server).withNewKey();
    expect((await outsider.call("GET", `/sandboxes/${sandbox.id}/preview?port=3000`)).error).toBe("sandbox_not_found");
    expect(await codeOf(sandbox.preview(0))).toBe("invalid_request");
  });

  test("in a link is exchanged for a cookie that other pages cannot use", async () => {
    const { status, headers } = await visit(at(web, "//example.com/?a=1"), { headers: PAGE });
    expect([status, headers.location]).toEqual([307, `${web.origin}//example.com/?a=1`]);
    expect(headers["set-cookie"].join()).not.toMatch(/domain/i);
    const cookie = `corral-preview=planted; ${headers["set-cookie"][1].split(";")[0]}`;
    const from = (more, method = "GET") => statusOf(web.origin, { method, headers: { cookie, ...more } });
    const navigation = { "sec-fetch-site": "same-site", "sec-fetch-mode": "navigate" };
    expect([await from({}), await from({ origin: web.origin }, "POST"), await from(navigation)]).toEqual([
      200, 200, 200,
    ]);
    expect(await from({ origin: "http://3000-other.localhost" })).toBe(403);
    expect(await from({ "sec-fetch-site": "same-site", "sec-fetch-mode": "no-cors" })).toBe(403);
    expect(await from({ ...navigation, origin: "null" }, "POST")).toBe(403);
  });

  test("is found among a thousand wrong ones, and keeps its WebSocket open past a second look", async () => {
    const { socket } = await openSocket(at(web, `/socket?${"corral_token=&".repeat(1000)}a`));
    await new Promise((resolve) => setTimeout(resolve, 2300));
    expect(socket.readyState).toBe(socket.OPEN);
    socket.close();
  });

  test("with a lifetime ends, and takes its WebSocket with it", async () => {
    const brief = await sandbox.preview(3000, { lifetimeMs: 4000 });
    const { socket } = await openSocket(at(brief, "/socket"));
    await once(socket, "close");
    expect(Date.now()).toBeGreaterThanOrEqual(Date.parse(brief.expiresAt));
    expect(await statusOf(brief.url)).toBe(403);
  });
});

describe("settings", () => {
  test("a public port needs no token until it is made private again, and a copy is private", async () => {
    const info = await sandbox.update({ publicPorts: [3000, 3000], previewHost: LOCALHOST_PORT });
    expect(info).toMatchObject({ publicPorts: [3000], previewHost: LOCALHOST_PORT, httpsPorts: [] });
    expect(await sandbox.previewUrl(3000)).toBe(`${web.origin}/`);
    expect([await statusOf(web.origin), await statusOf((await sandbox.preview(3001)).origin)]).toEqual([200, 403]);

    const [fork] = await sandbox.fork();
    expect(await fork.info()).toMatchObject({ publicPorts: [], previewHost: LOCALHOST_PORT });
    const forked = await fork.preview(3000);
    expect([await statusOf(forked.origin), await statusOf(forked.url)]).toEqual([403, 200]);
    await fork.close();

    const events = await open(`${web.origin}/events`);
    await sandbox.update({ publicPorts: [], previewHost: null });
    expect(await statusOf(web.origin)).toBe(403);
    await expect(text(events)).rejects.toThrow("aborted");
  });

  test("preview_host changes Host alone, and redirects to it are made relative", async () => {
    await sandbox.update({ previewHost: "app.example.com" });
    const reply = await visit(at(web, `/?${setting("Location: http://app.example.com/next?a")}`));
    expect(reply.json().headers).toMatchObject({
      host: "app.example.com",
      "x-forwarded-host": new URL(web.origin).host,
    });
    expect(reply.headers.location).toBe("/next?a");
    expect(await codeOf(sandbox.update({ previewHost: "a\r\nX-Injected: 1" }))).toBe("invalid_request");
    await sandbox.update({ previewHost: null });
  });

  test("https_ports reaches a server that speaks TLS, and without it the error says so", async () => {
    const secure = await sandbox.preview(3443);
    expect((await failureOf(secure.url)).message).toContain("add it to https_ports");
    await sandbox.update({ httpsPorts: [3443, 3001] });
    const body = randomBytes(MIB);
    expect(md5((await visit(at(secure, "/mirror"), { method: "PUT", body })).bytes)).toBe(md5(body));
    expect([await statusOf(secure.url), await statusOf(secure.url)]).toEqual([200, 200]);
    (await openSocket(at(secure, "/socket"))).socket.close();
    expect((await failureOf((await sandbox.preview(3001)).url)).error).toBe("port_failed");
    await sandbox.update({ httpsPorts: [] });
  });

  test("a key's policy decides on public ports, at once; visits take nothing from its rate; rotation ends its tokens", async () => {
    const { keys } = new Corral({ url: server.url, apiKey: server.ownerKey });
    const { key } = await keys.create("shut", { network: "none", maxRequestsPerMinute: 10 });
    const create = () => Sandbox.create({ url: server.url, apiKey: key, publicPorts: "all" });
    expect(await codeOf(create())).toBe("preview_not_allowed");
    await keys.update("shut", { publicPreviews: "allow" });
    const box = await create();
    const closed = await box.preview(9);
    for (let round = 0; round < 15; round++) expect((await failureOf(closed.origin)).error).toBe("port_closed");

    await keys.update("shut", { publicPreviews: "deny", network: "public" });
    expect([await statusOf(closed.origin), await statusOf(at(closed))]).toEqual([403, 502]);
    expect(await codeOf(box.update({ publicPorts: [1] }))).toBe("preview_not_allowed");
    expect(await codeOf(box.fork({ publicPorts: [1] }))).toBe("preview_not_allowed");
    await keys.revoke("shut");
    expect((await failureOf(at(closed))).error).toBe("sandbox_paused");
    await keys.rotate("shut");
    expect(await statusOf(at(closed))).toBe(403);
  });
});

async function parrot(reply: string | Uint8Array, then = "close") {
  return visit(at(await sandbox.preview(3002), `/${Buffer.from(reply, "latin1").toString("base64url")}/${then}`));
}

describe("a hostile server", () => {
  test("gets a 502 for what is not a bounded HTTP reply", async () => {
    const replies = [
      ["", "close"],
      ["SSH-2.0\r\n", "stay"],
      ["HTTP/1.1 200 OK\r\n", "flood"],
      ["HTTP/1.1 099 Odd\r\n\r\n", "stay"],
      ["HTTP/1.1 101 Unasked\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n", "stay"],
      ["HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "stay"],
      ["HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "stay"],
    ];
    for (const [reply, then] of replies) {
      expect(await parrot(reply, then), reply).toMatchObject({
        status: 502,
        headers: { "corral-error": "port_failed" },
      });
    }
  });

  test("cannot pass a cut reply off as whole, or add a second", async () => {
    await expect(parrot("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")).rejects.toThrow();
    await expect(parrot("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n")).rejects.toThrow();
    await expect(parrot("HTTP/1.0 200 OK\r\n\r\nhalf", "reset")).rejects.toThrow();
    expect((await parrot("HTTP/1.0 200 OK\r\n\r\nwhole")).text).toBe("whole");
    expect((await parrot("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\n\r\nmore")).text).toBe("ok");
  });

  test("cannot reach beyond its origin with headers, and its other headers pass byte for byte", async () => {
    const disposition = 'attachment; filename="\xc3\xa9"';
    const lines = [
      ...["Content-Length: 0", `Content-Disposition: ${disposition}`, "Corral-Error: forged", 'Clear-Site-Data: "*"'],
      ...["Set-Cookie: a=1; DOMAIN = localhost; Path=/", "Set-Cookie: corral-preview=x", "Set-Cookie: b=2"],
    ];
    const { date, connection, ...headers } = (await parrot(`HTTP/1.1 200 OK\r\n${lines.join("\r\n")}\r\n\r\n`)).headers;
    expect(headers).toEqual({
      "content-length": "0",
      "content-disposition": disposition,
      "set-cookie": ["a=1; Path=/", "b=2"],
    });
  });

  test("breaks nothing but its own reply, whatever it sends", async () => {
    const line = fc.constantFrom(
      ...["Content-Length: 3", "Content-Length: 0", "Transfer-Encoding: chunked", "Trailer: x", "Connection: upgrade"],
      ...["Upgrade: x", "Connection: close", "X: \xff\x80", "X: \x7f", " folded", "Location: //", "Set-Cookie: ;"],
    );
    const body = fc.constantFrom("", "abc", "3\r\nabc\r\n0\r\nx: y\r\n\r\n", "zz\r\n", "HTTP/1.1 200 OK\r\n\r\n");
    const status = fc.constantFrom(100, 101, 103, 200, 204, 304, 500, 999);
    const property = fc.asyncProperty(status, fc.array(line, { maxLength: 4 }), body, async (code, lines, rest) => {
      const outcome = await parrot([`HTTP/1.1 ${code} \xe9`, ...lines, "", rest].join("\r\n")).catch((error) => error);
      if (outcome instanceof Error) expect(outcome.code).toBe("ECONNRESET");
      else expect([code, 200, 502]).toContain(outcome.status);
    });
    await fc.assert(property, cases(20270117, 120));
    expect(server.log).not.toContain('"level":50');
  });

  test("or however a good reply is damaged", async () => {
    const head = "HTTP/1.1 200 OK\r\nSet-Cookie: a=1; Domain=localhost\r\nLocation: http://localhost:3002/x";
    const good = Buffer.from(`${head}\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n`);
    const property = fc.asyncProperty(damaged(good), async (reply) => {
      const outcome = await parrot(reply).catch((error) => error);
      if (outcome instanceof Error) expect(outcome.code).toBe("ECONNRESET");
      else expect(String(outcome.headers["set-cookie"])).not.toMatch(/;\s*domain\s*=/i);
    });
    await fc.assert(property, cases(20270117, 60));
    expect(server.log).not.toContain('"level":50');
  });
});

test("a guest cannot dial the previews' port, though the operator lists the host", async () => {
  await sandbox.update({ network: { allow: ["host.corral.internal"] } });
  const { port } = new URL(web.origin);
  const { exitCode, refused } = await sandbox.exec(`curl -s host.corral.internal:${port}`);
  expect([exitCode > 0, refused]).toMatchObject([true, [{ port: Number(port), rule: "corral-api" }]]);
});

test("the CLI prints a link, changes the settings, and forwards a remote server's previews", async () => {
  const { corral, json, start } = cliWith(() => server.env);
  expect((await corral(["preview", sandbox.id, "3000"])).stdout).toBe(`${web.url}\n`);
  const flags = ["--public-ports", "3001, 80", "--preview-host", "none", "--https-ports", "none"];
  expect(await json("update", sandbox.id, ...flags)).toMatchObject({ public_ports: [80, 3001], preview_host: null });
  const forwarding = start(["preview", sandbox.id, "3000", "--forward"]);
  await forwarding.printed("\n");
  const link = new URL(forwarding.output());
  expect(link.port).not.toBe(new URL(web.url).port);
  expect((await visit(link.href, { headers: PAGE })).headers.location).toBe(`${link.origin}/`);
});

test("MCP gives a link with a service, or alone", async () => {
  const agent = await overHttp(server);
  const keep = (args) => agent.call("keep_running", { sandbox_id: sandbox.id, ...args });
  expect((await keep({ action: "preview", port: 3000 })).data).toEqual({ preview_url: web.url });
  expect((await keep({ action: "preview" })).message).toContain("needs port");
  const { data } = await keep({
    action: "start",
    name: "files",
    command: "python3 -m http.server 8000",
    keep_awake: false,
    port: 8000,
  });
  expect(data.keep_awake).toBe(false);
  await until(async () => (await visit(data.preview_url)).text.includes("app.mjs"), "the listing");
  await keep({ action: "remove", name: "files" });
});

describe("the sandbox's state", () => {
  const isAsleep = async () => (await sandbox.info()).stateReason === "idle";

  test("an idle WebSocket lets it sleep, a request wakes it, and a slow reply keeps it awake", async () => {
    const { socket } = await openSocket(at(web, "/socket"));
    await sandbox.update({ autoSleepMs: 1000 });
    await once(socket, "close");
    expect(await isAsleep()).toBe(true);
    expect(await statusOf(web.origin)).toBe(403);
    expect(await isAsleep()).toBe(true);
    expect(await Promise.all([statusOf(at(web, "/?delay=2500")), statusOf(web.url)])).toEqual([200, 200]);
    await sandbox.update({ autoSleepMs: 0 });
  });

  test("a token outlives a restart of the server", async () => {
    await server.restart();
    const { token } = web;
    web = await sandbox.preview(3000);
    expect([web.token, await statusOf(web.url)]).toEqual([token, 200]);
  });

  test("a closed port and a paused, ended or unknown sandbox get 502, in E2B's words", async () => {
    expect(await failureOf((await sandbox.preview(9)).url)).toMatchObject({
      ...{ code: 502, error: "port_closed", sandboxId: sandbox.id, port: 9 },
      message: expect.stringMatching(/^The sandbox is running but port is not open/),
    });
    const gone = (error) => ({ code: 502, error, message: expect.stringMatching(/^The sandbox was not found/) });
    await sandbox.pause({ toDisk: true });
    expect(await failureOf(web.url)).toMatchObject(gone("sandbox_paused"));
    expect((await visit(web.origin, { headers: { ...PAGE, ...web.headers } })).text).toMatch(
      /^The sandbox .* Resume it/,
    );
    await sandbox.resume();
    const events = await open(at(web, "/events"));
    await Promise.all([sandbox.close(), expect(buffer(events)).rejects.toThrow("aborted")]);
    expect(await failureOf(web.url)).toMatchObject(gone("sandbox_ended"));
    expect(await failureOf(web.origin)).toMatchObject(gone("sandbox_not_found"));
    expect(await failureOf(web.url.replace(sandbox.id, "s0"))).toMatchObject(gone("sandbox_not_found"));
  });
});
