/** Behind a proxy that is as strict as a company's: it wants a login, and allows no tunnel to port 80. */
import { createServer, request as forward } from "node:http";
import { connect } from "node:net";
import { expect, test } from "vitest";
import { audit, curl, get, hello, PUBLIC, refusedBy, useLab } from "./lab.ts";

const PROXY = "http://me:p%40ss@10.0.0.8:3128";
const mirror = {
  npm_config_registry: "https://me:hidden@npm.lab.test/repo/",
  PIP_INDEX_URL: "http://localhost:8090/simple",
};
const lab = useLab({ http_proxy: PROXY, HTTPS_PROXY: PROXY, no_proxy: "localhost, .sub.lab.test", ...mirror });
const { api, dns } = lab;

async function proxy(password = "p@ss") {
  const asked = [];
  const admits = (request) => request.headers["proxy-authorization"] === `Basic ${btoa(`me:${password}`)}`;
  const server = createServer((request, response) => {
    asked.push(`${request.method} ${request.url}`);
    if (!admits(request)) return response.writeHead(407).end();
    const { method, headers } = request;
    const options = { host: PUBLIC, path: new URL(request.url).pathname, method, headers, agent: false };
    request.pipe(forward(options, (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers))));
  });
  server.on("connect", (request, socket) => {
    asked.push(`CONNECT ${request.url}`);
    const port = Number(request.url.split(":")[1]);
    if (!admits(request) || port === 80) return socket.end(`HTTP/1.1 ${port === 80 ? 403 : 407} No\r\n\r\n`);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    socket.pipe(connect(port, PUBLIC).on("error", () => socket.destroy())).pipe(socket);
  });
  await lab.anywhere(server, 3128);
  return asked;
}

test("HTTPS, plain HTTP and secrets go through it, for names that only it can look up", async () => {
  const asked = await proxy();
  const keys = [];
  await lab.http();
  await lab.https((request, response) => hello(request, response, keys.push(request.headers["x-key"])));
  dns.zone["far.lab.test"] = null;
  await lab.owner.ok("PUT", "/secrets/KEY", { value: "the-value", hosts: ["api.lab.test"] });
  const box = await api.sandbox({ network: { allow: ["*.lab.test"] }, secrets: ["KEY"] });
  await get(box, "https://far.lab.test", "http://far.lab.test/a", "http://far.lab.test/b", "https://near.sub.lab.test");
  await box.sh('curl -fsS -H "X-Key: $KEY" https://api.lab.test');
  expect(keys.at(-1)).toBe("the-value");
  expect(asked).toEqual([
    ...["CONNECT far.lab.test:443", "GET http://far.lab.test/a", "GET http://far.lab.test/b"],
    "CONNECT api.lab.test:443",
  ]);
});

test("it is no way round the policy", async () => {
  const asked = await proxy();
  Object.assign(dns.zone, { "inside.lab.test": { A: [PUBLIC, "10.1.2.3"] }, intranet: null, "far.lab.test": null });
  const box = await api.sandbox({ network: "public" });
  for (const url of ["https://inside.lab.test", "http://intranet", "https://10.1.2.3", "http://10.0.0.8:3128"]) {
    expect(await refusedBy(box, url), url).toBe("non-public");
  }
  expect(await refusedBy(box, "-f", "-H", "Host: intranet", "http://a.lab.test")).toBe("host-header");
  expect(await refusedBy(box, "-f", "-x", "a.lab.test:80", "http://intranet/")).toBe("host-header");
  await api.ok("PATCH", box.path, { network: { deny: ["11.9.0.0/16"] } });
  expect(await refusedBy(box, "https://far.lab.test")).toBe("unresolved");
  expect(asked).toEqual([]);
});

test("its refusal is reported", async () => {
  await proxy("another");
  const box = await api.sandbox({ network: "public" });
  expect((await curl(box, "https://a.lab.test")).exit_code).not.toBe(0);
  expect(await audit(box)).toMatchObject([{ verdict: "failed", message: expect.stringContaining("answered 407") }]);
});

test("presets follow the machine's clients to mirrors that are not public, and leave their logins behind", async () => {
  const asked = await proxy();
  const paths = [];
  const record = (request, response) => response.end("{}", paths.push(request.url) && undefined);
  await Promise.all([lab.https(record), lab.http(record, 8090)]);
  dns.zone["npm.lab.test"] = { A: ["10.4.4.4"] };
  const box = await api.sandbox();
  expect(await box.sh("cat /etc/npmrc /etc/pip.conf 2>&1; true")).not.toMatch(/lab\.test|8090/);
  await api.ok("PATCH", box.path, { network: { allow: ["npm", "pypi"] } });
  await box.exec("sudo npm ping; pip download --retries 0 --no-deps nothing");
  expect(paths).toEqual(expect.arrayContaining([expect.stringMatching(/^\/repo\/-\/ping/), "/simple/nothing/"]));
  expect(new Set(asked)).toEqual(new Set(["CONNECT npm.lab.test:443"]));
  expect(await box.sh("cat /etc/npmrc; env")).not.toContain("hidden");
  expect(await refusedBy(box, "http://host.corral.internal:8091")).toBe("not-allowed");
});
