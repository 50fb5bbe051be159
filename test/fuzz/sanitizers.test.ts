/** The tests of commands, files, watches, terminals and ports again, failing on any report of the sanitizers. */

import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { MIB } from "../../src/contract/units.ts";
import { Sandbox } from "../../src/sdk/node.ts";
import { open, visit } from "../previews/support.ts";
import { Api, Box } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { PRINT_REPORTS, useSanitizedInit } from "./sanitized-init.ts";

const PORT_SERVER = `require("http").createServer((request, reply) => {
  const pour = () => reply.write(Buffer.alloc(65536), (error) => error || pour());
  if (request.url === "/endless") pour();
  else if (request.url === "/reset") request.socket.resetAndDestroy();
  else request.toArray().then((pieces) => reply.end(Buffer.concat(pieces)));
}).listen(3000, "::1")`;

useSanitizedInit();

const { close } = Box.prototype;
/** Those tests close their sandboxes this way, and the reports lie inside. */
Box.prototype.close = async function (this: Box) {
  const { data } = await this.tryExec(PRINT_REPORTS, { user: "root" });
  const closed = await close.call(this);
  expect(data?.stdout ?? "", "the sanitizers' reports").toBe("");
  expect(closed.data.crashes).toBe(0);
  return closed;
};

describe.each(["gvisor", "container"])("in %s, a planted fault is noticed", (isolation) => {
  const api = new Api(useServer());
  const FAULTS = [
    ["planted-use-after-free", "heap-use-after-free"],
    ["planted-overflow", "signed integer overflow"],
  ];
  const create = async () => (await api.withNewKey({ isolation })).create({ isolation });
  const failure = (words) => ({ actual: expect.stringContaining(words) });

  test.each(FAULTS)("in the init: %s", async (user, words) => {
    const box = await create();
    await box.tryExec("true", { user });
    await expect(box.close()).rejects.toMatchObject(failure(words));
  });

  test.each(FAULTS)("in a process that it forked: %s", async (path, words) => {
    const box = await create();
    await (await box.api.raw("GET", box.file("/watch", { path }))).text();
    await expect(box.close()).rejects.toMatchObject(failure(words));
  });
});

describe("ports", () => {
  const server = useServer();

  test("carry large bodies both ways, and outlive clients and servers that go", async () => {
    const box = await new Api(server).sandbox();
    const sandbox = await Sandbox.connect(box.id, { url: server.url, apiKey: server.key });
    const urlOf = async (port, path) => {
      const { origin, token } = await sandbox.preview(port);
      return `${origin}${path}?corral_token=${token}`;
    };
    await box.start(["node", "-e", PORT_SERVER]);
    await until(async () => (await visit(await urlOf(3000, "/"))).status === 200, "the server");
    const body = randomBytes(4 * MIB).toString("hex");
    const echoes = Array.from({ length: 8 }, async () => visit(await urlOf(3000, "/"), { method: "POST", body }));
    for (const { text } of await Promise.all(echoes)) expect(text === body).toBe(true);
    (await open(await urlOf(3000, "/endless"))).destroy();
    expect((await visit(await urlOf(3000, "/reset"))).status).toBe(502);
    expect((await visit(await urlOf(3001, "/"))).status).toBe(502);

    const left = await open(await urlOf(3000, "/endless"));
    left.on("error", () => {});
    await server.crash();
    await server.start();
    expect(await box.sh("echo dialled again")).toBe("dialled again");
  });
});

describe("commands", () => import("../sandbox/commands.test.ts"));
describe("processes and terminals", () => import("../sandbox/processes.test.ts"));
describe("files and watches", () => import("../sandbox/files.test.ts"));
